package tests

import (
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestReloadAppliesTheFileAndSaysWhatChanged(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "old.test", "new.test")
	guard := l.Attach(allow("old.test:7"))
	wantReached(t, guard.Cgroup, "tcp", "old.test:7")
	if visit(guard.Cgroup, "tcp", "new.test:7") == nil {
		t.Fatal("the new name worked too soon")
	}
	guard.Reload(allow("new.test:7")).OK().Says("old.test:7", "new.test:7")
	wantReached(t, guard.Cgroup, "tcp", "new.test:7")
	wantRefused(t, l, guard.Cgroup, "tcp", sites[0].V4, echoPort)
}

func TestTheFileIsReadOnlyWhenAsked(t *testing.T) {
	l := lab.New(t)
	site, _ := echoPair(l)
	guard := l.Attach("")
	l.Write(guard.File, allow(site.V4))
	guard.Control("status").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
	guard.Daemon.Signal(syscall.SIGHUP)
	l.Eventually("SIGHUP to apply the file", func() bool { return visit(guard.Cgroup, "tcp", lab.At(site.V4, echoPort)) == nil })
}

func TestABadFileLeavesTheOldPolicyInForce(t *testing.T) {
	l := lab.New(t)
	listed, unlisted := echoPair(l)
	guard := l.Attach(allow(listed.V4))
	guard.Reload(allow(unlisted.V4) + "mode = \"open\"").Exits(2).Says(guard.File + ":2:")

	l.Write(guard.File, allow(unlisted.V4))
	l.Outside.Run("chmod", "o+w", guard.File).OK()
	guard.Control("reload").Exits(2).Says(guard.File)

	guard.Control("status").OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(listed.V4, echoPort))
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
}

func TestFlagsAddToTheFileAcrossAReload(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "file.test", "flag.test", "denied.test")
	guard := l.Attach("", "--allow", "flag.test:7", "--deny", sites[2].V4.String())
	guard.Reload(allow("file.test:7", sites[2].V4)).OK()
	wantReached(t, guard.Cgroup, "tcp", "file.test:7")
	wantReached(t, guard.Cgroup, "tcp", "flag.test:7")
	wantRefused(t, l, guard.Cgroup, "tcp", sites[2].V4, echoPort)
}

func TestReloadsDisturbNoAllowedTraffic(t *testing.T) {
	c := newCDN(t)
	stop := keepTrying(func() error {
		conn, err := c.guard.Dial("tcp", "listed.test:443")
		if err != nil {
			return err
		}
		defer conn.Close()
		return handshake(conn, "listed.test")
	})
	for n := range uint32(20) {
		c.guard.Reload(allow(nthAddress(n), "listed.test")).OK()
	}
	must(t, stop())
}

func TestStatusAndExplainShowTheLiveGuard(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("# The rule is on the next line.\n" + allow("*.listed.test"))
	l.Write(guard.File, allow("unread.test"))
	guard.Control("status").OK().Says(guard.Name, "lock", guard.File)
	guard.Control("explain", "www.listed.test").OK().Says("*.listed.test", guard.File+":2")
	guard.Control("explain", "--json", "www.listed.test:22").Exits(1).Says(`"reason":"port"`)
	guard.Control("explain", "--json", "unread.test").Exits(1).Says(`"reason":"unlisted"`)
	guard.Control("status", "--json").OK().Says(`"agent.slice"`, `"lock"`)
}

func TestStatusNoticesALostHook(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	guard.Control("status").OK()
	l.Outside.Shell("bpftool link detach pinned /sys/fs/bpf/egressd/*/link_connect4").OK()
	guard.Control("status").Exits(1)
}
