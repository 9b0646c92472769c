package policy

import (
	"net/netip"
	"slices"
	"time"
)

// Step is a place in the order of decision.
type Step uint8

// The steps, in order.
const (
	StepFloor Step = iota + 1
	StepDeny
	StepPrivate
	StepAllow
	StepOtherwise
)

func (s Step) String() string {
	return [...]string{"", "floor", "deny list", "private tier", "allow list", "anything else"}[s]
}

// Check says what an allowed TCP connection must still show. The zero value asks nothing.
type Check struct {
	TLS   bool // it may open with a TLS hello for its name
	HTTP  bool // it may carry HTTP requests, each for an allowed host
	Plain bool // it may open with anything that is not TLS
	Proxy bool // it leads to the corporate proxy, where each request is decided in turn
	// Inspect says that the daemon must read it, ending its TLS, and have each request judged.
	Inspect bool
}

// Decision is the answer for one target. The zero value refuses.
type Decision struct {
	Verdict Verdict
	Reason  Reason
	// Step is the step that decided. Every earlier one was tried and passed the target on.
	Step  Step
	Rule  *Rule // nil where no rule decided
	Check Check
	// Until is when the target must be decided again, as time since boot; zero if only a new
	// policy can change the answer.
	Until time.Duration
}

// Decide is the one matcher: the DNS filter, the relay and explain all call it.
// A Unix target is taken to be a socket that is held outside the guard.
func (p *Policy) Decide(t Target) Decision {
	var room [usualEntries]entry
	q := p.newQuestion(&t, room[:])
	decision, step := q.decide()
	decision.Step = step
	return p.dated(q.inspected(decision))
}

// decide is the order of decision.
func (q *question) decide() (Decision, Step) {
	if decision, decided := q.floor(); decided {
		return decision, StepFloor
	}
	if decision, decided := q.denyList(); decided {
		return decision, StepDeny
	}
	if decision, decided := q.privateTier(); decided {
		return decision, StepPrivate
	}
	if decision, decided := q.allowList(); decided {
		return decision, StepAllow
	}
	return q.otherwise(), StepOtherwise
}

func (q *question) floor() (Decision, bool) {
	if InFloor(q.Addr) || slices.Contains(FloorNames, q.Host) {
		return Decision{Reason: ReasonFloor}, true
	}
	if q.policy.Paused() {
		// The proxy stays behind the relay, or it would be a way through the floor.
		return Decision{Verdict: Allow, Reason: ReasonPaused, Check: Check{Proxy: q.find(isProxy) != nil}}, true
	}
	return Decision{}, false
}

func (q *question) denyList() (Decision, bool) {
	rule := q.find(isDenied)
	if q.Proto == DNS {
		rule = q.firstByRole(func(e entry) bool { return e.role == denies && e.rule.coversWholeHost() })
	}
	for _, inner := range embedded(q.Addr) {
		if rule == nil {
			rule = q.first(q.entriesAt(inner), isDenied)
		}
	}
	return Decision{Reason: ReasonDeny, Rule: rule}, rule != nil
}

func (q *question) firstByRole(wanted func(entry) bool) *Rule {
	if i := slices.IndexFunc(q.entries, wanted); i >= 0 {
		return q.entries[i].rule
	}
	return nil
}

func (q *question) privateTier() (Decision, bool) {
	if q.find(isProxy) != nil {
		return Decision{}, false // an exemption must not take the proxy out from behind the relay
	}
	strict := q.policy.Strict.Value
	for _, inner := range embedded(q.Addr) {
		if strict && IsPrivate(single(inner)) && q.first(q.entriesAt(inner), isExempt) == nil {
			return q.refusal(ReasonPrivate), true
		}
	}
	if q.Proto != Unix && !IsPrivate(single(q.Addr)) {
		return Decision{}, false
	}
	switch exemption := q.find(isExempt); {
	case q.Own:
		return Decision{Verdict: Allow, Reason: ReasonOwn}, true
	case exemption != nil || q.Proto == Unix && isOpenSocket(foldSocketPath(q.Host)):
		return Decision{Verdict: Allow, Reason: ReasonExempt, Rule: exemption}, true
	case !strict:
		return Decision{Verdict: Allow, Reason: ReasonNotStrict}, true
	case q.Proto == Unix:
		return q.refusal(ReasonUnixSocket), true
	default:
		return q.refusal(ReasonPrivate), true
	}
}

