package dns

import (
	"net/netip"
	"strings"
	"testing"

	miekg "github.com/miekg/dns"
)

func TestRefusedNameNeverLeaves(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	for _, network := range []string{"udp", "tcp"} {
		c := r.dial(network)
		m := c.exchange(question("Evil.example", miekg.TypeA).SetEdns0(4096, true))
		equal(t, "reply", summary(m), "NXDOMAIN")
		equal(t, "options", m.IsEdns0().Option, []miekg.EDNS0{&miekg.EDNS0_EDE{InfoCode: miekg.ExtendedErrorCodeBlocked}})
		judged := r.guard.judged.all()
		equal(t, "query", judged[len(judged)-1], Query{
			Name: "evil.example", Type: miekg.TypeA, TCP: network == "tcp",
			Client: netip.MustParseAddrPort(c.LocalAddr().String()),
		})
	}
	equal(t, "extra records without EDNS", len(r.expect("evil.example", "NXDOMAIN").Extra), 0)
	r.guard.rule("evil.example", Stranger)
	r.expect("evil.example", "REFUSED")
	equal(t, "asked", r.upstream.asked(), nil)

	r.guard.rule("evil.example", Resolve)
	r.expect("evil.example", "NOERROR 192.0.2.1")
	equal(t, "asked", r.upstream.asked(), []string{"evil.example."})
}

func TestIPv6Client(t *testing.T) {
	r := newRig(t, func(r *rig) { r.address = "::1" })
	r.upstream.set("a.test", "@ 60 AAAA 2001:db8::1")
	for range 2 { // from the upstream, then from the cache
		r.expectType("a.test", miekg.TypeAAAA, "NOERROR 2001:db8::1")
	}
	equal(t, "client", r.guard.judged.all()[0].Client.Addr(), netip.IPv6Loopback())
}

func TestNothingRidesOut(t *testing.T) {
	r := newRig(t)
	r.upstream.set("a.test", "@ 0 A 192.0.2.1")
	query := question("A.tEsT", miekg.TypeA).SetEdns0(4000, true)
	query.RecursionDesired, query.CheckingDisabled, query.AuthenticatedData, query.Zero = false, true, true, true
	query.IsEdns0().Option = []miekg.EDNS0{&miekg.EDNS0_LOCAL{Code: 65001, Data: []byte(strings.Repeat("secret", 150))}}
	secret := must(miekg.NewRR(`secret.example. 1 TXT "secret"`))
	query.Extra = append(query.Extra, secret)
	for _, network := range []string{"udp", "tcp", "udp", "tcp"} {
		m := r.dial(network).exchange(query)
		equal(t, "owner", m.Answer[0].Header().Name, "A.tEsT.")
		query.Ns = append(query.Ns, secret)
	}

	clean := question("a.test", miekg.TypeA).SetEdns0(maxDatagram, false)
	ids, ports := map[uint16]bool{}, map[string]bool{}
	for i, sent := range r.upstream.queries.all() {
		ids[sent.Id], ports[r.upstream.sources.all()[i].String()], clean.Id = true, true, sent.Id
		equal(t, "upstream query", must(sent.Copy().Pack()), must(clean.Pack()))
	}
	if len(ids) < 2 || len(ports) < 2 {
		t.Errorf("four queries used ids %v and ports %v", ids, ports)
	}
}

func TestOnlyOrdinaryTypesLeave(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", `@ 60 TXT "Text"`, "@ 60 MX 5 mail.example.", "@ 60 SRV 1 2 3 db.example.", "@ 60 HTTPS 1 . alpn=h3")
	odd := []uint16{miekg.TypeHTTPS, miekg.TypeSVCB, miekg.TypeANY, miekg.TypeAXFR, miekg.TypeNULL, 0, 54321}
	for _, qtype := range odd {
		r.expectType("a.test", qtype, "NOERROR")
		r.expectType("evil.example", qtype, "NXDOMAIN")
	}
	chaos := question("a.test", miekg.TypeTXT)
	chaos.Question[0].Qclass = miekg.ClassCHAOS
	equal(t, "another class", summary(r.dial("udp").exchange(chaos)), "NOERROR")
	equal(t, "rulings", r.guard.judged.len(), 2*len(odd)+1)
	equal(t, "asked", r.upstream.asked(), nil)

	r.expectType("a.test", miekg.TypeTXT, `NOERROR "Text"`)
	r.expectType("a.test", miekg.TypeMX, "NOERROR 5 mail.example.")
	r.expectType("_db._tcp.a.test", miekg.TypeSRV, "NOERROR 1 2 3 db.example.")
	equal(t, "grants", r.guard.granted.all(), nil)
}

