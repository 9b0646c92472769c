package dns

import (
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	miekg "github.com/miekg/dns"
)

func (c client) expectClosed() {
	c.t.Helper()
	_, err := io.Copy(io.Discard, c.Conn.Conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection stayed open")
	}
}

func (r *rig) openStreams() int {
	r.filter.streams.mu.Lock()
	defer r.filter.streams.mu.Unlock()
	return len(r.filter.streams.open)
}

func TestEachPipelinedQueryIsJudged(t *testing.T) {
	r := newRig(t)
	handler, open := gated(t, "@ 60 A 192.0.2.1")
	r.upstream.handle("*", handler)
	c := r.dial("tcp").send("a.test", "evil.example")
	c.expect("NXDOMAIN")
	open()
	c.expect("NOERROR 192.0.2.1")
	equal(t, "asked", r.upstream.asked(), []string{"a.test."})
}

func TestLongPipelineIsAnsweredAfterAHalfClose(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	names := numbered("n%d.test", 5*maxPipelined)
	c := r.dial("tcp").send(names...)
	conn, _ := c.Conn.Conn.(*net.TCPConn)
	check(t, conn.CloseWrite())
	for range names {
		c.expect("NOERROR 192.0.2.1")
	}
	c.expectClosed()
}

func TestQueryInPieces(t *testing.T) {
	r := newRig(t)
	c := r.dial("tcp")
	query := question("localhost", miekg.TypeA).SetEdns0(512, false)
	query.IsEdns0().Option = []miekg.EDNS0{&miekg.EDNS0_PADDING{Padding: make([]byte, 2*maxQuery)}}
	packet := must(query.Pack())
	for _, b := range append(appendWords(nil, uint16(len(packet))), packet...) {
		must(c.Conn.Conn.Write([]byte{b}))
	}
	c.expect("NOERROR 127.0.0.1")
	c.send("evil.example").expect("NXDOMAIN")
	must(c.Conn.Conn.Write([]byte{0, 1, 0}))
	c.expectClosed()
}

func TestIdleConnectionsAreClosed(t *testing.T) {
	r := newRig(t, func(r *rig) { r.filter.timing.idle = 20 * time.Millisecond })
	r.dial("tcp").expectClosed()
	halfSent := r.dial("tcp")
	must(halfSent.Conn.Conn.Write([]byte{0, 30, 1}))
	halfSent.expectClosed()
}

func TestClientThatNeverReadsIsDropped(t *testing.T) {
	r := newRig(t, func(r *rig) { r.filter.timing.idle = 200 * time.Millisecond })
	r.upstream.set("big.test", "@ 300 TXT "+strings.Repeat(strings.Repeat("x", 250)+" ", 60))
	c, query := r.dial("tcp"), question("big.test", miekg.TypeTXT)
	var err error
	for err == nil {
		err = c.WriteMsg(query)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection stayed open")
	}
	eventually(t, "its replies are freed", func() bool { return r.openStreams() == 0 && r.filter.streams.backlog.used.Load() == 0 })
}

func TestHoardedConnectionsMakeWay(t *testing.T) {
	r := newRig(t)
	r.upstream.set("*", "@ 60 A 192.0.2.1")
	answer := r.guard.hold("new.example")
	held := r.dial("tcp").send("new.example")
	r.awaitJudged(1)
	var hoard []client
	for range maxStreams + 10 {
		c := r.dial("tcp")
		c.send("localhost").expect("NOERROR 127.0.0.1")
		hoard = append(hoard, c)
	}
	equal(t, "open connections", r.openStreams(), maxStreams)
	hoard[0].expectClosed()
	answer(Resolve)
	held.expect("NOERROR 192.0.2.1")
}

func TestCloseAbandonsEverything(t *testing.T) {
	r := newRig(t)
	r.upstream.handle("*", silent)
	r.guard.hold("new.example")
	r.filter.Reset([]string{"ahead.test"})
	r.dial("udp").send("a.test", "new.example")
	c := r.dial("tcp").send("b.test", "new.example")
	r.awaitAsked(3)
	r.awaitJudged(4)
	r.filter.Close()
	c.expectClosed()

	r.write("hosts", "192.0.2.1 late.test\n")
	r.filter.Reset(nil)
	r.dial("tcp").expectClosed()
	equal(t, "grants", r.guard.granted.all(), nil)
}
