// Package explain shows how a policy decides on a target, step by step.
package explain

import (
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/egressd/egressd/internal/advice"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Explanation is the answer for one target. Its keys are those of an event, where they apply.
type Explanation struct {
	Target  string         `json:"target"`
	Cgroup  string         `json:"cgroup,omitempty"`
	Verdict policy.Verdict `json:"verdict"`
	Reason  policy.Reason  `json:"reason"`
	Proto   policy.Proto   `json:"proto"`
	Host    string         `json:"host,omitempty"`
	Addr    netip.Addr     `json:"addr,omitzero"`
	Port    uint16         `json:"port,omitempty"`
	Method  string         `json:"method,omitempty"`
	Path    string         `json:"path,omitempty"`
	Upgrade bool           `json:"upgrade,omitempty"`
	Rule    string         `json:"rule,omitempty"`
	Source  string         `json:"source,omitempty"`
	Step    policy.Step    `json:"step"`
	Trace   []string       `json:"trace"`
	Notes   []string       `json:"notes,omitempty"`
	Remedy  string         `json:"remedy,omitempty"`
	// ForeignPolicy is as in an event.
	ForeignPolicy bool `json:"foreign_policy,omitempty"`
}

var stepNames = map[policy.Step]string{
	policy.StepFloor: "never allowed", policy.StepDeny: "deny list", policy.StepPrivate: "local services",
	policy.StepAllow: "allow list", policy.StepOtherwise: "anything else",
}

// passedOn says, for each step but the last, why it left the target to the next.
var passedOn = map[policy.Step]string{
	policy.StepFloor:   "not cloud metadata, link-local or multicast",
	policy.StepDeny:    "no rule matches",
	policy.StepPrivate: "does not apply",
	policy.StepAllow:   "no rule matches",
}

// All explains the decision that live traffic to each target gets. isForeign says that p's file is
// another tool's, and isOwn whether the agent's own socket is at a target.
func All(p *policy.Policy, isForeign bool, targets []string, isOwn func(policy.Target) bool) ([]Explanation, error) {
	explanations := make([]Explanation, len(targets))
	for i, typed := range targets {
		target, err := policy.ParseTarget(typed)
		if err != nil {
			return nil, err
		}
		target.Own = isOwn(target)
		explanations[i] = one(p, isForeign, typed, target)
	}
	return explanations, nil
}

func one(p *policy.Policy, isForeign bool, typed string, t policy.Target) Explanation {
	decision := p.Decide(t)
	e := Explanation{
		Target: typed, Verdict: decision.Verdict, Reason: decision.Reason, Step: decision.Step,
		Proto: t.Proto, Host: t.Host, Addr: t.Addr, Port: t.Port, Method: t.Method, Path: t.Path, Upgrade: t.Upgrade,
		Notes: notes(t, decision), ForeignPolicy: isForeign,
	}
	if decision.Rule != nil {
		e.Rule, e.Source = decision.Rule.String(), decision.Rule.Source.String()
	}
	for step := policy.StepFloor; step < decision.Step; step++ {
		e.Trace = append(e.Trace, fmt.Sprintf("%d. %s: %s", step, stepNames[step], passedOn[step]))
	}
	e.Trace = append(e.Trace, fmt.Sprintf("%d. %s: %s", e.Step, stepNames[e.Step], e.finding(p)))
	annotated := advice.Annotate(p, e.event())
	annotated.ManagedOnly = false // MayWiden says that below, with the file's line
	if note := advice.Note(annotated); note != "" && e.Rule == "" && e.Step > policy.StepFloor && e.Reason != policy.ReasonPrivate {
		e.Notes = append(e.Notes, note)
	}
	if err := p.MayWiden(); e.Verdict != policy.Allow && e.Reason != policy.ReasonFloor && err != nil {
		e.Notes = append(e.Notes, err.Error())
	} else if e.Verdict != policy.Allow && !isLookupPort(t) {
		e.Remedy = advice.Remedy(annotated)
	}
	return e
}

func (e Explanation) event() event.Event {
	return event.Event{
		Cgroup: e.Cgroup, Verdict: e.Verdict, Reason: e.Reason, Proto: e.Proto, Host: e.Host, Addr: e.Addr, Port: e.Port,
		Method: e.Method, Path: e.Path, Upgrade: e.Upgrade, Rule: e.Rule, Source: e.Source, ForeignPolicy: e.ForeignPolicy,
	}
}

// Aim makes the remedy act on the policy that was explained.
func (e *Explanation) Aim(at advice.Aim) {
	if e.Remedy != "" {
		e.Remedy = at.Remedy(e.event())
	}
}

func (e Explanation) finding(p *policy.Policy) string {
	if e.Rule != "" {
		return fmt.Sprintf("%s (%s)", e.Rule, e.Source)
	}
	mode := fmt.Sprintf("the mode is %s (%s)", p.Mode.Value, p.Mode.Source)
	return map[policy.Reason]string{
		policy.ReasonFloor:      "cloud metadata, link-local or multicast, which no setting opens",
		policy.ReasonPaused:     "not cloud metadata, link-local or multicast, and all else is paused",
		policy.ReasonOwn:        "the agent's own socket",
		policy.ReasonNotStrict:  fmt.Sprintf("strict is off (%s)", p.Strict.Source),
		policy.ReasonPrivate:    "an address on this machine or a private network that is not exempt",
		policy.ReasonUnixSocket: "a socket outside the guard that is not exempt",
		policy.ReasonName:       "the port is open, but its name check does not take this protocol",
		policy.ReasonPort:       "the host is listed with other ports, and " + mode,
		policy.ReasonProtocol:   "the host is listed for other protocols, and " + mode,
		policy.ReasonMethod:     "the host's rules for that path name other methods, and " + mode,
		policy.ReasonPath:       "none of the host's rules holds that path, and " + mode,
		policy.ReasonUnlisted:   mode,
	}[e.Reason]
}

func isLookupPort(t policy.Target) bool { return t.Port == 53 && t.Proto.Transport() != policy.Other }

func notes(t policy.Target, decision policy.Decision) []string {
	var notes []string
	switch check := decision.Check; {
	case check.Proxy:
		notes = append(notes, "this is the corporate proxy: each request to it is decided in turn")
	case !decision.Verdict.Passes():
	case check.Inspect && t.Method == "":
		notes = append(notes, "each request to this host is decided in turn; give one, as in 'POST https://host/path'")
	case check.Inspect:
		notes = append(notes, "the request's credentials and body are checked too, where a secret or a preset is for this host")
	case check.Plain:
		notes = append(notes, "if the connection opens with TLS, its hello must name this host")
	case check.HTTP:
		notes = append(notes, "every request must name an allowed host")
	case check.TLS:
		notes = append(notes, "the connection must open with a TLS hello for this host")
	}
	if t.Method != "" && decision.Verdict == policy.Allow && !decision.Check.Inspect {
		notes = append(notes, "requests to this host are not inspected, so every method and path passes")
	}
	if isLookupPort(t) {
		notes = append(notes, "nothing reaches port 53 of any host: egressd answers those lookups itself")
	}
	if decision.Reason == policy.ReasonUnixSocket || decision.Reason == policy.ReasonPrivate && (t.Host == "localhost" || t.Addr.IsLoopback()) {
		notes = append(notes, "a server that the agent itself starts there is allowed")
	}
	return notes
}

// Print writes the explanation for a person.
func (e Explanation) Print(w io.Writer) error {
	heading := policy.Target{Proto: e.Proto, Host: e.Host, Addr: e.Addr, Port: e.Port}.String()
	if e.Method != "" {
		heading = e.Target
	} else if !strings.HasPrefix(heading, e.Target) {
		heading = e.Target + " = " + heading
	}
	lines := append([]string{fmt.Sprintf("%s: %s (%s)", heading, e.Verdict, e.Reason)}, e.Trace...)
	for _, note := range e.Notes {
		lines = append(lines, "note: "+note)
	}
	if e.Remedy != "" {
		lines = append(lines, "to allow it: "+e.Remedy)
	}
	for i, line := range lines {
		lines[i] = printable.String(line)
	}
	_, err := fmt.Fprintln(w, strings.Join(lines, "\n  "))
	return err
}
