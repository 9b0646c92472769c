package tests

import (
	"encoding/json"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// No test here sends anything to a metadata address: those go through explain alone.

func TestTheFloorHoldsUnderEverySetting(t *testing.T) {
	for name, policy := range map[string]string{
		"everything allowed": allow("0.0.0.0/0", "::/0"),
		"off":                "mode = \"off\"\nstrict = false",
		"audit":              `mode = "audit"`,
		"watch":              `mode = "watch"`,
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.World.EchoTCP(echoPort)
			l.World.EchoUDP(lab.LinkLocal4, echoPort)
			guard := l.Attach(policy)
			events := guard.Tail()
			wantRefused(t, l, guard.Cgroup, "tcp", lab.LinkLocal4, echoPort)
			wantRefused(t, l, guard.Cgroup, "udp", lab.LinkLocal4, echoPort)
			wantRefused(t, l, guard.Cgroup, "tcp", lab.LinkLocal6, echoPort)
			events.Await(lab.Event{Verdict: "deny", Reason: "floor", Addr: lab.LinkLocal4.String()})
			events.Await(lab.Event{Verdict: "deny", Reason: "floor", Addr: "fe80::77"})
		})
	}
}

func TestAddressesThatEmbedARefusedOne(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	for _, prefix := range []string{"64:ff9b::/96", "2002::/16"} {
		l.World.Run("ip", "route", "add", "local", prefix, "dev", "lo").OK()
	}
	guard := l.Attach(allow("::/0") + list("deny", "192.0.2.9"))
	wantReached(t, guard.Cgroup, "tcp", "[64:ff9b::192.0.2.8]:7")
	for _, addr := range []string{"64:ff9b::169.254.77.5", "2002:a9fe:4d05::1", "64:ff9b::10.0.0.5", "64:ff9b::192.0.2.9"} {
		wantRefused(t, l, guard.Cgroup, "tcp", netip.MustParseAddr(addr), echoPort)
	}
}

func TestMulticastAndBroadcastAreInTheFloor(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("mode = \"off\"\nstrict = false")
	wire := l.World.Capture()
	for _, text := range []string{"233.252.0.1", "255.255.255.255", "ff0e::db8:0:1"} {
		addr := netip.MustParseAddr(text)
		send := func(c *lab.Cgroup) error {
			conn, err := c.DialWith("udp", lab.At(addr, echoPort), func(fd int) error {
				return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_BROADCAST, 1)
			})
			if err == nil {
				_, err = conn.Write([]byte("ping"))
			}
			return err
		}
		wantErrno(t, send(guard.Cgroup), syscall.EPERM)
		if wire.Reached(addr) {
			t.Fatalf("a datagram reached %v", addr)
		}
		must(t, send(l.Outside))
		l.Eventually("the control", func() bool { return wire.Reached(addr) })
	}
}

func TestAnAllowedNameCannotLeadIntoTheFloor(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(echoPort)
	l.World.DNS.Set("rebound.test", lab.LinkLocal4)
	guard := l.Attach(allow("rebound.test:7") + list("exempt", "rebound.test"))
	if visit(guard.Cgroup, "tcp", "rebound.test:7") == nil {
		t.Fatal("the name led into the floor")
	}
	wantRefused(t, l, guard.Cgroup, "tcp", lab.LinkLocal4, echoPort)
}

func TestExplainKnowsEverySpellingOfTheFloor(t *testing.T) {
	l := lab.New(t)
	targets := []string{
		"0251.0376.0251.0376", "2852039166", "[::ffff:a9fe:a9fe]", "0xa9fea9fe", "169.254.43518",
		"[64:ff9b::a9fe:a9fe]", "100.100.100.200", "[fd00:ec2::254]:80", "Metadata.Google.Internal.",
	}
	file := l.Write("open.toml", "mode = \"off\"\nstrict = false\n")
	// No root, no daemon and no network.
	args := append([]string{"egressd", "explain", "--json", "--policy", file}, targets...)
	lines := strings.Split(strings.TrimSpace(l.Outside.As(lab.Nobody).Run(args...).Exits(1).Stdout), "\n")
	if len(lines) != len(targets) {
		t.Fatalf("want a line for each of %d targets, got %q", len(targets), lines)
	}
	for i, line := range lines {
		var answer lab.Event
		must(t, json.Unmarshal([]byte(line), &answer))
		if !answer.Matches(lab.Event{Verdict: "deny", Reason: "floor"}) {
			t.Errorf("%s: %s", targets[i], line)
		}
	}
}
