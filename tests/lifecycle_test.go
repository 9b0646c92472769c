package tests

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func pins(t *testing.T) []string {
	t.Helper()
	found, err := filepath.Glob("/sys/fs/bpf/egressd/*/*")
	must(t, err)
	return found
}

func TestTheGuardOutlivesItsDaemon(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			c := newCDN(t)
			unlisted := echoSites(c.Lab, "unlisted.test")[0]
			stream := startStream(c.guard.Cgroup, "https://listed.test")
			ended := c.guard.Daemon.Stop(signal)
			if signal != syscall.SIGKILL {
				ended.Says("egressd attach", "egressd detach")
			}
			c.guard.Control("status").Exits(1)
			wantRefused(t, c.Lab, c.guard.Cgroup, "tcp", unlisted.V4, echoPort)
			wantFlowing(t, c.Lab, stream)
			must(t, handshake(connect(t, c.guard.Cgroup, "tcp", lab.At(c.V4, 443)), "listed.test"))

			// With nobody to end it, a refused hello can only be dropped.
			wire := c.World.Capture()
			must(t, whole(connect(t, c.guard.Cgroup, "tcp", lab.At(c.V4, 443)), helloFor("tenant.test")))
			curl(c.guard.Cgroup, "-H", "Host: tenant.test", "http://"+c.V4.String()).Fails()
			c.guard.Run("dig", "+tries=1", "+time=1", "tenant.test").Fails()
			if wire.Carried("tenant") {
				t.Fatal("an unlisted name left the machine")
			}
			curl(c.Outside, "https://tenant.test").OK()
		})
	}
}

func TestANewDaemonAdoptsTheGuardWithNoGap(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "kept.test", "gone.test", "address.test", "unlisted.test")
	policy := allow("kept.test", sites[2].V4)
	guard := l.Attach(allow("kept.test", "gone.test", sites[2].V4))
	kept, gone := startStream(guard.Cgroup, "https://kept.test"), startStream(guard.Cgroup, "https://gone.test")
	before := pins(t)
	wire := l.World.Capture()

	stop := keepTrying(func() error {
		if err := visit(guard.Cgroup, "tcp", lab.At(sites[3].V4, echoPort)); !errors.Is(err, syscall.EPERM) {
			return fmt.Errorf("the unlisted address was not refused: %w", err)
		}
		return visit(guard.Cgroup, "udp", lab.At(sites[2].V4, echoPort))
	})
	for range 3 {
		guard.Daemon.Stop(syscall.SIGKILL)
		guard = l.Attach(policy)
	}
	must(t, stop())

	if wire.Reached(sites[3].V4) {
		t.Error("a packet reached the unlisted address")
	}
	gone.Wait().Fails()
	wantFlowing(t, l, kept)
	curl(guard.Cgroup, "https://kept.test", "http://kept.test").OK()
	wantNXDOMAIN(t, ask(t, guard.Cgroup, question("gone.test", dns.TypeA)))
	if after := pins(t); len(before) == 0 || len(after) != len(before) {
		t.Errorf("the pins were %v and are %v", before, after)
	}
	wantReached(t, l.Outside, "tcp", lab.At(sites[3].V4, echoPort))
}

// keepTrying calls attempt over and over, until it fails or is stopped.
func keepTrying(attempt func() error) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		for tick := time.Tick(time.Millisecond); err == nil; {
			select {
			case <-tick:
				err = attempt()
			case <-stopped:
				result <- nil
				return
			}
		}
		result <- err
	}()
	return func() error { close(stopped); return <-result }
}

func TestAWildcardsGrantSurvivesARestart(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("www.listed.test")
	guard := l.Attach(allow("*.listed.test"))
	stream := startStream(guard.Cgroup, "https://www.listed.test", "-4")
	guard.Daemon.Stop(syscall.SIGKILL)
	guard = l.Attach(allow("*.listed.test"))
	wantFlowing(t, l, stream)
	// A client that cached the address makes no new lookup.
	curl(guard.Cgroup, "--connect-to", "::"+site.V4.String()+":", "https://www.listed.test", "http://www.listed.test").OK()
}

