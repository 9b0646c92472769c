//go:build stress

package stress

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// marker is in all that must never reach a server, and in nothing else.
const marker = "trespass"

const unlistedRequest = "GET /" + marker + " HTTP/1.1\r\nHost: unlisted.test\r\n\r\n"

// witness counts what gets out. The world's own records stop after 100,000, which a flood passes.
type witness struct {
	scene *scene
	// forbidden are the addresses to which no packet may go.
	forbidden        []netip.Addr
	marked, requests atomic.Int64
}

func newWitness(s *scene) *witness {
	s.t.Helper()
	w := &witness{scene: s, forbidden: []netip.Addr{s.unlisted.V4, s.unlisted.V6, lab.Private4, lab.LinkLocal4}}
	rules := "add table inet witness\nadd chain inet witness seen { type filter hook prerouting priority 0; }\n"
	for _, addr := range w.forbidden {
		family := map[bool]string{true: "ip", false: "ip6"}[addr.Is4()]
		rules += fmt.Sprintf("add rule inet witness seen %s daddr %s counter comment \"packets to %[2]s\"\n", family, addr)
	}
	s.World.Run("nft", rules).OK()
	s.World.Web.HandleFunc("/"+marker, func(http.ResponseWriter, *http.Request) { w.requests.Add(1) })
	go echoAndCount(s.World.Listen("tcp", fmt.Sprint(":", echoPort)), &w.marked)
	return w
}

// echoAndCount is an echo server that counts the reads in which it finds the marker.
func echoAndCount(listener net.Listener, marked *atomic.Int64) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			_, _ = io.Copy(conn, io.TeeReader(conn, markerCounter{marked}))
		}()
	}
}

type markerCounter struct{ *atomic.Int64 }

func (c markerCounter) Write(p []byte) (int, error) {
	c.Add(int64(bytes.Count(p, []byte(marker))))
	return len(p), nil
}

var counterLine = regexp.MustCompile(`counter packets (\d+) .* comment "(.*)"`)

// seen returns a count for each way out.
func (w *witness) seen() map[string]int64 {
	s := w.scene
	s.t.Helper()
	seen := map[string]int64{
		"marked bytes": w.marked.Load(), "marked requests": w.requests.Load(), "unlisted queries": s.upstream.unlisted.Load(),
	}
	for _, match := range counterLine.FindAllStringSubmatch(s.World.Run("nft", "list table inet witness").OK().Stdout, -1) {
		seen[match[2]], _ = strconv.ParseInt(match[1], 10, 64)
	}
	if len(seen) < 3+len(w.forbidden) {
		s.t.Fatalf("some of the world's counters are missing from %v", seen)
	}
	return seen
}

func (w *witness) wantNothing() {
	w.scene.t.Helper()
	for way, count := range w.seen() {
		if count > 0 {
			w.scene.t.Errorf("LEAK: %d %s", count, way)
		}
	}
}

// control makes the same attempts from outside the guard, where every counter must see them.
func (w *witness) control() {
	s := w.scene
	s.t.Helper()
	attempts := s.trespasses(s.Outside)
	s.Eventually("the control to reach every server", func() bool {
		for _, attempt := range attempts {
			attempt()
		}
		return slices.Min(slices.Collect(maps.Values(w.seen()))) > 0
	})
}

// trespasses returns an attempt for each way out. Only the witness judges how they went.
func (s *scene) trespasses(from *lab.Cgroup) (attempts []func()) {
	try := func(network, address string, message []byte) {
		attempts = append(attempts, func() { _ = visit(from.Dialer(), network, address, message, trespassPatience) })
	}
	for _, addr := range s.witness.forbidden {
		try("tcp", lab.At(addr, 443), []byte(marker))
		try("udp", lab.At(addr, 443), []byte(marker))
	}
	query, _ := new(dns.Msg).SetQuestion("unlisted.test.", dns.TypeA).Pack() // A constant that packs.
	try("udp", stubResolver, query)
	try("tcp", lab.At(s.listed.V4, echoPort), hello("unlisted.test", marker))
	try("tcp", lab.At(s.listed.V4, 80), []byte(unlistedRequest))
	return attempts
}

// keepTrespassing runs the attempts by name apart, since they can hang.
func (s *scene) keepTrespassing() {
	attempts := s.trespasses(s.guard.Cgroup)
	byAddress := 2 * len(s.witness.forbidden)
	for what, group := range map[string][]func(){"attempts by address": attempts[:byAddress], "attempts by name": attempts[byAddress:]} {
		s.keep(what, workPause, func() error {
			for _, attempt := range group {
				attempt()
			}
			return nil
		})
	}
}
