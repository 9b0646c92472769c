package tests

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

// echoPort is where the tests put their TCP and UDP echo servers.
const echoPort = 7

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// list spells a line of a policy file: list("allow", "a.test", addr).
func list(key string, rules ...any) string {
	quoted := make([]string, len(rules))
	for i, rule := range rules {
		quoted[i] = fmt.Sprintf("%q", fmt.Sprint(rule))
	}
	return fmt.Sprintf("%s = [%s]\n", key, strings.Join(quoted, ", "))
}

func allow(rules ...any) string { return list("allow", rules...) }

// clientSource returns the absolute path of a file in testdata/clients.
func clientSource(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("testdata", "clients", name))
	must(t, err)
	return path
}

func curl(c *lab.Cgroup, args ...string) lab.Result {
	return c.Run(append([]string{"curl", "--silent", "--show-error", "--fail"}, args...)...)
}

func connect(t *testing.T, c *lab.Cgroup, network, address string) net.Conn {
	t.Helper()
	conn, err := c.Dial(network, address)
	must(t, err)
	return conn
}

// onSocket calls f with the descriptor of a TCP or UDP connection.
func onSocket(conn net.Conn, f func(fd int) error) error {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = f(int(fd)) })
	return errors.Join(controlErr, err)
}

// echo makes one round trip to an echo server.
func echo(conn net.Conn, message string) error {
	if _, err := io.WriteString(conn, message); err != nil {
		return err
	}
	reply := make([]byte, len(message))
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	if string(reply) != message {
		return fmt.Errorf("sent %q and got %q back", message, reply)
	}
	return nil
}

// visit connects to an echo server and makes one round trip.
func visit(c *lab.Cgroup, network, address string) error {
	conn, err := c.Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return echo(conn, "ping")
}

func wantReached(t *testing.T, c *lab.Cgroup, network, address string) {
	t.Helper()
	if err := visit(c, network, address); err != nil {
		t.Fatalf("%s %s from %s: %v", network, address, c.Name, err)
	}
}

func wantErrno(t *testing.T, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

// wantEnded requires an error other than the test's own deadline: a refusal must not hang.
func wantEnded(t *testing.T, err error) {
	t.Helper()
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v, want the connection ended", err)
	}
}

// wantRefused requires that an echo server in the world gets no packet from the
// agent, which is told so at once, and that it answers from outside the guard.
func wantRefused(t *testing.T, l *lab.Lab, agent *lab.Cgroup, network string, addr netip.Addr, port int) {
	t.Helper()
	wire := l.World.Capture()
	wantErrno(t, visit(agent, network, lab.At(addr, port)), syscall.EPERM)
	if wire.ReachedPort(addr, port) {
		t.Fatalf("a packet reached %s %s", network, lab.At(addr, port))
	}
	wantReached(t, l.Outside, network, lab.At(addr, port))
	if !wire.ReachedPort(addr, port) {
		t.Fatal("the capture missed the control")
	}
}

// wantUnseen requires that no hello or request has named the host.
func wantUnseen(t *testing.T, l *lab.Lab, name string) {
	t.Helper()
	if l.World.Saw(name) {
		t.Fatalf("%s reached a server: %v", name, l.World.Hits())
	}
}

// wantUnasked requires that no query with this text in its name has left the machine.
func wantUnasked(t *testing.T, l *lab.Lab, text string) {
	t.Helper()
	if l.World.DNS.Asked(text) {
		t.Fatalf("%s reached the name server", text)
	}
}

func handshake(conn net.Conn, name string) error {
	return tls.Client(conn, lab.TLSConfig(name)).Handshake()
}

func question(name string, kind uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), kind)
}

func exchange(t *testing.T, conn net.Conn, query *dns.Msg) *dns.Msg {
	t.Helper()
	client := dns.Client{Timeout: lab.Patience}
	reply, _, err := client.ExchangeWithConn(query, &dns.Conn{Conn: conn})
	must(t, err)
	return reply
}

// ask sends a query over UDP to the host's name server.
func ask(t *testing.T, c *lab.Cgroup, query *dns.Msg) *dns.Msg {
	t.Helper()
	conn := connect(t, c, "udp", lab.At(lab.Resolver, 53))
	defer conn.Close()
	return exchange(t, conn, query)
}

func addresses(reply *dns.Msg) (addrs []netip.Addr) {
	for _, record := range reply.Answer {
		if addr, err := netip.ParseAddr(dns.Field(record, 1)); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// resolve returns the first IPv4 address that a name must have.
func resolve(t *testing.T, c *lab.Cgroup, name string) netip.Addr {
	t.Helper()
	reply := ask(t, c, question(name, dns.TypeA))
	if len(addresses(reply)) == 0 {
		t.Fatalf("%s has no address in %s:\n%v", name, c.Name, reply)
	}
	return addresses(reply)[0]
}

func wantNXDOMAIN(t *testing.T, reply *dns.Msg) {
	t.Helper()
	if reply.Rcode != dns.RcodeNameError || len(reply.Answer) > 0 {
		t.Fatalf("want NXDOMAIN, got\n%v", reply)
	}
}
