package tests

import (
	"syscall"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func TestAuditRecordsWhatLockWouldRefuse(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "unlisted.test", "denied.test")
	cdn := l.World.Site("listed.test")
	guard := l.Attach("mode = \"audit\"\n" + allow("listed.test") + list("deny", "denied.test", sites[1].V4))
	events := guard.Tail()
	guard.Control("status").Says("audit")

	curl(guard.Cgroup, "https://unlisted.test").OK()
	events.Await(lab.Event{Verdict: "audit", Reason: "unlisted", Host: "unlisted.test"})
	wantReached(t, guard.Cgroup, "tcp", lab.At(lab.Private4, echoPort))
	events.Await(lab.Event{Verdict: "audit", Reason: "private", Addr: lab.Private4.String()})
	resolve(t, guard.Cgroup, cdn.Name)
	must(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(cdn.V4, 443)), "tenant.test"))
	events.Await(lab.Event{Verdict: "audit", Reason: "name", Host: "tenant.test"})
	curl(guard.Cgroup, "-H", "Host: tenant.test", "http://listed.test").OK()
	events.Await(lab.Event{Verdict: "audit", Proto: "http", Host: "tenant.test"})
	events.None(lab.Event{Verdict: "deny"})

	wantNXDOMAIN(t, ask(t, guard.Cgroup, question("denied.test", dns.TypeA)))
	wantRefused(t, l, guard.Cgroup, "tcp", sites[1].V4, echoPort)
}

func TestOffWithStrictOpensOnlyThePublicInternet(t *testing.T) {
	l := lab.New(t)
	_, site := echoPair(l)
	guard := l.Attach(`mode = "off"`)
	curl(guard.Cgroup, "https://unlisted.test", "http://unlisted.test").OK()
	wantReached(t, guard.Cgroup, "udp", lab.At(site.V6, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", lab.Private4, echoPort)

	guard.Control("strict", "off").OK()
	private := connect(t, guard.Cgroup, "tcp", lab.At(lab.Private4, echoPort))
	must(t, echo(private, "open"))
	guard.Control("strict", "on").OK()
	wantEnded(t, echo(private, "shut"))
}

func TestLockingEndsWhatOnlyTheModeAllowed(t *testing.T) {
	for _, mode := range []string{"audit", "off"} {
		t.Run(mode, func(t *testing.T) {
			l := lab.New(t)
			_, unlisted := echoPair(l)
			guard := l.Attach(allow("listed.test"))
			kept := startStream(guard.Cgroup, "https://listed.test")
			guard.Control(mode).OK()
			gone := []*lab.Process{startStream(guard.Cgroup, "https://unlisted.test"), startStream(guard.Cgroup, "http://unlisted.test")}
			guard.Control("lock").OK()
			for _, stream := range gone {
				stream.Wait().Fails()
			}
			wantFlowing(t, l, kept)
			wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
		})
	}
}

func TestPauseAndResume(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	guard := l.Attach(allow("listed.test") + list("deny", unlisted.V4))
	kept := startStream(guard.Cgroup, "https://listed.test")

	guard.Control("pause", "10m").OK()
	guard.Control("status").Says("paused")
	gone := startStream(guard.Cgroup, "https://unlisted.test", "-4")
	wantReached(t, guard.Cgroup, "tcp", lab.At(lab.Private4, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", lab.LinkLocal4, echoPort)

	guard.Control("resume").OK()
	gone.Wait().Fails()
	wantFlowing(t, l, kept)
	wantNXDOMAIN(t, ask(t, guard.Cgroup, question("unlisted.test", dns.TypeA)))
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V6, echoPort)
}

func TestTheKernelEndsWhatIsTemporaryWithNoDaemon(t *testing.T) {
	for _, command := range [][]string{{"pause", "3s"}, {"allow", "203.0.113.1", "--for", "3s"}} {
		t.Run(command[0], func(t *testing.T) {
			l := lab.New(t)
			l.World.EchoTCP(echoPort)
			guard := l.Attach("")
			wantErrno(t, visit(guard.Cgroup, "tcp", "203.0.113.1:7"), syscall.EPERM)
			guard.Control(command[0], command[1:]...).OK()
			conn := connect(t, guard.Cgroup, "tcp", "203.0.113.1:7")
			must(t, echo(conn, "open"))
			guard.Daemon.Stop(syscall.SIGKILL)

			l.Eventually("the end", func() bool {
				fresh, err := guard.Dialer().Dial("udp", "203.0.113.1:7")
				must(t, err)
				defer fresh.Close()
				return whole(fresh, []byte("x")) != nil
			})
			wire := l.World.Capture()
			_ = whole(conn, []byte(contraband)) // It is queued, whether or not it may leave.
			wantErrno(t, visit(guard.Cgroup, "tcp", "203.0.113.1:7"), syscall.EPERM)
			wantReached(t, l.Outside, "tcp", "203.0.113.1:7")
			if wire.Carried(contraband) {
				t.Error("an open connection outlasted its deadline")
			}
		})
	}
}
