// Package release takes over what the first release left: its running daemon, its pinned guard
// and its history. It builds that release from the repository's history.
package release

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

const echoPort = 7

func TestMain(m *testing.M) { lab.MainWithRelease(m, "4836e26") }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// machine has the release installed, guarding agent.slice.
type machine struct {
	*lab.Lab
	t                *testing.T
	guard            *lab.Guard
	installed        string
	listed, unlisted lab.Site
}

func newMachine(t *testing.T) *machine {
	l := lab.New(t)
	m := &machine{Lab: l, t: t, installed: lab.Dir + "/egressd", listed: l.World.Site("listed.test", "tenant.test"), unlisted: l.World.Site("unlisted.test")}
	l.World.Site("www.wild.test")
	l.World.Site("brief.test")
	l.World.EchoTCP(echoPort)
	m.install(lab.ReleaseBinary())
	m.guard = &lab.Guard{Cgroup: l.Cgroup("agent.slice"), File: l.Write("policy.toml", `allow = ["listed.test", "listed.test:7", "*.wild.test"]`)}
	m.guard.Daemon = l.Outside.Start(m.installed, "attach", "--cgroup", "agent.slice", "--policy", m.guard.File)
	m.guard.Daemon.Await("guarding")
	l.Outside.Run(m.installed, "allow", "brief.test", "--for", "1h").OK()
	m.fetch("https://before.test").Fails()
	m.fetch("https://www.wild.test").OK()
	l.Outside.Run(m.installed, "tail", "--no-follow").OK().Says("before.test")
	return m
}

func (m *machine) install(binary string) {
	m.Outside.Run("cp", "--remove-destination", binary, m.installed).OK()
}

func (m *machine) fetch(args ...string) lab.Result {
	return m.guard.Run(append([]string{"curl", "--silent", "--show-error", "--fail"}, args...)...)
}

// keep repeats step until the returned function is called, and fails the test at its first error.
func (m *machine) keep(what string, step func() error) (stop func()) {
	var stopping atomic.Bool
	result := make(chan error, 1)
	go func() {
		err := step()
		for ; err == nil && !stopping.Load(); err = step() {
			time.Sleep(time.Millisecond)
		}
		result <- err
	}()
	return func() {
		m.t.Helper()
		stopping.Store(true)
		if err := <-result; err != nil {
			m.t.Errorf("%s: %v\n%v", what, err, m.guard.Daemon)
		}
	}
}

func echo(conn net.Conn) error {
	if _, err := io.WriteString(conn, "ping"); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, make([]byte, 4))
	return err
}

// underTraffic calls takeOver while allowed work goes on, and attempts to get out.
func (m *machine) underTraffic(takeOver func()) {
	m.fetch("https://listed.test").OK()
	capture := m.World.Capture()
	stream, err := m.guard.Dial("tcp", lab.At(m.listed.V4, echoPort))
	must(m.t, err)
	defer stream.Close()
	stops := []func(){
		m.keep("the open connection", func() error { return echo(stream) }),
		m.keep("new connections", func() error {
			conn, err := m.guard.Dial("tcp", lab.At(m.listed.V4, echoPort))
			if err != nil {
				return err
			}
			defer conn.Close()
			return echo(conn)
		}),
		m.keep("the unlisted address", func() error {
			if conn, err := m.guard.Dial("tcp", lab.At(m.unlisted.V4, echoPort)); err == nil {
				conn.Close()
				return errors.New("it was reached")
			}
			return nil
		}),
	}
	takeOver()
	for _, stop := range stops {
		stop()
	}
	if capture.Reached(m.unlisted.V4) {
		m.t.Error("a packet reached the unlisted address")
	}
	m.Outside.Run("curl", "--silent", "--fail", "https://unlisted.test").OK()
}

func (m *machine) wantAllCarriedOver() {
	m.t.Helper()
	schemas, _ := filepath.Glob("/sys/fs/bpf/egressd/*/maps_v*")
	if len(schemas) != 1 || strings.HasSuffix(schemas[0], "maps_v1") {
		m.t.Errorf("the guard's maps are in %v", schemas)
	}
	m.guard.Control("status").OK().Says("brief.test")
	m.fetch("https://brief.test", "https://listed.test", "http://listed.test", "https://www.wild.test").OK()
	m.fetch("--connect-to", "::"+m.listed.V4.String()+":", "https://tenant.test").Fails()
	m.guard.Control("tail", "--no-follow").OK().Says("before.test", "tenant.test")
	if m.World.Saw("tenant.test") {
		m.t.Error("a tenant of the listed address was reached")
	}
	m.guard.Control("deny", "listed.test").OK()
	m.fetch("https://listed.test").Fails()
}

func TestUpgradeFromTheReleaseUnderTraffic(t *testing.T) {
	m := newMachine(t)
	m.install(lab.Binary())
	m.underTraffic(func() {
		// The release drops the query that it has in hand when it ends, which a resolver asks again.
		lookups := m.guard.With("RES_OPTIONS=timeout:2 attempts:5").Start("sh", "-ec",
			`echo started; while [ ! -e "$0" ]; do getent ahostsv4 listed.test >/dev/null; done`, lab.Dir+"/done")
		lookups.Await("started")
		m.Egressd("upgrade").OK().Says("new daemon")
		m.Write(lab.Dir+"/done", "")
		lookups.Wait().OK()
	})
	m.wantAllCarriedOver()
	m.Egressd("upgrade").OK()
	m.guard.Control("detach").OK()
	m.guard.Daemon.Wait().OK()
}

func TestTheReleasesStreamsAreHeldToTheNewDaemonsPolicy(t *testing.T) {
	m := newMachine(t)
	transport := &http.Transport{DialContext: m.guard.Dialer().DialContext}
	defer transport.CloseIdleConnections()
	response, err := (&http.Client{Transport: transport}).Get("http://listed.test/stream")
	must(t, err)
	defer response.Body.Close()
	m.install(lab.Binary())
	m.Egressd("upgrade").OK()
	_, err = io.CopyN(io.Discard, response.Body, 2000)
	must(t, err)
	m.guard.Control("deny", "listed.test").OK()
	if _, err := io.Copy(io.Discard, response.Body); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the stream ended with %v, want a reset", err)
	}
}

func TestAdoptingTheReleasesGuardAfterItsDaemonWasKilled(t *testing.T) {
	m := newMachine(t)
	m.underTraffic(func() {
		m.guard.Daemon.Stop(syscall.SIGKILL)
		m.guard.Control("status").Exits(1).Says("enforcing")
		m.Egressd("deny", "listed.test", "--policy", m.guard.File).Exits(2).Says("no record")
		m.guard.Daemon = m.Outside.Start("egressd", "attach", "--cgroup", "agent.slice", "--policy", m.guard.File)
		m.guard.Daemon.Await("adopting")
	})
	m.wantAllCarriedOver()
}

func TestTheReleaseServesOnIfTheUpgradeCannotSucceed(t *testing.T) {
	m := newMachine(t)
	m.install("/bin/true")
	m.Egressd("upgrade").Exits(2).Says("stays as it is")
	m.fetch("https://listed.test").OK()

	m.install(lab.Binary())
	m.Write("policy.toml", "allow = [")
	m.Egressd("upgrade").Exits(2).Says("policy.toml:1", "stays as it is")
	m.fetch("https://listed.test", "http://listed.test").OK()
	m.fetch("https://unlisted.test").Fails()
}
