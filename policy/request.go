package policy

import (
	"cmp"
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
	var named Access
	for _, e := range q.named {
		named = named.merged(e.access(q.Target))
	}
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
		if e.role == denies && e.deniesRequest(q.Target) {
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
	return e.rule.IsRequest() && t.IsRequest() && e.access(t).Inspect &&
		e.rule.Methods.has(strings.ToUpper(t.method())) && pathMayHold(e.rule.URLPath, cmp.Or(t.Path, "/"))
}

// admittedBy returns the rule that lets the request through, or why none does. Once an allow rule
// gives a host a method or a path, only the allow list's rules for that name count: no address
// rule, exemption or tcp:// rule goes round it.
func (q *question) admittedBy() (*Rule, Reason) {
	if !slices.ContainsFunc(q.named, func(e entry) bool { return e.role != denies && e.rule.IsRequest() && e.access(q.Target).Inspect }) {
		return nil, ReasonAllow
	}
	segments, certain := SplitPath(cmp.Or(q.Path, "/"))
	if !certain {
		return nil, ReasonPath
	}
	reason := ReasonPath
	for _, e := range q.named {
		access := e.access(q.Target)
		access.Any = 0
		if e.role != allows && !e.rule.IsRequest() || !access.admits(q.Proto) || !pathHolds(e.rule.URLPath, segments) {
			continue
		}
		if e.rule.Methods.admits(q.Target) {
			return e.rule, ReasonAllow
		}
		reason = ReasonMethod
	}
	return nil, reason
}