func (q *question) allowList() (Decision, bool) {
	allowed := Decision{Verdict: Allow, Reason: ReasonAllow}
	if q.Proto == DNS {
		allowed.Rule = q.firstByRole(func(e entry) bool { return e.role != denies && e.role != inspects })
		return allowed, allowed.Rule != nil
	}
	if allowed.Rule = q.find(isProxy); allowed.Rule != nil {
		allowed.Check.Proxy = true
		return allowed, true
	}
	if q.Own { // the agent's own server, at one of this machine's public addresses
		return Decision{Verdict: Allow, Reason: ReasonOwn}, true
	}
	if all := q.access; all.Any == 0 && q.policy.Mode.Value != ModeOff {
		allowed.Check = Check{TLS: all.TLS > 0, HTTP: all.HTTP > 0, Plain: all.Plain > 0}
	}
	allowed.Rule = q.find(func(a Access) bool { return a.admits(q.Proto) })
	if allowed.Rule == nil && allowed.Check != (Check{}) {
		return q.refusal(ReasonName), true // open, but not to what the target speaks
	}
	return allowed, allowed.Rule != nil
}

// refusal refuses, or only records in audit mode.
func (q *question) refusal(reason Reason) Decision {
	if q.policy.Mode.Value == ModeAudit {
		return Decision{Verdict: Audit, Reason: reason}
	}
	return Decision{Reason: reason}
}

func (q *question) otherwise() Decision {
	verdicts := [...]Verdict{ModeLock: Deny, ModeWatch: Ask, ModeAudit: Audit, ModeOff: Allow}
	return Decision{Verdict: verdicts[q.policy.Mode.Value], Reason: q.nearMiss()}
}

// nearMiss tells a host that no rule opens from one that is open in another way.
func (q *question) nearMiss() Reason {
	reason := ReasonUnlisted
	var room [mostSpans]Span
	for _, e := range q.entries {
		for _, span := range e.appendSpans(room[:0]) {
			if !span.Access.admits(TCP) {
				continue
			}
			if q.Proto.Transport() == Other || span.Ports.Contains(q.Port) {
				return ReasonProtocol
			}
			reason = ReasonPort
		}
	}
	return reason
}

// Reachable decides whether a name's address is worth giving to a client: the verdict passes
// if the policy, or a person's answer, could let some connection to it through.
func (p *Policy) Reachable(name string, addr netip.Addr) Decision {
	// Nothing changes between the edges of the rules' spans, so those ports stand for all.
	probe := Target{Proto: TCP, Host: name, Addr: addr, Port: HTTPSPort}
	first := p.Decide(probe)
	if first.Verdict != Deny {
		return first
	}
	q := p.newQuestion(new(probe), nil)
	for _, inner := range embedded(q.Addr) {
		q.entries = p.index.appendForAddress(q.entries, inner)
	}
	for _, e := range q.entries {
		for _, span := range e.spans() {
			for _, port := range []uint16{span.Ports.First, span.Ports.Last, span.Ports.First - 1, span.Ports.Last + 1} {
				probe.Proto, probe.Port = span.Transport, port
				if decision := p.Decide(probe); decision.Verdict != Deny {
					return decision
				}
			}
		}
	}
	return first
}

// NameMismatch decides on a connection that presents another name than it should, or none.
func (p *Policy) NameMismatch() Decision {
	decision := (&question{policy: p}).refusal(ReasonName)
	if p.Paused() || p.Mode.Value == ModeOff {
		decision.Verdict = Allow
	}
	decision.Step = StepAllow
	return p.dated(decision)
}
