package policy

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

// Field is one header line of a request.
type Field struct{ Name, Value string }

// Request is the head of a request. Target.Host is the name in the hello, and in Host.
type Request struct {
	Target
	Query  string  // as it was sent, without the "?"
	Header []Field // in order, with repeats, in any letter case
}

// Values returns the value of each header line of that name.
func (r *Request) Values(name string) []string {
	var values []string
	for _, field := range r.Header {
		if strings.EqualFold(field.Name, name) {
			values = append(values, field.Value)
		}
	}
	return values
}

// inspected finishes the decision on a port whose requests are read. Whatever opened that port,
// the connection goes through the daemon, and a request must get past the request rules.
func (q *question) inspected(d Decision) Decision {
	named := q.namedAccess
	if !named.Inspect || d.Verdict == Deny || d.Reason == ReasonOwn {
		return d
	}
	if q.Proto == UDP {
		return Decision{Reason: ReasonProtocol, Step: StepAllow}
	}
	if !d.Check.Proxy {
		d.Check = Check{Inspect: true, TLS: named.TLS > 0 || named.HTTP == 0, HTTP: named.HTTP > 0 || named.TLS == 0}
	}
	if !q.IsRequest() || q.policy.Paused() {
		return d
	}
	for _, e := range q.named {
		if e.role == denies && e.deniesRequest(*q.Target) {
			return Decision{Reason: ReasonDeny, Step: StepDeny, Rule: e.rule}
		}
	}
	if d.Verdict != Allow {
		return d
	}
	rule, reason := q.admittedBy()
	if reason == ReasonAllow {
		d.Rule = cmp.Or(rule, d.Rule)
		return d
	}
	return Decision{Verdict: q.otherwise().Verdict, Reason: reason, Step: StepOtherwise, Check: d.Check}
}

// deniesRequest errs towards true: the request need only be one that some server would take for
// the rule's.
func (e entry) deniesRequest(t Target) bool {
	return e.rule.IsRequest() && t.IsRequest() && e.access(&t).Inspect &&
		e.rule.Methods.denies(t) && pathMayHold(e.rule.URLPath, cmp.Or(t.Path, "/"))
}

// usualSegments is room for the path of nearly any request.
const usualSegments = 12

// admittedBy returns the rule that lets the request through, or why none does. Once a rule opens
// a host by method or path, no address rule, exemption or tcp:// rule goes round it. Once a narrow
// preset does, nor does a rule for the whole host.
func (q *question) admittedBy() (*Rule, Reason) {
	var narrowed, byPreset bool
	for _, e := range q.named {
		if !byPreset && e.role != denies && e.rule.IsRequest() && e.access(q.Target).Inspect {
			narrowed, byPreset = true, e.rule.IsNarrowPreset()
		}
	}
	if !narrowed {
		return nil, ReasonAllow
	}
	var room [2][usualSegments]string
	segments, certain := splitPath(room[0][:0], cmp.Or(q.Path, "/"))
	if !certain {
		return nil, ReasonPath
	}
	folded := append(room[1][:0], segments...)
	for i := range folded {
		folded[i] = lowerASCII(folded[i])
	}
	var admitting *Rule
	reason := ReasonPath
	for _, e := range q.named {
		if counts := e.rule.IsRequest() || e.role == allows && !byPreset; !counts || !e.rule.holdsPath(segments, folded) {
			continue
		}
		access := e.access(q.Target)
		if access.Any = 0; !access.admits(q.Proto) {
			continue
		}
		switch {
		case !e.rule.Methods.admits(*q.Target):
			reason = ReasonMethod
		case !e.rule.IsNarrowPreset(): // the user's own rule may open more than the preset's checks would
			return e.rule, ReasonAllow
		default:
			admitting = cmp.Or(admitting, e.rule)
		}
	}
	if admitting != nil {
		return admitting, ReasonAllow
	}
	return nil, reason
}

// Headers with which web frameworks let a request stand for another.
var (
	methodOverrides = []string{"X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override"}
	pathOverrides   = []string{"X-Original-URL", "X-Rewrite-URL"}
)

// maxOverrides bounds the requests that one request may stand for.
const maxOverrides = 4

// DecideRequest is Decide for a whole head. A request that asks the server to take it for another
// must be allowed as both.
func (p *Policy) DecideRequest(r *Request) Decision {
	decision := p.Decide(r.Target)
	methods, paths := r.overrides()
	if !decision.Verdict.Passes() || len(methods)+len(paths) == 0 {
		return decision
	}
	if len(methods)+len(paths) > maxOverrides {
		return Decision{Reason: ReasonMethod, Step: StepOtherwise, Check: decision.Check}
	}
	other := r.Target
	for _, other.Method = range append(methods, r.Method) {
		for _, other.Path = range append(slices.Clip(paths), r.Path) {
			if d := p.Decide(other); d.Verdict != Allow && decision.Verdict.Passes() {
				decision = d
			}
		}
	}
	return decision
}

func (r *Request) overrides() (methods, paths []string) {
	for _, field := range r.Header {
		isField := func(name string) bool {
			return len(name) == len(field.Name) && strings.EqualFold(name, strings.ReplaceAll(field.Name, "_", "-"))
		}
		if slices.ContainsFunc(methodOverrides, isField) {
			methods = append(methods, strings.ToUpper(field.Value))
		} else if slices.ContainsFunc(pathOverrides, isField) {
			paths = append(paths, field.Value)
		}
	}
	if r.Query != "" {
		methods = append(methods, methodsIn(r.Query)...)
	}
	return methods, paths
}

func methodsIn(query string) (methods []string) {
	for name, value := range Parameters(query) {
		if name == "_method" || name == "$httpMethod" {
			methods = append(methods, strings.ToUpper(value))
		}
	}
	return methods
}

// Parameters yields the decoded names and values of a query or a form. It splits at ";" too, as
// some servers do.
func Parameters(query string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			name, value, _ := strings.Cut(strings.ReplaceAll(pair, "+", " "), "=")
			if !yield(strings.TrimSpace(decodeLeniently(name)), decodeLeniently(value)) {
				return
			}
		}
	}
}

// Refuse turns the decision on a request that the rules let through into the one for a fault found
// in its credentials or its body. Nobody is asked about those, as no rule would mend them.
func (p *Policy) Refuse(d Decision, reason Reason) Decision {
	refused := Decision{Reason: reason, Step: StepOtherwise, Check: d.Check, Until: d.Until}
	switch mode := p.Mode.Value; {
	case p.Paused() || mode == ModeOff && reason != ReasonCredential:
		return d
	case mode == ModeAudit:
		refused.Verdict = Audit
	}
	return refused
}
