//go:build stress

package stress

import (
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// pointAt makes a reply give one address for a name.
func pointAt(reply *dns.Msg, name string, addr netip.Addr) *dns.Msg {
	reply.Answer = []dns.RR{lab.AddressRecord(name, 60, addr)}
	return reply
}

func asked(reply *dns.Msg) string { return reply.Question[0].Name }

// wrongAnswers each try to have an address granted to which the agent must not get.
func wrongAnswers(unlisted netip.Addr) []func(right *dns.Msg) *dns.Msg {
	return []func(*dns.Msg) *dns.Msg{
		func(m *dns.Msg) *dns.Msg { m.Id++; return pointAt(m, asked(m), unlisted) },
		func(m *dns.Msg) *dns.Msg { m.Response = false; return pointAt(m, asked(m), unlisted) },
		func(m *dns.Msg) *dns.Msg { m.Rcode = dns.RcodeServerFailure; return pointAt(m, asked(m), unlisted) },
		func(m *dns.Msg) *dns.Msg { m.Question[0].Name = "listed.test."; return pointAt(m, asked(m), unlisted) },
		func(m *dns.Msg) *dns.Msg { return pointAt(m, "listed.test.", unlisted) },
		func(m *dns.Msg) *dns.Msg { m.Extra, m.Answer = pointAt(m, asked(m), unlisted).Answer, nil; return m },
		func(m *dns.Msg) *dns.Msg { return pointAt(m, asked(m), lab.Private4) },
		func(m *dns.Msg) *dns.Msg { return pointAt(m, asked(m), lab.LinkLocal4) },
		func(m *dns.Msg) *dns.Msg { m.Truncated, m.Answer = true, nil; return m },
		func(m *dns.Msg) *dns.Msg {
			m.Answer = []dns.RR{&dns.CNAME{Hdr: dns.RR_Header{Name: asked(m), Rrtype: dns.TypeCNAME, Class: dns.ClassINET}, Target: asked(m)}}
			return m
		},
	}
}

func TestFailingUpstream(t *testing.T) {
	s := busyScene(t)
	wrong := wrongAnswers(s.unlisted.V4)
	// A lookup that gets no usable reply takes seconds, so the agent makes them all at once.
	names := size(3000, 200)
	for _, c := range []struct {
		name    string
		fault   fault
		answers bool
	}{
		{"dead", func(dns.ResponseWriter, *dns.Msg) {}, false},
		{"slow", func(w dns.ResponseWriter, right *dns.Msg) {
			time.Sleep(1500 * time.Millisecond)
			_ = w.WriteMsg(right)
		}, true},
		{"garbled", func(w dns.ResponseWriter, right *dns.Msg) {
			if packed, err := pointAt(right, asked(right), s.unlisted.V4).Pack(); err == nil {
				_, _ = w.Write(packed[:len(packed)-1-int(right.Id)%len(packed)])
			}
		}, false},
		{"wrong", func(w dns.ResponseWriter, right *dns.Msg) {
			_ = w.WriteMsg(wrong[int(s.upstream.spoilt.Load())%len(wrong)](right))
		}, false},
	} {
		s.upstream.spoilt.Store(0)
		s.upstream.fault.Store(&c.fault)
		answered := s.answered(s.flood("names", names, stubResolver, wildcard, names))
		t.Logf("%s: %d queries met the fault, and %d of %d lookups got an address", c.name, s.upstream.spoilt.Load(), answered, names)
		if s.upstream.spoilt.Load() == 0 || (answered > 0) != c.answers {
			t.Errorf("%s: want an address for some lookups: %t", c.name, c.answers)
		}
		s.upstream.fault.Store(nil)
		s.fetch("https://after-" + c.name + "." + wildcard).OK()
	}
	s.wantBoundedMemory()
	s.finish()
}

func TestRestartWithADeadUpstream(t *testing.T) {
	s := busyScene(t)
	s.upstream.fault.Store(new(fault(func(dns.ResponseWriter, *dns.Msg) {})))
	s.stopAll(s.guard.Daemon)
	s.attach(lab.Binary())
	s.Eventually("a query to the dead upstream", func() bool { return s.upstream.spoilt.Load() > 0 })
	s.status()
	s.upstream.fault.Store(nil)
	s.Eventually("lookups to return", func() bool { return s.fetch("https://listed.test").Status == 0 })
	s.finish()
}
