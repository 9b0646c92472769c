//go:build stress

package stress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

const guestBinary = "testdata/egressd"

var (
	guestListed   = netip.MustParseAddr("198.18.0.1")
	guestUnlisted = netip.MustParseAddr("198.18.0.2")
	guestHourly   = netip.MustParseAddr("198.18.0.3")
	guestBrief    = netip.MustParseAddr("198.18.0.4")
)

// guest is a guard in a virtual machine with no network device. That has too few programs for
// a lab, so a route to the loopback device stands for the world.
type guest struct {
	t      *testing.T
	daemon *exec.Cmd
	marked atomic.Int64
}

func newGuest(t *testing.T) *guest {
	g := &guest{t: t}
	g.run("sh", "-ec", fmt.Sprintf(`ip route add local 198.18.0.0/15 dev lo src 127.0.0.1 table local
		mkdir -p /etc/egressd %s/%s
		echo nameserver 127.0.0.53 >/etc/resolv.conf`, lab.CgroupRoot, guarded))
	must(t, os.WriteFile(policyFile, []byte(policy()), 0o644))
	queries, err := net.ListenPacket("udp", stubResolver)
	must(t, err)
	serveUpstream(queries, lab.Site{Name: "listed.test", V4: guestListed, V6: netip.MustParseAddr("2001:db8::1")})
	listener, err := net.Listen("tcp4", fmt.Sprint(":", echoPort))
	must(t, err)
	go echoAndCount(listener, &g.marked)
	g.attach()
	g.lookUp("listed.test")
	return g
}

func (g *guest) run(args ...string) {
	g.t.Helper()
	if output, err := exec.Command(args[0], args[1:]...).CombinedOutput(); err != nil {
		g.t.Fatalf("%q: %v\n%s", args, err, output)
	}
}

func (g *guest) egressd(args ...string) {
	g.t.Helper()
	g.run(append([]string{guestBinary}, args...)...)
}

func (g *guest) attach() {
	g.t.Helper()
	g.daemon = exec.Command(guestBinary, "attach", "--cgroup", guarded)
	messages, err := g.daemon.StderrPipe()
	must(g.t, err)
	must(g.t, g.daemon.Start())
	for lines := bufio.NewScanner(messages); lines.Scan(); g.t.Log(lines.Text()) {
		if strings.Contains(lines.Text(), "guarding") {
			return
		}
	}
	g.t.Fatal("the daemon did not start")
}

func (g *guest) kill() {
	must(g.t, g.daemon.Process.Kill())
	_ = g.daemon.Wait() // It was killed.
}

func (g *guest) jump(by time.Duration) {
	g.t.Helper()
	if !inGuest() {
		g.t.Fatal("this machine's clock is not the test's to set")
	}
	must(g.t, syscall.Settimeofday(new(syscall.NsecToTimeval(time.Now().Add(by).UnixNano()))))
	g.t.Log("the date is now", time.Now().Format(time.DateOnly))
}

// inside calls f with this process in the guarded cgroup, to which the sockets that it opens then belong.
func (g *guest) inside(f func()) {
	g.t.Helper()
	move := func(cgroup string) {
		must(g.t, os.WriteFile(filepath.Join(lab.CgroupRoot, cgroup, "cgroup.procs"), []byte("0"), 0))
	}
	move(guarded)
	defer move("")
	f()
}

func (g *guest) lookUp(name string) {
	g.t.Helper()
	g.inside(func() {
		_, err := net.DefaultResolver.LookupNetIP(context.Background(), "ip4", name+".")
		must(g.t, err)
	})
}

// dial connects from inside with no lookup, and sends a hello.
func (g *guest) dial(addr netip.Addr, name string, protocols ...string) (conn net.Conn, err error) {
	g.inside(func() { conn, err = net.DialTimeout("tcp", lab.At(addr, echoPort), lab.Patience) })
	if err != nil {
		return nil, err
	}
	g.t.Cleanup(func() { conn.Close() })
	return conn, echo(conn, hello(name, protocols...), lab.Patience)
}

func (g *guest) reach(addr netip.Addr, name string) error {
	_, err := g.dial(addr, name)
	return err
}

func (g *guest) wantRefused(addr netip.Addr) {
	g.t.Helper()
	if _, err := g.dial(addr, "unlisted.test", marker); !errors.Is(err, syscall.EPERM) {
		g.t.Fatalf("a connection to %v got %v, want it refused", addr, err)
	}
}
