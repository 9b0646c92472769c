package relay

import "slices"

// Carries reports whether the current request or tunnel of any connection satisfies wanted.
func (r *Relay) Carries(wanted func(Request) bool) bool {
	return slices.ContainsFunc(r.snapshot(), func(s *session) bool { return slices.ContainsFunc(s.ledger.current(), wanted) })
}
