package advice

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"golang.org/x/term"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// Format is a way to print events, each on one line.
type Format uint8

// The formats.
const (
	Plain Format = iota // aligned, for people
	JSON                // the event's own JSON form
	Log                 // a log line: the JSON form with a level and a message
)

// Printer writes each event with a single Write, so lines from several printers never mix.
type Printer struct {
	// NameGuard adds --cgroup to the commands shown, which they need when there are several guards.
	NameGuard bool
	// AimFor, if it is set, aims each remedy instead.
	AimFor func(event.Event) Aim
	// ShowGuard adds a column with the guard's name to plain lines.
	ShowGuard bool

	w       io.Writer
	format  Format
	palette palette
}

// NewPrinter returns a Printer. Plain output is coloured if w is a terminal and NO_COLOR is unset.
func NewPrinter(w io.Writer, format Format) *Printer {
	return &Printer{w: w, format: format, palette: paletteFor(w)}
}

// Print writes one event.
func (p *Printer) Print(e event.Event) error {
	if p.format == JSON {
		return json.NewEncoder(p.w).Encode(e)
	}
	aim, guard := Aim{Guard: p.NameGuard}, ""
	if p.AimFor != nil {
		aim = p.AimFor(e)
	}
	if p.ShowGuard {
		guard = cmp.Or(e.Guard, e.Cgroup)
	}
	var line string
	if p.format == Plain {
		line = plainLine(e, guard, aim.Remedy(e), p.palette)
	} else if line = logLine(e, aim.Remedy(e)); printsToJournal() {
		line = fmt.Sprintf("<%d>%s", priorityOf(e), line) // the journal takes this off, as the line's priority
	}
	_, err := io.WriteString(p.w, line+"\n")
	return err
}

// logLine is the event's JSON form between a level and a message, like the daemon's other lines.
func logLine(e event.Event, remedy string) string {
	level, message := "info", fmt.Sprintf("%s %s %s: %s", e.Verdict, e.Proto, e.Destination(), e.Reason)
	if priorityOf(e) == journal.PriWarning {
		level = "warn"
	}
	if e.Lost > 0 {
		e.Time, message = time.Now(), LostText(e.Lost)
	} else if e.IsChange() {
		message = ChangeText(e.Change)
	}
	// Neither can fail: they hold only strings and numbers.
	fields, _ := e.MarshalJSON()
	more, _ := json.Marshal(struct {
		Remedy  string `json:"remedy"`
		Message string `json:"message"`
	}{remedy, message})
	return fmt.Sprintf(`{"level":%q,%s,%s`, level, fields[1:len(fields)-1], more[1:])
}

// palette says whether to colour.
type palette bool

// Select Graphic Rendition codes.
const (
	bold   = "1"
	faint  = "2"
	red    = "31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

var verdictColours = [...]string{policy.Deny: red, policy.Allow: green, policy.Ask: cyan, policy.Audit: yellow}

func paletteFor(w io.Writer) palette {
	file, isFile := w.(*os.File)
	return palette(isFile && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && term.IsTerminal(int(file.Fd())))
}

func (p palette) paint(colour, text string) string {
	if !p || text == "" {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}
