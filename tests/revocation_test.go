package tests

import (
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// startStream returns a curl that has begun an endless download from a site.
func startStream(c *lab.Cgroup, site string, flags ...string) *lab.Process {
	stream := c.Start(append([]string{"curl", "-sSN", site + "/stream"}, flags...)...)
	stream.Await("line 0")
	return stream
}

// wantFlowing requires that a stream still brings new lines.
func wantFlowing(t *testing.T, l *lab.Lab, stream *lab.Process) {
	t.Helper()
	enough := len(stream.Stdout()) + 200
	l.Eventually("more of the stream", func() bool { return len(stream.Stdout()) > enough || !stream.Running() })
	if !stream.Running() {
		t.Fatalf("the stream was cut: %s", stream.Stderr())
	}
}

func TestRemovingARuleEndsItsStreamsAndNoOthers(t *testing.T) {
	for name, change := range map[string]string{
		"removed": allow("kept.test"),
		"denied":  allow("kept.test", "gone.test") + list("deny", "gone.test"),
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			site := l.World.Site("kept.test", "gone.test") // Only the names tell the streams apart.
			guard := l.Attach(allow("kept.test", "gone.test"))
			var kept, gone []*lab.Process
			for _, scheme := range []string{"https://", "http://"} {
				for _, family := range []string{"-4", "-6"} {
					kept = append(kept, startStream(guard.Cgroup, scheme+"kept.test", family), startStream(l.Outside, scheme+"gone.test", family))
					gone = append(gone, startStream(guard.Cgroup, scheme+"gone.test", family))
				}
			}

			guard.Reload(change).OK()
			for _, stream := range gone {
				stream.Wait().Fails()
			}
			for _, stream := range kept {
				wantFlowing(t, l, stream)
			}
			wantNXDOMAIN(t, ask(t, guard.Cgroup, question("gone.test", dns.TypeA)))
			wantEnded(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(site.V4, 443)), "gone.test"))
		})
	}
}

func TestIdleConnectionsAreEndedToo(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "kept.test", "address.test", "name.test")
	guard := l.Attach(allow("kept.test:7", sites[1].V6, "name.test:7") + list("exempt", lab.Private4))
	open := func(address string) net.Conn {
		conn := connect(t, guard.Cgroup, "tcp", address)
		must(t, echo(conn, "before"))
		return conn
	}
	kept := open("kept.test:7")
	gone := []net.Conn{open(lab.At(sites[1].V6, echoPort)), open("name.test:7"), open(lab.At(lab.Private4, echoPort))}

	guard.Reload(allow("kept.test:7")).OK()
	wire := l.World.Capture()
	for _, conn := range gone {
		_, err := conn.Read(make([]byte, 1))
		wantEnded(t, err)
		wantEnded(t, echo(conn, contraband))
	}
	must(t, echo(kept, "after"))
	if wire.Carried(contraband) {
		t.Error("a revoked connection sent more")
	}
}

func TestRevocationStopsConnectedUDP(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	guard := l.Attach(allow(site.V4, "udp://listed.test:7"))
	guard.Run("getent", "ahosts", site.Name).OK()
	var conns []net.Conn
	for _, addr := range []netip.Addr{site.V4, site.V6} {
		conn := connect(t, guard.Cgroup, "udp", lab.At(addr, echoPort))
		must(t, echo(conn, "before"))
		conns = append(conns, conn)
	}
	guard.Reload("").OK()
	wire := l.World.Capture()
	for _, conn := range conns {
		wantEnded(t, echo(conn, "after"))
	}
	if wire.Reached(site.V4, site.V6) {
		t.Error("a datagram got out")
	}
}

func TestAStreamSurvivesWhenAnotherRuleTakesOver(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("www.listed.test")
	guard := l.Attach(allow("www.listed.test"))
	streams := []*lab.Process{
		startStream(guard.Cgroup, "https://www.listed.test", "-4"),
		startStream(guard.Cgroup, "http://www.listed.test", "-4"),
	}
	for _, policy := range []string{allow("*.listed.test"), allow("other.test", "*.listed.test"), allow(site.V4)} {
		guard.Reload(policy).OK()
		for _, stream := range streams {
			wantFlowing(t, l, stream)
		}
	}
}

func TestAConnectionThatHasNotShownItsNameIsRevokedToo(t *testing.T) {
	c := newCDN(t)
	conn := connect(t, c.guard.Cgroup, "tcp", lab.At(c.V4, 443))
	c.guard.Reload("").OK()
	wantEnded(t, handshake(conn, "listed.test"))
	wantUnseen(t, c.Lab, "listed.test")
	_, err := c.guard.Dial("tcp", lab.At(c.V4, 443))
	wantErrno(t, err, syscall.EPERM)
}
