package tests

import (
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const managedFile = "/etc/egressd/managed.toml"

func TestManagedPolicyWinsOnSettingsAndJoinsLists(t *testing.T) {
	l := lab.New(t)
	sites := echoSites(l, "managed.test", "own.test", "banned.test", "unlisted.test")
	l.Write(managedFile, "mode = \"lock\"\nstrict = true\n"+allow(sites[0].V4)+list("deny", sites[2].V4))
	guard := l.Attach("mode = \"off\"\nstrict = false\n" + allow(sites[1].V4, sites[2].V4))
	guard.Control("status").OK().Says(managedFile)
	for _, site := range sites[:2] {
		wantReached(t, guard.Cgroup, "tcp", lab.At(site.V4, echoPort))
	}
	for _, site := range sites[2:] {
		wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
	}
	wantRefused(t, l, guard.Cgroup, "tcp", lab.Private4, echoPort)
}

func TestManagedOnlyCannotBeWidened(t *testing.T) {
	l := lab.New(t)
	managed, wanted := echoPair(l)
	l.Write(managedFile, "managed_only = true\n"+allow(managed.V4))
	rule := wanted.V4.String()
	guard := l.Attach(allow(rule), "--allow", rule, "--mode", "off")
	for _, command := range [][]string{
		{"allow", rule}, {"allow", rule, "--for", "1h"}, {"exempt", "10.0.0.5"}, {"audit"}, {"strict", "off"}, {"pause", "1m"},
	} {
		guard.Control(command[0], command[1:]...).Exits(2).Says(managedFile)
	}
	l.Egressd("run", "--allow", rule, "--", "curl", "-fsS", "http://"+rule).Fails()
	wantUnseen(t, l, rule)
	wantRefused(t, l, guard.Cgroup, "tcp", wanted.V4, echoPort)

	wantReached(t, guard.Cgroup, "tcp", lab.At(managed.V4, echoPort))
	guard.Control("deny", managed.V4.String()).OK()
	wantRefused(t, l, guard.Cgroup, "tcp", managed.V4, echoPort)
}

func TestMembersOfTheGroupMayOnlyLook(t *testing.T) {
	const member = 4242
	l := lab.New(t)
	l.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\nmember:x:4242:4242::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
	l.Write("/etc/group", "root:x:0:\negressd:x:4242:\nnogroup:x:65534:\n")
	guard := l.Attach(allow("listed.test"))
	curl(guard.Cgroup, "https://secret.test").Fails()

	reader := l.Outside.As(member)
	reader.Run("egressd", "status").OK().Says(guard.Name)
	reader.Run("egressd", "explain", "--cgroup", guard.Name, "listed.test").OK()
	reader.Start("egressd", "tail", "--since", "1h").Await("secret.test")
	reader.Run("egressd", "allow", "secret.test").Exits(2)
	reader.Run("egressd", "pause", "1m").Exits(2)
	l.Outside.As(lab.Nobody).Run("egressd", "tail", "--since", "1h", "--no-follow").Exits(2)
}
