package report

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
)

// line is a row in JSON. Of Host, Program and Guard, the one that the report is by is set.
type line struct {
	Host    *string `json:"host,omitempty"`
	Port    *uint16 `json:"port,omitempty"`
	Inbound bool    `json:"inbound,omitempty"`
	Program *string `json:"program,omitempty"`
	Guard   *string `json:"guard,omitempty"`
	event.Traffic
	Refused  uint64   `json:"refused"`
	Audited  uint64   `json:"audited"`
	First    string   `json:"first"`
	Last     string   `json:"last"`
	Programs []string `json:"programs,omitempty"`
	Hosts    []string `json:"hosts,omitempty"`
}

// WriteJSON writes one JSON line for each row.
func (r *Report) WriteJSON(w io.Writer) error {
	out := bufio.NewWriter(w)
	encoder := json.NewEncoder(out)
	for _, row := range r.sorted() {
		l := line{
			Traffic: row.Traffic, Refused: row.refused, Audited: row.audited,
			First: row.first.UTC().Format(event.TimeLayout), Last: row.last.UTC().Format(event.TimeLayout),
		}
		switch name := printable.String(row.name); r.By {
		case ByProgram:
			l.Program, l.Hosts = &name, row.relatedNames()
		case ByGuard:
			l.Guard, l.Hosts = &name, row.relatedNames()
		default:
			l.Host, l.Port, l.Inbound, l.Programs = &name, &row.port, row.inbound, row.relatedNames()
		}
		if err := encoder.Encode(l); err != nil {
			return err
		}
	}
	return out.Flush()
}

func (r *row) relatedNames() []string {
	names := slices.Sorted(slices.Values(r.related))
	for i := range names {
		names[i] = printable.String(names[i])
	}
	return names
}

// Print writes a table for people, and then the changes that were made to the guards.
func (r *Report) Print(w io.Writer) error {
	out := bufio.NewWriter(w)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	related := "HOSTS"
	if r.By == ByHost {
		related = "PROGRAMS"
	}
	// A failure stays in out, whose Flush returns it.
	_, _ = fmt.Fprintf(table, "%s\tCONNECTIONS\tSENT\tRECEIVED\tREFUSED\tLAST\t%s\n", strings.ToUpper(string(r.By)), related)
	for _, row := range r.sorted() {
		refused := strconv.FormatUint(row.refused, 10)
		if row.audited > 0 {
			refused += fmt.Sprintf(" (%d audited)", row.audited)
		}
		_, _ = fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\t%s\n", row.label(), row.Connections, advice.Bytes(row.Sent),
			advice.Bytes(row.Received), refused, row.last.Local().Format(advice.TimeLayout), row.someRelated())
	}
	if len(r.changes) > 0 {
		_, _ = fmt.Fprintln(table, "\nCHANGED\tGUARD\tCHANGE")
	}
	slices.SortStableFunc(r.changes, func(a, b event.Event) int { return a.Time.Compare(b.Time) })
	for _, e := range r.changes {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n",
			e.Time.Local().Format(advice.TimeLayout), printable.String(cmp.Or(e.Guard, e.Cgroup)), advice.ChangeText(e.Change))
	}
	_ = table.Flush()
	return out.Flush()
}

const dnsPort = 53

func (r *row) label() string {
	name, port := printable.String(r.name), strconv.Itoa(int(r.port))
	if strings.Contains(name, " ") {
		name = strconv.Quote(r.name) // or it could pose as the columns that follow
	}
	switch {
	case name == "":
		return "(others)"
	case r.inbound:
		return "port " + port + " from " + name
	case r.port == 0 || r.port == dnsPort:
		return name
	}
	return net.JoinHostPort(name, port)
}

func (r *row) someRelated() string {
	const shown = 3
	names := r.relatedNames()
	if len(names) > shown {
		names = append(names[:shown], "...")
	}
	return cmp.Or(strings.Join(names, ", "), "-")
}
