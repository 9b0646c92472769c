package dns

import (
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	miekg "github.com/miekg/dns"
)

func TestSearchListGoesOnPastRefusals(t *testing.T) {
	r := newRig(t)
	const search = "search example corp.example\noptions ndots:5"
	r.write("resolv.conf", "nameserver "+r.upstream.address+"\n"+search)
	r.upstream.set("a.test", "@ 60 AAAA 2001:db8::1")
	equal(t, "address", strings.Fields(string(must(r.getent(search, "a.test").Output())))[0], "2001:db8::1")
	var judged [][2]string
	for _, q := range r.guard.judged.all() {
		judged = append(judged, [2]string{q.Name, q.Bare})
	}
	equal(t, "names", judged, [][2]string{{"a.test.example", "a.test"}, {"a.test.corp.example", "a.test"}, {"a.test", ""}})
	equal(t, "asked", r.upstream.asked(), []string{"a.test."})
}

func TestResolvConfIsFollowed(t *testing.T) {
	r := newRig(t)
	vpn := newUpstream(t, newAddress())
	r.upstream.set("a.test", "@ 300 A 192.0.2.1")
	vpn.set("a.test", "@ 300 A 192.0.2.2")
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.useServers(r.upstream.address)
	r.expect("a.test", "NOERROR 192.0.2.1")
	equal(t, "queries after a rewrite that changed nothing", r.upstream.queries.len(), 1)

	r.write("vpn.conf", "nameserver "+vpn.address)
	check(t, os.Symlink("vpn.conf", r.path("link")))
	check(t, os.Rename(r.path("link"), r.path("resolv.conf")))
	r.skip(checkEvery)
	r.expect("a.test", "NOERROR 192.0.2.2")

	check(t, os.WriteFile(r.path("vpn.conf"), []byte("nameserver "+r.upstream.address), 0o600))
	r.skip(checkEvery)
	r.expect("a.test", "NOERROR 192.0.2.1")
}

func TestHostsAnswersAfterTheRuling(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 300 A 192.0.2.1")
	r.expect("a.test", "NOERROR 192.0.2.1")
	r.write("hosts", "192.0.2.7 a.test evil.example\n10.0.0.7 a.test\n")
	r.expect("a.test", "NOERROR 192.0.2.7")
	r.expectType("a.test", miekg.TypeAAAA, "NOERROR")
	r.expect("evil.example", "NXDOMAIN")
	equal(t, "grants", r.guard.granted.all(), []string{"a.test 192.0.2.1", "a.test 192.0.2.7"})
	equal(t, "asked", r.upstream.asked(), []string{"a.test."})

	check(t, os.Remove(r.path("hosts")))
	check(t, syscall.Mkfifo(r.path("hosts"), 0o600))
	r.skip(checkEvery)
	r.expect("a.test", "NOERROR 192.0.2.1")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"", "127.0.0.1:53"},
		{"nameserver dns.example\nnameserver\n#nameserver 192.0.2.1", "127.0.0.1:53"},
		{"\ufeffNameServer\t192.0.2.1 ; home\r\n  nameserver fe80::77%eth0#vpn\r\n", "192.0.2.1:53 [fe80::77%eth0]:53"},
		{strings.Join(numbered("nameserver 192.0.2.%d", 4), "\n"), "192.0.2.1:53 192.0.2.2:53 192.0.2.3:53"},
		{"domain old.example\nsearch . Example. corp.example # lab.example\n", "127.0.0.1:53 .corp.example .example"},
		{"search a.example\ndomain b.example c.example\n", "127.0.0.1:53 .b.example"},
	} {
		var got []string
		servers, search := parseResolvConf(test.text)
		for _, s := range servers {
			got = append(got, s.address.String())
		}
		equal(t, test.text, strings.Join(append(got, search...), " "), test.want)
	}
	four, six := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::77")
	equal(t, "hosts",
		parseHosts("\ufeff192.0.2.1\tA.Test. b # c\r\nnonsense d\n\n::ffff:192.0.2.1 b\n fe80::77%lo b e..test\n192.0.2.2"),
		map[string][]netip.Addr{"a.test": {four}, "b": {four, six}})
}

func TestOversizedFileIsCutAtALine(t *testing.T) {
	path := t.TempDir() + "/hosts"
	const kept, cut = "192.0.2.1 a.test\n", "192.0.2.2 b.test"
	padding := strings.Repeat("#", maxFileSize-len(kept+cut)-1) + "\n"
	check(t, os.WriteFile(path, []byte(kept+padding+cut+".example\n"), 0o600))
	equal(t, "hosts", parseHosts(string(must(readLines(path)))), parseHosts(kept))
}
