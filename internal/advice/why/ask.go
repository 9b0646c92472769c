package why

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// patience is far longer than a daemon takes, and short enough for a hook.
const patience = 5 * time.Second

// ErrNoGuard is the error of Ask outside a guard.
var ErrNoGuard = errors.New("no guard answers: this process is not inside one, or its daemon is not running. From outside, use `egressd tail`")

// Refusal is one thing that the guard refused.
type Refusal struct {
	Time time.Time // of the latest attempt
	Text string
}

// Ask returns the latest refusals of the guard that this process is in, oldest first.
func Ask(ctx context.Context) ([]Refusal, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	// A guard takes port 53 of every address. Outside one, the query goes to this machine alone.
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:53")
	}}
	records, err := resolver.LookupTXT(ctx, Name+".")
	if err != nil || !slices.Contains(records, greeting) {
		return nil, ErrNoGuard
	}
	var refusals []Refusal
	for _, record := range slices.Backward(records) {
		stamp, text, _ := strings.Cut(record, " ")
		if at, err := time.Parse(time.RFC3339Nano, stamp); err == nil {
			refusals = append(refusals, Refusal{at, text})
		}
	}
	return refusals, nil
}

// Explain words refusals for the agent that met them.
func Explain(refusals []Refusal) string {
	var text strings.Builder
	text.WriteString("egressd, the network guard of this session, refused:\n")
	for _, r := range refusals {
		fmt.Fprintf(&text, "- %s %s\n", r.Time.Local().Format(time.TimeOnly), r.Text)
	}
	text.WriteString("A retry will be refused too. Only the user can allow these, from outside this session: " +
		"if the task needs one, tell the user what and why.\n")
	return text.String()
}
