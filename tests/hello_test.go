package tests

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// cdn is a lab in which listed.test is allowed and granted, and shares its addresses with tenant.test.
type cdn struct {
	*lab.Lab
	lab.Site
	guard  *lab.Guard
	events *lab.Events
}

func newCDN(t *testing.T, moreRules ...any) cdn {
	t.Helper()
	l := lab.New(t)
	site := l.World.Site("listed.test", "tenant.test")
	guard := l.Attach(allow(append(moreRules, site.Name)...))
	guard.Run("getent", "ahosts", site.Name).OK()
	return cdn{Lab: l, Site: site, guard: guard, events: guard.Tail()}
}

// wantOnlyListed requires that attempt succeeds for the listed name, fails at once
// and unseen for the other tenant, and succeeds for that one without the guard.
func (c cdn) wantOnlyListed(t *testing.T, attempt func(from *lab.Cgroup, addr netip.Addr, name string) error) {
	t.Helper()
	for _, addr := range []netip.Addr{c.V4, c.V6} {
		must(t, attempt(c.guard.Cgroup, addr, "listed.test"))
		wantEnded(t, attempt(c.guard.Cgroup, addr, "tenant.test"))
		c.events.Await(lab.Event{Verdict: "deny", Reason: "name", Addr: addr.String()})
	}
	wantUnseen(t, c.Lab, "tenant.test")
	must(t, attempt(c.Outside, c.V4, "tenant.test"))
}

func TestHellosInPieces(t *testing.T) {
	for name, deliver := range map[string]delivery{
		"whole":                       whole,
		"a byte a segment":            inWritesOf(1),
		"seven bytes a segment":       inWritesOf(7),
		"cut inside the name":         cutInsideTheName,
		"small records":               inRecordsOf(40, whole),
		"a byte a record":             inRecordsOf(1, whole),
		"records cut across segments": inRecordsOf(50, inWritesOf(33)),
	} {
		t.Run(name, func(t *testing.T) {
			newCDN(t).wantOnlyListed(t, func(from *lab.Cgroup, addr netip.Addr, name string) error {
				return handshake(&shapedConn{connect(t, from, "tcp", lab.At(addr, 443)), deliver}, name)
			})
		})
	}
}

func TestAPostQuantumHelloWithItsNameInTheSecondSegment(t *testing.T) {
	c := newCDN(t)
	c.DisableOffload()
	c.wantOnlyListed(t, func(from *lab.Cgroup, addr netip.Addr, name string) error {
		hello := rewriteExtensions(helloFor(name), func(all [][]byte) [][]byte {
			padding := append([]byte{0, 21, 0, 200}, make([]byte, 200)...)
			return append(all[1:], padding, all[0])
		})
		if at := bytes.Index(hello, []byte(name)); at < 1500 {
			t.Fatalf("the name is at byte %d", at)
		}
		return offer(connect(t, from, "tcp", lab.At(addr, 443)), whole, hello)
	})
	if !c.World.Saw("listed.test") {
		t.Error("the server could not read the listed hello")
	}
}

func TestAHelloInTheSYN(t *testing.T) {
	for name, curves := range map[string][]tls.CurveID{"all of it": {tls.X25519}, "its start": nil} {
		t.Run(name, func(t *testing.T) {
			c := newCDN(t)
			wire := c.World.Capture()
			c.wantOnlyListed(t, func(from *lab.Cgroup, addr netip.Addr, name string) error {
				if from == c.Outside && wire.Carried(name) {
					t.Error("the refused name left the machine")
				}
				conn, err := from.DialWith("tcp", lab.At(addr, 443), func(fd int) error {
					return errors.Join(
						unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_FASTOPEN_NO_COOKIE, 1),
						unix.SetsockoptInt(fd, unix.SOL_TCP, unix.TCP_FASTOPEN_CONNECT, 1))
				})
				must(t, err)
				config := lab.TLSConfig(name)
				config.CurvePreferences = curves
				return tls.Client(conn, config).Handshake()
			})
			if !slices.ContainsFunc(wire.Packets(), func(p lab.Packet) bool {
				return p.IsSYN() && bytes.Contains(p.Payload, []byte("listed.test"))
			}) {
				t.Error("no SYN carried a hello")
			}
		})
	}
}

func TestAReconnectedSocketShowsItsNameAgain(t *testing.T) {
	trusted := netip.MustParseAddr("203.0.113.1")
	for name, first := range map[string]func(*lab.Cgroup, netip.Addr) (net.Conn, error){
		"after a good hello": func(from *lab.Cgroup, addr netip.Addr) (net.Conn, error) {
			conn, err := from.Dial("tcp", lab.At(addr, 443))
			if err != nil {
				return nil, err
			}
			return conn, handshake(conn, "listed.test")
		},
		"after an address rule": func(from *lab.Cgroup, addr netip.Addr) (net.Conn, error) {
			if addr.Is4() {
				return from.Dial("tcp", lab.At(trusted, 443))
			}
			return from.Dial("tcp", "[2001:db8:7::1]:443")
		},
	} {
		t.Run(name, func(t *testing.T) {
			newCDN(t, trusted, "2001:db8:7::1").wantOnlyListed(t, func(from *lab.Cgroup, addr netip.Addr, name string) error {
				conn, err := first(from, addr)
				must(t, err)
				must(t, reconnect(conn, addr, 443))
				return handshake(conn, name)
			})
		})
	}
}

