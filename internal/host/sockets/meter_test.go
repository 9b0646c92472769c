//go:build linux

package sockets

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// metered is a guard with no daemon, which has granted two names at one address.
type metered struct {
	*lab.Lab
	t      *testing.T
	agent  *lab.Cgroup
	site   lab.Site
	guard  *loader.Guard
	meter  *Meter
	totals map[loader.Flow]loader.Amounts
}

func newMetered(t *testing.T) *metered {
	t.Helper()
	l := lab.New(t)
	m := &metered{Lab: l, t: t, agent: l.Cgroup("agent"), site: l.World.Site("a.test", "b.test"), totals: map[loader.Flow]loader.Amounts{}}
	l.World.EchoTCP(7)
	l.World.EchoUDP(m.site.V4, 7)
	var layer policy.Layer
	for _, rule := range []string{"a.test:7", "b.test:7", "udp://a.test:*", "udp://198.19.0.0/16"} {
		must(t, layer.Add(policy.AllowList, rule, policy.Source{}))
	}
	p, err := policy.New(layer)
	must(t, err)
	group, err := cgroup.Resolve("agent")
	must(t, err)
	m.guard, err = loader.Create(group.Name)
	must(t, err)
	t.Cleanup(m.guard.Close)
	table, err := grants.Open(m.guard)
	must(t, err)
	staged, err := table.Stage(p, loader.Daemon{Tag: loader.TagFor(group.ID)})
	must(t, err)
	for _, name := range []string{"a.test", "b.test"} {
		must(t, table.Add(name, []netip.Addr{m.site.V4, m.site.V6}, boottime.Now()+time.Hour))
	}
	programs, err := m.guard.Load()
	must(t, err, staged.Commit())
	defer programs.Close()
	must(t, programs.Attach(group.Path, group.ID, func() error { return nil }))
	m.meter = NewMeter(m.guard)
	return m
}

func (m *metered) take() {
	home, err := netns.Home()
	must(m.t, err)
	traffic, err := m.meter.Take([]*netns.Namespace{home})
	must(m.t, err)
	for _, row := range traffic {
		row.Comm = strings.TrimPrefix(row.Comm, filepath.Base(os.Args[0])) // so that a wrong name shows
		sum := m.totals[row.Flow]
		m.totals[row.Flow] = loader.Amounts{Connections: sum.Connections + row.Connections, Sent: sum.Sent + row.Sent, Received: sum.Received + row.Received}
	}
}

// await allows each connection the one byte too many that Amounts speaks of.
func (m *metered) await(flow loader.Flow, connections, bytes int) {
	m.t.Helper()
	defer func() {
		if m.t.Failed() {
			m.t.Logf("the totals are %+v", m.totals)
		}
	}()
	m.Eventually("the traffic to be counted", func() bool {
		m.take()
		return m.totals[flow].Sent >= uint64(bytes) && m.totals[flow].Received >= uint64(bytes)
	})
	if got := m.totals[flow]; got.Connections != uint64(connections) || got.Sent != uint64(bytes) || got.Received > uint64(bytes+connections) {
		m.t.Fatalf("%+v has %+v, want %d connections and %d bytes", flow, got, connections, bytes)
	}
}

func (m *metered) dial(network string, to netip.AddrPort) net.Conn {
	m.t.Helper()
	conn, err := m.agent.Dial(network, to.String())
	must(m.t, err)
	return conn
}

func echo(t *testing.T, conn net.Conn, data []byte) {
	t.Helper()
	_, err := conn.Write(data)
	must(t, err)
	_, err = io.ReadFull(conn, make([]byte, len(data)))
	must(t, err)
}

func helloFor(name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	hello := make([]byte, 4096)
	n, _ := server.Read(hello)
	return hello[:n]
}

func TestEachByteIsCountedOnceUnderItsName(t *testing.T) {
	m := newMetered(t)
	to, hello := netip.AddrPortFrom(m.site.V6, 7), helloFor("a.test")
	first, second := loader.Flow{Proto: policy.TCP, Peer: to, Name: "a.test"}, loader.Flow{Proto: policy.TCP, Peer: to, Name: "b.test"}

	long := m.dial("tcp", to)
	echo(t, long, hello)
	m.await(first, 1, len(hello))
	m.meter = NewMeter(m.guard) // as after an upgrade
	echo(t, long, make([]byte, 5000))
	m.await(first, 1, len(hello)+5000)
	echo(t, long, make([]byte, 300))
	long.Close()

	_, err := m.dial("tcp", to).Write(helloFor("c.test")) // which is refused
	must(t, err)
	const short = 60
	for i := range short {
		conn := m.dial("tcp", to)
		if echo(t, conn, helloFor("b.test")); i%3 == 0 {
			m.take()
		}
		conn.Close()
	}
	m.await(second, short, short*len(hello))
	m.await(first, 1, len(hello)+5300)
	if len(m.totals) != 2 {
		t.Errorf("the totals are %+v", m.totals)
	}
}

func TestAFloodDisplacesOnlyItself(t *testing.T) {
	m := newMetered(t)
	flood := m.agent.ListenPacket("udp4", ":0").(*net.UDPConn)
	const datagrams = 5000
	for i := range datagrams {
		for _, to := range []netip.AddrPort{
			netip.AddrPortFrom(m.site.V4, uint16(1000+i)), netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 19, byte(i >> 8), byte(i)}), 9),
		} {
			_, err := flood.WriteToUDPAddrPort([]byte("x"), to)
			must(t, err)
		}
	}
	to, hello := netip.AddrPortFrom(m.site.V6, 7), helloFor("a.test")
	conn := m.dial("tcp", to)
	echo(t, conn, hello)
	must(t, conn.(*net.TCPConn).SetLinger(0), conn.Close())
	m.await(loader.Flow{Proto: policy.TCP, Peer: to, Name: "a.test"}, 1, len(hello))
	var flooded uint64
	for flow, amounts := range m.totals {
		if flow.Proto != policy.TCP {
			flooded += amounts.Sent
		}
	}
	if flooded != 2*datagrams || len(m.totals) > 2100 {
		t.Errorf("%d bytes of the flood are counted, in %d rows", flooded, len(m.totals))
	}

	to = netip.AddrPortFrom(m.site.V4, 7)
	conn = m.dial("udp", to)
	for range 3 {
		echo(t, conn, make([]byte, 100))
	}
	m.await(loader.Flow{Proto: policy.UDP, Peer: to}, 1, 300)
}
