package advice

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/egressd/egressd/internal/event"

	"github.com/rs/zerolog"
	"golang.org/x/term"

	"github.com/egressd/egressd/policy"
)

// Format is a way to print events, each on one line.
type Format uint8

// The formats.
const (
	Plain Format = iota // aligned, for people
	JSON                // the event's own JSON form
	Log                 // a zerolog line: the JSON form with a level and a message
)

// Printer writes each event with a single Write, so lines from several printers never mix.
type Printer struct {
	// NameGuard adds --cgroup to the commands shown, which they need when there are several guards.
	NameGuard bool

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
	var line bytes.Buffer
	switch p.format {
	case JSON:
		return json.NewEncoder(p.w).Encode(e)
	case Log:
		logLine(&line, e, p.remedy(e))
	default:
		line.WriteString(plainLine(e, p.remedy(e), p.palette) + "\n")
	}
	_, err := p.w.Write(line.Bytes())
	return err
}

func (p *Printer) remedy(e event.Event) string {
	return Aim{Guard: p.NameGuard}.Remedy(e)
}

func logLine(w io.Writer, e event.Event, remedy string) {
	logger, r := zerolog.New(w), e.Record()
	if e.Lost > 0 {
		logger.Warn().Timestamp().Uint64("lost", e.Lost).Msg(lostText(e.Lost))
		return
	}
	level, addr := zerolog.InfoLevel, ""
	if e.Refused() {
		level = zerolog.WarnLevel
	}
	if r.Addr.IsValid() {
		addr = r.Addr.String()
	}
	logger.WithLevel(level).Str("time", r.Time).Str("cgroup", r.Cgroup).
		Stringer("verdict", e.Verdict).Stringer("reason", e.Reason).Stringer("proto", e.Proto).
		Str("host", r.Host).Str("addr", addr).Uint16("port", r.Port).
		Uint32("pid", r.PID).Str("comm", r.Comm).Uint32("uid", r.UID).
		Str("rule", r.Rule).Str("source", r.Source).Uint64("count", r.Count).Str("remedy", remedy).
		Msg(fmt.Sprintf("%s %s %s: %s", e.Verdict, e.Proto, e.Destination(), e.Reason))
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
