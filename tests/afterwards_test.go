package tests

import (
	"fmt"
	"io"
	"regexp"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// These check that what a user has taken back stays so.

func TestAConnectionWaitingInTheRelayIsRevokedToo(t *testing.T) {
	l := lab.New(t)
	l.World.Site("kept.test")
	gone := l.World.Site("gone.test")
	guard := l.Attach(allow("kept.test", "gone.test"))
	resolve(t, guard.Cgroup, gone.Name)
	conn := connect(t, guard.Cgroup, "tcp", lab.At(gone.V4, 80))
	guard.Reload(allow("kept.test")).OK()
	fmt.Fprint(conn, "GET / HTTP/1.1\r\nHost: kept.test\r\nConnection: close\r\n\r\n")
	_, _ = io.ReadAll(conn)
	wantUnseen(t, l, "kept.test")
	curl(l.Outside, "--header", "Host: kept.test", "http://gone.test/").OK()
}

func TestNamingAProxyEndsConnectionsThatGoRoundTheRelay(t *testing.T) {
	l := lab.New(t)
	l.World.EchoTCP(3128)
	l.World.DNS.Set("proxy.test", lab.Private4)
	guard := l.Attach(list("exempt", lab.Private4))
	conn := connect(t, guard.Cgroup, "tcp", lab.At(lab.Private4, 3128))
	must(t, echo(conn, "before"))
	guard.Reload(list("exempt", lab.Private4) + `proxy = "proxy.test:3128"`).OK()
	_, err := conn.Read(make([]byte, 1))
	wantEnded(t, err)
}

func TestANewDaemonKeepsTheFlagsLessThoseThatEditsDropped(t *testing.T) {
	l := lab.New(t)
	l.World.Site("kept.test", "forgotten.test", "unlisted.test")
	guard := l.Attach("", "--mode", "audit", "--allow", "forgotten.test", "--allow", "*.kept.test")
	guard.Control("lock").OK()
	guard.Control("forget", "forgotten.test").OK()
	check := func() {
		curl(guard.Cgroup, "https://kept.test/").OK()
		for _, name := range []string{"forgotten.test", "unlisted.test"} {
			curl(guard.Cgroup, "https://"+name+"/").Fails()
			wantUnseen(t, l, name)
		}
	}
	l.Egressd("upgrade").OK()
	check()

	hint := regexp.MustCompile("Restart the daemon with `sudo (.*?)`").FindStringSubmatch(guard.Daemon.Stop(syscall.SIGINT).Stderr)
	guard.Control("status").Exits(1).Says(hint[1])
	l.Outside.Start("sh", "-c", "exec "+hint[1]).Await("guarding")
	check()
	curl(l.Outside, "https://unlisted.test/").OK()
}

func TestResumeNeedsNoDaemon(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach("")
	guard.Control("pause", "1d").OK().Says("paused until")
	guard.Daemon.Stop(syscall.SIGKILL)
	wantReached(t, guard.Cgroup, "tcp", lab.At(unlisted.V4, echoPort))
	guard.Control("resume").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
}

func TestLockingTakesBackApprovals(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach(`mode = "watch"`)
	events := guard.Tail()
	wantErrno(t, visit(guard.Cgroup, "tcp", lab.At(unlisted.V4, echoPort)), syscall.EPERM)
	events.Await(lab.Event{Verdict: "ask"})
	guard.Control("ask", "--approve", unlisted.V4.String()).OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(unlisted.V4, echoPort))
	guard.Control("lock").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
}

func TestAStoppedDaemonHoldsUpNoCommand(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	guard.Daemon.Suspend()
	guard.Control("status").Exits(1).Says(fmt.Sprint("kill -CONT ", guard.Daemon.PID))
	guard.Control("detach").OK()
	guard.Daemon.Wait().OK()
}