func TestOddNamesAreEscapedAndStay(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	r.expect("a.b.test", "NOERROR 192.0.2.1")
	for asked, judged := range map[string]string{
		`a\.b.test`:        `a\046b.test`,
		`evil\.test`:       `evil\046test`,
		`\027[2J\255.test`: `\027\0912j\255.test`,
		`*.test`:           `\042.test`,
		`a\\046.test`:      `a\092046.test`,
		`a\.localhost`:     `a\046localhost`,
		".":                ".",
	} {
		r.expect(asked, "NXDOMAIN")
		all := r.guard.judged.all()
		equal(t, "name", all[len(all)-1].Name, judged)
	}
	r.guard.rule(".", Resolve)
	r.expectType(".", miekg.TypeNS, "NOERROR")
	equal(t, "asked", r.upstream.asked(), []string{"a.b.test."})
}

func TestFaultyQueries(t *testing.T) {
	r := newRig(t)
	c := r.dial("udp")
	good := must(question("a.test", miekg.TypeA).Pack())
	changed := func(change func(*miekg.Msg)) []byte {
		m := question("a.test", miekg.TypeA)
		change(m)
		return must(m.Pack())
	}
	for _, test := range []struct {
		packet []byte
		rcode  int
	}{
		{good[:headerSize], miekg.RcodeFormatError},
		{good[:len(good)-1], miekg.RcodeFormatError},
		{append(good[:headerSize:headerSize], 0xc0, headerSize, 0, 1, 0, 1), miekg.RcodeFormatError},
		{changed(func(m *miekg.Msg) { m.Question = append(m.Question, m.Question[0]) }), miekg.RcodeFormatError},
		{changed(func(m *miekg.Msg) { m.Opcode = miekg.OpcodeUpdate }), miekg.RcodeNotImplemented},
		{changed(func(m *miekg.Msg) { m.SetEdns0(512, false).IsEdns0().SetVersion(1) }), miekg.RcodeBadVers},
	} {
		// These get no reply, so the next one read is the test's.
		must(c.Write(good[:headerSize-1]))
		must(c.Write(changed(func(m *miekg.Msg) { m.Response = true })))
		must(c.Write(test.packet))
		equal(t, "code", c.receive().Rcode, test.rcode)
	}
	equal(t, "rulings", r.guard.judged.all(), nil)
	equal(t, "asked", r.upstream.asked(), nil)
}

func TestLocalhostNeedsNoGuard(t *testing.T) {
	r := newRig(t)
	r.guard.beforeGrant.Store(new(func() error { return errMapFull }))
	r.expect("LocalHost", "NOERROR 127.0.0.1")
	r.expectType("app.localhost", miekg.TypeAAAA, "NOERROR ::1")
	r.expectType("localhost", miekg.TypeMX, "NOERROR")
	equal(t, "rulings", r.guard.judged.all(), nil)
	r.expect("notlocalhost", "NXDOMAIN")
	r.expect("localhost.example", "NXDOMAIN")
	equal(t, "asked", r.upstream.asked(), nil)
}

func TestLocalNamesAreGrantedButNotJudged(t *testing.T) {
	r := newRig(t, func(r *rig) {
		r.site.Local = func(name string) []netip.Addr {
			return map[string][]netip.Addr{"db.test": {netip.MustParseAddr("192.0.2.9"), netip.MustParseAddr("10.0.0.9")}}[name]
		}
	})
	r.expect("db.test", "NOERROR 192.0.2.9")
	r.expectType("db.test", miekg.TypeAAAA, "NOERROR")
	equal(t, "grants", r.guard.granted.all(), []string{"db.test 192.0.2.9"})
	equal(t, "rulings", r.guard.judged.all(), nil)
	r.expect("other", "NXDOMAIN")
	equal(t, "asked", r.upstream.asked(), nil)
}