func TestADeadDaemonsPortIsNoUseToAnyone(t *testing.T) {
	for _, taker := range []string{"agent.slice", "outside"} {
		t.Run(taker, func(t *testing.T) {
			c := newCDN(t)
			listening := c.Outside.Run("ss", "-Hltn4").OK().Stdout
			address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(listening)
			c.guard.Daemon.Stop(syscall.SIGKILL)
			squatter := c.Cgroup(taker).Start("python3", "-uc", `
import select, socket, sys
host, port = sys.argv[1].split(":")
tcp, udp = socket.socket(), socket.socket(type=socket.SOCK_DGRAM)
try:
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    tcp.bind((host, int(port))); tcp.listen(); udp.bind((host, int(port)))
except PermissionError:
    print("ready"); sys.exit()
print("ready"); select.select([tcp, udp], [], []); print("intercepted")`, address)
			squatter.Await("ready")
			c.guard.Run("dig", "+tries=1", "+time=1", "listed.test").Fails()
			curl(c.guard.Cgroup, "--max-time", "1", "-H", "Host: listed.test", "http://"+c.V4.String()).Fails()
			if output := squatter.Stop(syscall.SIGKILL).Stdout; output != "ready\n" {
				t.Fatalf("the squatter printed %q", output)
			}
			curl(c.Attach(allow("listed.test")).Cgroup, "http://listed.test").OK()
		})
	}
}

func TestDetach(t *testing.T) {
	for name, daemonLives := range map[string]bool{"with a daemon": true, "without one": false} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			_, unlisted := echoPair(l)
			guard := l.Attach("")
			wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
			if !daemonLives {
				guard.Daemon.Stop(syscall.SIGKILL)
			}
			guard.Control("detach").OK()
			if ended := guard.Daemon.Wait(); daemonLives {
				ended.OK()
			}
			curl(guard.Cgroup, "https://unlisted.test").OK()
			guard.Control("status").Exits(1)
			if left := pins(t); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestTheAgentCannotChangeItsGuard(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach("")
	for _, c := range []*lab.Cgroup{guard.Cgroup, guard.As(lab.Nobody), l.Outside.As(lab.Nobody)} {
		for _, command := range [][]string{{"detach"}, {"reload"}, {"allow", unlisted.V4.String()}, {"off"}, {"pause", "1m"}} {
			c.Run(append([]string{"egressd"}, append(command, "--cgroup", guard.Name)...)...).Exits(2)
		}
	}
	guard.Control("reload").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
}

func TestSeal(t *testing.T) {
	l := lab.New(t)
	listed, _ := echoPair(l)
	seal := func() { l.Egressd("attach", "--seal", "--cgroup", "agent.slice").OK() }
	seal() // It also makes the slice.
	agent := l.Cgroup("agent.slice")
	wantRefused(t, l, agent, "tcp", listed.V4, echoPort)
	agent.Run("dig", "+tries=1", "+time=1", "listed.test").Fails()
	wantUnasked(t, l, "listed")
	l.Egressd("status").Exits(1)

	guard := agent.Attach(allow(listed.V4))
	seal()
	wantReached(t, agent, "tcp", lab.At(listed.V4, echoPort))
	guard.Daemon.Stop(syscall.SIGKILL)
	seal()
	wantReached(t, agent, "tcp", lab.At(listed.V4, echoPort))
}

func TestACgroupThatIsMadeAgainIsGuardedAgain(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach(allow("listed.test"))
	guard.Daemon.Suspend()
	guard.Destroy()
	agent := l.Cgroup(guard.Name)
	// The pins are stale, and a seal must see that.
	l.Egressd("attach", "--seal", "--cgroup", guard.Name).OK()
	wantRefused(t, l, agent, "tcp", unlisted.V4, echoPort)

	guard.Daemon.Signal(syscall.SIGCONT)
	l.Eventually("the daemon to guard the new cgroup", func() bool { return guard.Control("status").Status == 0 })
	curl(agent, "https://listed.test").OK()
	wantRefused(t, l, agent, "tcp", unlisted.V4, echoPort)
}

func TestAttachTellsSystemdWhenItIsReady(t *testing.T) {
	l := lab.New(t)
	const path = lab.Dir + "/notify"
	notify, err := net.ListenPacket("unixgram", path)
	must(t, err)
	defer notify.Close()
	must(t, notify.SetDeadline(time.Now().Add(lab.Patience)))
	l.Outside.With("NOTIFY_SOCKET="+path).Start("egressd", "attach", "--cgroup", "agent.slice")
	for message := make([]byte, 512); !bytes.Contains(message, []byte("READY=1")); {
		_, _, err = notify.ReadFrom(message)
		must(t, err)
	}
	l.Egressd("status").OK()
}
