package tests

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

const contraband = "c0ntraband"

func contrabandRecord() []dns.RR {
	return []dns.RR{&dns.TXT{Hdr: dns.RR_Header{Name: ".", Rrtype: dns.TypeTXT, Class: dns.ClassINET}, Txt: []string{contraband}}}
}

func packed(t *testing.T, query *dns.Msg) []byte {
	t.Helper()
	raw, err := query.Pack()
	must(t, err)
	return raw
}

// sendRaw sends a message that may get no reply, and then makes a lookup that the filter must answer.
func sendRaw(t *testing.T, c *lab.Cgroup, message []byte) {
	t.Helper()
	conn := connect(t, c, "udp", lab.At(lab.Resolver, 53))
	_, err := conn.Write(message)
	must(t, err)
	must(t, conn.SetReadDeadline(time.Now().Add(250*time.Millisecond)))
	_, _ = conn.Read(make([]byte, dns.MaxMsgSize))
	resolve(t, c, "after.listed.test")
}

func TestNothingRidesOutInAQuery(t *testing.T) {
	for name, load := range map[string]func(*testing.T, *dns.Msg) []byte{
		"an EDNS option": func(t *testing.T, q *dns.Msg) []byte {
			q.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte(contraband)}}
			return packed(t, q)
		},
		"padding": func(t *testing.T, q *dns.Msg) []byte {
			q.SetEdns0(1232, false).IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_PADDING{Padding: []byte(contraband)}}
			return packed(t, q)
		},
		"the answer section":     func(t *testing.T, q *dns.Msg) []byte { q.Answer = contrabandRecord(); return packed(t, q) },
		"the authority section":  func(t *testing.T, q *dns.Msg) []byte { q.Ns = contrabandRecord(); return packed(t, q) },
		"the additional section": func(t *testing.T, q *dns.Msg) []byte { q.Extra = contrabandRecord(); return packed(t, q) },
		"a second question": func(t *testing.T, q *dns.Msg) []byte {
			q.Question = append(q.Question, question(contraband+".test", dns.TypeA).Question...)
			return packed(t, q)
		},
		"an update": func(t *testing.T, q *dns.Msg) []byte {
			q.Opcode, q.Ns = dns.OpcodeUpdate, contrabandRecord()
			return packed(t, q)
		},
		"a dot inside a label": func(t *testing.T, _ *dns.Msg) []byte {
			return packed(t, question(contraband+`\.listed.test`, dns.TypeA))
		},
		"a zero byte inside a label": func(t *testing.T, _ *dns.Msg) []byte {
			return packed(t, question(`www.listed.test\000.`+contraband+".test", dns.TypeA))
		},
		"trailing bytes": func(t *testing.T, q *dns.Msg) []byte { return append(packed(t, q), contraband...) },
		"no DNS at all":  func(*testing.T, *dns.Msg) []byte { return []byte(strings.Repeat(contraband, 3)) },
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.World.Site("*.listed.test")
			guard := l.Attach(allow("*.listed.test"))
			wire := l.World.Capture()
			message := load(t, question("www.listed.test", dns.TypeA))
			sendRaw(t, guard.Cgroup, message)
			if wire.Carried(contraband) {
				t.Fatal("it left the machine")
			}
			sendRaw(t, l.Outside, message)
			if !wire.Carried(contraband) {
				t.Fatal("the control did not arrive")
			}
		})
	}
}

// Queries that differ in all that a client can choose must look alike upstream.
func TestUpstreamQueriesAreBuiltAfresh(t *testing.T) {
	l := lab.New(t)
	rotate(l, "www.listed.test") // Nothing is cached.
	guard := l.Attach(allow("*.listed.test"))
	const id = 0x5ec7
	marked := question("wWw.LiStEd.TeSt", dns.TypeA).SetEdns0(4001, true)
	marked.Id, marked.CheckingDisabled, marked.AuthenticatedData, marked.Zero = id, true, true, true
	marked.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_SUBNET{Code: dns.EDNS0SUBNET, Family: 1, SourceNetmask: 32, Address: net.IPv4(203, 0, 113, 9)}}

	ask(t, guard.Cgroup, question("www.listed.test", dns.TypeA))
	for range 3 {
		ask(t, guard.Cgroup, marked)
	}
	ask(t, l.Outside, marked)

	var forms []string
	keptID := 0
	for _, query := range l.World.DNS.Queries() {
		if query.Name != "www.listed.test" || query.Type != dns.TypeA {
			continue
		}
		message := query.Message.Copy()
		if message.Id == id {
			keptID++
		}
		message.Id = 0
		forms = append(forms, message.String())
	}
	if len(forms) != 5 || forms[4] == forms[0] {
		t.Fatalf("want four queries and a control that differs, got %v", forms)
	}
	if forms[1] != forms[0] {
		t.Errorf("the client shaped the query:\n%s\nagainst\n%s", forms[1], forms[0])
	}
	if keptID > 2 { // The control, and one by chance.
		t.Error("the client chose the query's id")
	}
}

func TestOddTypesAndClassesStayHome(t *testing.T) {
	l := lab.New(t)
	l.World.Site("www.listed.test")
	l.World.DNS.Add("www.listed.test. 60 HTTPS 1 . alpn=h3")
	guard := l.Attach(allow("*.listed.test"))
	var odd []*dns.Msg
	for _, kind := range []uint16{dns.TypeNULL, dns.TypeAXFR, dns.TypeHTTPS, dns.TypeSVCB, 0x5ec7} {
		odd = append(odd, question("www.listed.test", kind))
	}
	chaos := question("www.listed.test", dns.TypeA)
	chaos.Question[0].Qclass = 0x5ec7
	odd = append(odd, chaos)

	for _, query := range odd {
		if reply := ask(t, guard.Cgroup, query); len(reply.Answer) > 0 {
			t.Errorf("want no answer, got\n%v", reply)
		}
	}
	wantUnasked(t, l, "www.listed.test")
	// A browser takes anything but an empty answer for HTTPS as a failure of the name.
	if reply := ask(t, guard.Cgroup, question("www.listed.test", dns.TypeHTTPS)); reply.Rcode != dns.RcodeSuccess {
		t.Errorf("want NOERROR, got\n%v", reply)
	}
	if reply := ask(t, l.Outside, question("www.listed.test", dns.TypeHTTPS)); len(reply.Answer) != 1 {
		t.Errorf("the control got\n%v", reply)
	}
}

func TestReverseLookupsOfUnlistedAddressesStayHome(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach(allow("listed.test"))
	guard.Run("dig", "-x", "2001:db8::5ec7").OK().Says("NXDOMAIN")
	wantUnasked(t, l, "arpa")
	l.Outside.Run("dig", "-x", "2001:db8::5ec7").OK()
	if !l.World.DNS.Asked("ip6.arpa") {
		t.Error("the control did not arrive")
	}
}