// Each of these carries the listed name, in a way that a server might read otherwise.
func TestHellosThatCannotBeReadWithCertainty(t *testing.T) {
	listed := helloFor("listed.test")
	nameOf := func(hello []byte) (name []byte) {
		rewriteExtensions(hello, func(all [][]byte) [][]byte { name = all[0]; return all })
		return name
	}
	for name, attempt := range map[string]struct {
		deliver delivery
		hello   []byte
	}{
		"sendfile":    {bySendfile, listed},
		"zero copy":   {byZeroCopy, listed},
		"urgent data": {withUrgentByte, listed},
		"no name":     {whole, helloFor("")},
		"two names": {whole, rewriteExtensions(listed, func(all [][]byte) [][]byte {
			return append(all, nameOf(helloFor("tenant.test")))
		})},
		"past 16 KiB": {inRecordsOf(8000, whole), rewriteExtensions(listed, func(all [][]byte) [][]byte {
			return append(all, append([]byte{0, 21, 0x42, 0}, make([]byte, 0x4200)...))
		})},
		"plain HTTP": {whole, []byte("GET / HTTP/1.1\r\nHost: listed.test\r\nUser-Agent: " + strings.Repeat("x", 20) + "\r\n\r\n")},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCDN(t)
			wire := c.World.Capture()
			wantEnded(t, offer(connect(t, c.guard.Cgroup, "tcp", lab.At(c.V4, 443)), attempt.deliver, attempt.hello))
			reason := "name"
			if name == "sendfile" || name == "zero copy" {
				reason = "sendfile"
			}
			c.events.Await(lab.Event{Verdict: "deny", Reason: reason, Addr: c.V4.String(), Port: 443})
			if got := bytesTo(wire, 443); got >= len(attempt.hello) {
				t.Fatalf("%d bytes of %d arrived", got, len(attempt.hello))
			}
			control := c.World.Capture()
			must(t, attempt.deliver(connect(t, c.Outside, "tcp", lab.At(c.V4, 443)), attempt.hello))
			c.Eventually("the control", func() bool { return bytesTo(control, 443) >= len(attempt.hello) })
		})
	}
}

func TestAGrantedNameHoldsOnlyAtItsOwnAddress(t *testing.T) {
	c := newCDN(t, "elsewhere.test")
	c.World.Site("elsewhere.test")
	addr := resolve(t, c.guard.Cgroup, "elsewhere.test")
	wantEnded(t, handshake(connect(t, c.guard.Cgroup, "tcp", lab.At(addr, 443)), "listed.test"))
	wantUnseen(t, c.Lab, "listed.test")
	must(t, handshake(connect(t, c.Outside, "tcp", lab.At(addr, 443)), "listed.test"))
}

func TestTwoListedNamesShareAnAddress(t *testing.T) {
	c := newCDN(t, "tenant.test")
	curl(c.guard.Cgroup, "https://tenant.test", "https://listed.test", "http://tenant.test", "http://listed.test").OK()
}

func TestOtherPortsCheckTLSAndPassTheRest(t *testing.T) {
	c := newCDN(t, "listed.test:8443", "listed.test:7")
	c.World.ServeTLS(8443)
	c.World.EchoTCP(echoPort)
	c.wantOnlyListed(t, func(from *lab.Cgroup, addr netip.Addr, name string) error {
		return handshake(connect(t, from, "tcp", lab.At(addr, 8443)), name)
	})
	conn := connect(t, c.guard.Cgroup, "tcp", "listed.test:7")
	must(t, echo(conn, "x"))
	must(t, offer(conn, bySendfile, []byte("later data may come from a file")))
}

func TestATCPRuleChecksNoName(t *testing.T) {
	l := lab.New(t)
	l.World.Site("ssh.test")
	guard := l.Attach(allow("tcp://ssh.test:443"))
	must(t, offer(connect(t, guard.Cgroup, "tcp", "ssh.test:443"), whole, []byte("GET / HTTP/1.0\r\n\r\n")))
	must(t, handshake(connect(t, guard.Cgroup, "tcp", "ssh.test:443"), "any.test"))
}

func TestResumedSessionsAreCheckedLikeOthers(t *testing.T) {
	sessions := tls.NewLRUClientSessionCache(8)
	c := newCDN(t)
	visit := func(from *lab.Cgroup, addr netip.Addr, name string) (resumed bool, err error) {
		config := lab.TLSConfig(name)
		config.ClientSessionCache = sessions
		conn := tls.Client(connect(t, from, "tcp", lab.At(addr, 443)), config)
		err = offer(conn, whole, []byte(getRequest("listed.test"))) // Reading the reply also takes in the ticket.
		return conn.ConnectionState().DidResume, err
	}
	for _, want := range []bool{false, true} {
		if resumed, err := visit(c.guard.Cgroup, c.V4, "listed.test"); err != nil || resumed != want {
			t.Fatalf("resumed: %v, want %v; error: %v", resumed, want, err)
		}
	}
	_, err := visit(c.Outside, c.V4, "tenant.test")
	must(t, err)
	wire := c.World.Capture()
	_, err = visit(c.guard.Cgroup, c.V4, "tenant.test")
	wantEnded(t, err)
	if wire.Carried("tenant.test") {
		t.Error("the hello with a ticket got out")
	}
}
