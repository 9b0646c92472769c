//go:build guest

package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// TestBeingInTheCgroupIsEnough shares one guard among its parts, since an emulated one is slow to start.
func TestBeingInTheCgroupIsEnough(t *testing.T) {
	g := attach(t, "agent.slice", `exempt = ["unix:/run/open/", "unix:@open"]
		deny = ["unix:/run/open/denied", "unix:/tmp/denied"]`)
	if status := g.control("status", "--json"); !strings.Contains(status, `"enforcement":"`+*level+`"`) {
		t.Fatalf("want the level %s in %s", *level, status)
	}
	for _, part := range []struct {
		name string
		test func(t *testing.T, g *guard, outside place)
	}{
		{"unix sockets", unixSocketsGoByTheirHolder}, {"exemptions", exemptionsGoByTheBoundName}, {"families and options", noOtherWayToTheWire},
		{"tracing", onlyItsOwnProcessesAreTraced}, {"capabilities", containersWithRawCapabilitiesDoNotRun}, {"run", runLendsOnlyTheSSHAgent},
		{"doctor", doctorProvesTheLevel}, {"no daemon", theHooksOutliveTheDaemon},
	} {
		t.Run(part.name, func(sub *testing.T) {
			g.t = sub
			part.test(sub, g, in(sub, "outside"))
			g.t = t
		})
	}
}

func unixSocketsGoByTheirHolder(t *testing.T, g *guard, outside place) {
	stream, abstract := serve(t, unix.SOCK_STREAM, "/run/editor.sock"), serve(t, unix.SOCK_STREAM, "@display")
	packets, datagrams := serve(t, unix.SOCK_SEQPACKET, "/tmp/packets"), serve(t, unix.SOCK_DGRAM, "/tmp/datagrams")
	check(os.Symlink("/run/editor.sock", "/tmp/link"))
	const attempts = "stream:/run/editor.sock stream:/run//editor.sock stream:/tmp/link stream:@display seqpacket:/tmp/packets datagram:/tmp/datagrams"
	expectClients := func(times int) {
		t.Helper()
		stream.expect(t, 3*times)
		for _, s := range []server{abstract, packets, datagrams} {
			s.expect(t, times)
		}
	}
	g.try(attempts, "EPERM EPERM EPERM EPERM EPERM EPERM")
	g.try("connect-datagram:/tmp/datagrams", "EPERM")
	expectClients(0)
	outside.try(attempts, "ok ok ok ok ok ok")
	expectClients(1)
	g.await("unix-socket", "/run/editor.sock", "program")
	g.await("unix-socket", "@display", "program")

	in(t, g.name+"/service").hold("listen:/tmp/own", "listen:@own", "listen:/run/../tmp/odd", "listen:/tmp/denied")
	g.try("stream:/tmp/own stream:@own stream:/tmp/odd stream:/tmp/denied", "ok ok ok EPERM")
}

func exemptionsGoByTheBoundName(t *testing.T, g *guard, _ place) {
	for _, name := range []string{"/run/open/db/socket", "/run/open/denied", "/run/opener", "@open", "@open2", "/run/systemd/journal/stdout", "/tmp/moved", "/tmp/added"} {
		serve(t, unix.SOCK_STREAM, name)
	}
	check(os.Rename("/tmp/moved", "/run/open/moved"))
	g.try("stream:/run/open/db/socket stream:@open stream:/run/systemd/journal/stdout", "ok ok ok")
	g.try("stream:/run/open/denied stream:/run/opener stream:@open2 stream:/run/open/moved stream:/tmp/added", "EPERM EPERM EPERM EPERM EPERM")
	g.await("deny", "/run/open/denied", "program")
	g.control("exempt", "unix:/tmp/added")
	g.try("stream:/tmp/added", "ok")
	g.control("pause", "1h")
	g.try("stream:/run/opener", "ok")
	g.control("resume")
	g.try("stream:/run/opener", "EPERM")
}

func noOtherWayToTheWire(_ *testing.T, g *guard, outside place) {
	const attempts = "packet vsock transparent inet"
	g.holding(unix.CAP_NET_RAW).try(attempts, "EAFNOSUPPORT EAFNOSUPPORT EPERM ok")
	outside.holding(unix.CAP_NET_RAW).try(attempts, "ok ok ok ok")
	g.await("protocol", "", "")
	g.try("ip-options join tos", "EPERM ok ok") // the guard's own hook makes that join do nothing
	g.expect("EPERM EPERM ok", "agent32", "ip-options", "join", "tos")
	outside.expect("ok ok ok", "agent32", "ip-options", "join", "tos")
}

func onlyItsOwnProcessesAreTraced(t *testing.T, g *guard, outside place) {
	stranger, own := outside.hold(), g.hold()
	on := func(pid int) string { return fmt.Sprintf("memory:%d trace:%[1]d", pid) }
	g.try(on(stranger), "EACCES EPERM")
	g.await("escape", "ptrace", "agent")
	g.try(on(own), "ok ok")
	outside.try(on(stranger), "ok ok")

	monitor := in(t, g.name+"/libpod-conmon-1").hold() // the hooks leave Podman's monitor alone
	g.try(on(monitor), "EACCES EPERM")
	outside.try(on(monitor), "ok ok")
}

func containersWithRawCapabilitiesDoNotRun(_ *testing.T, g *guard, outside place) {
	g.asContainer().try("inet", "ok")
	outside.asContainer().holding(unix.CAP_NET_ADMIN).try("inet", "ok")
	g.asContainer().holding(unix.CAP_NET_ADMIN).try("inet", "")
	g.await("capability", "NET_ADMIN", "")
	if skipsHooks() {
		g.asContainer().holding(unix.CAP_NET_RAW).try("packet", "")
		g.await("capability", "NET_RAW", "")
	} else {
		g.asContainer().holding(unix.CAP_NET_RAW).try("packet", "EAFNOSUPPORT")
	}
}

func runLendsOnlyTheSSHAgent(t *testing.T, g *guard, outside place) {
	agent, other := serve(t, unix.SOCK_STREAM, "/tmp/ssh/agent"), serve(t, unix.SOCK_STREAM, "/tmp/ssh/other")
	check(os.Chown("/tmp/ssh/agent", user, user))
	t.Setenv("SSH_AUTH_SOCK", "/tmp/ssh/agent")
	outside.uid = 0
	for _, flags := range [][]string{{"--cgroup", g.name}, nil} {
		command := append(append([]string{"egressd", "run", "--user", fmt.Sprint(user)}, flags...), "--", "agent", "stream:/tmp/ssh/agent", "stream:/tmp/ssh/other")
		outside.expect("ok EPERM", command...)
	}
	g.try("stream:/tmp/ssh/agent", "EPERM")
	agent.expect(t, 2)
	other.expect(t, 0)
}

func doctorProvesTheLevel(t *testing.T, g *guard, _ place) {
	report := g.control("doctor")
	for _, want := range []string{"the level is " + *level, "by another name, is refused"} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in\n%s", want, report)
		}
	}
}

func theHooksOutliveTheDaemon(t *testing.T, g *guard, _ place) {
	s := serve(t, unix.SOCK_STREAM, "/tmp/later")
	g.killDaemon()
	g.try("stream:/tmp/later vsock", "EPERM EAFNOSUPPORT")
	s.expect(t, 0)
}

func attached(hook string) int {
	return len(must(filepath.Glob(machinePins + "/*/links_*/" + hook)))
}

// TestOneSetServesEveryGuard also has a guard in a delegated tree, and one whose cgroup is made again.
func TestOneSetServesEveryGuard(t *testing.T) {
	first := in(t, "first")
	egressd(t, "attach", "--seal", "--cgroup", first.dir())
	if attached("socket_create") != 1 || attached("inode_permission") != 0 {
		t.Error("want the hook on sockets, and none on files")
	}

	free, service := in(t, "delegated/free"), in(t, "delegated/agent/service")
	check(exec.Command("chown", "-R", fmt.Sprint(user), lab.CgroupRoot+"/delegated").Run())
	leave := fmt.Sprintf("mkdir:%s/../libpod-conmon-1 move:%s", service.dir(), free.dir())
	second := attach(t, "delegated/agent", "")
	service.try(leave, "EACCES EACCES")
	second.await("escape", "cgroup", "")
	service.try(fmt.Sprintf("mkdir:%s/own move:%[1]s/own", service.dir()), "ok ok")

	first.hold("listen:/tmp/first")
	service.try("stream:/tmp/first", "EPERM")
	if attached("socket_create") != 1 || attached("inode_permission") != 1 {
		t.Error("want one hook on sockets, and one on files")
	}
	second.control("detach")
	service.try(leave+" stream:/tmp/first", "ok ok ok")
	if attached("socket_create") != 1 || attached("inode_permission") != 0 {
		t.Error("want the hook on sockets to stay, and that on files to go")
	}

	egressd(t, "detach", "--cgroup", first.dir())
	if _, err := os.Stat(machinePins); err == nil {
		t.Error("the pins outlived the last guard")
	}
	eventually(t, "the hooks to go", func() bool {
		_, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0x65677264)
		return errors.Is(err, unix.EPROTONOSUPPORT)
	})
}

func TestACgroupThatIsMadeAgainIsShut(t *testing.T) {
	g := attach(t, "restarting", "")
	remake := func() {
		eventually(t, "the cgroup to empty", func() bool { return os.Remove(g.dir()) == nil })
		check(os.Mkdir(g.dir(), 0o755))
	}
	serve(t, unix.SOCK_STREAM, "/tmp/service")
	check(g.daemon.Process.Signal(unix.SIGSTOP))
	check(unix.Waitid(unix.P_PID, g.daemon.Process.Pid, nil, unix.WSTOPPED, nil)) // or it could still see the new cgroup
	for range 2 {
		remake()
		g.try("inet stream:/tmp/service", "EPERM EPERM")
	}
	in(t, "neighbour").try("inet stream:/tmp/service", "ok ok")
	check(g.daemon.Process.Signal(unix.SIGCONT))
	eventually(t, "the daemon to attach again", func() bool { out, _ := g.command("agent", "inet").Output(); return string(out) == "ok\n" })
	g.try("stream:/tmp/service", "EPERM")
}

// TestBusyProcessesRaceTheHooks matters on a preemptible kernel, which can skip a program.
func TestBusyProcessesRaceTheHooks(t *testing.T) {
	p := in(t, "racing")
	egressd(t, "attach", "--seal", "--cgroup", p.dir())
	defer egressd(t, "detach", "--cgroup", p.dir())
	s := serve(t, unix.SOCK_STREAM, "/tmp/raced")
	attempts, want := fmt.Sprintf("race:stream:/tmp/raced race:memory:%d", in(t, "outside").hold()), "0 0"
	if !skipsHooks() {
		attempts, want = attempts+" race:packet", "0 0 0"
	}
	var racers sync.WaitGroup
	for range 3 {
		racers.Go(func() { p.holding(unix.CAP_NET_RAW).try(attempts, want) })
	}
	racers.Wait()
	s.expect(t, 0)
}

func TestTheFileKeepsEgressdToItsCgroup(t *testing.T) {
	check(os.MkdirAll(filepath.Dir(lab.CgroupOnlyFile), 0o755))
	check(os.WriteFile(lab.CgroupOnlyFile, nil, 0o644))
	defer os.Remove(lab.CgroupOnlyFile)
	s := serve(t, unix.SOCK_STREAM, "/tmp/hidden")
	root := in(t, "outside")
	root.uid = 0
	root.expect("ECONNREFUSED", "egressd", "run", "--", "sh", "-c", "agent stream:/tmp//hidden")
	s.expect(t, 0)

	p := in(t, "plain")
	egressd(t, "attach", "--seal", "--cgroup", p.dir())
	defer egressd(t, "detach", "--cgroup", p.dir())
	if _, err := os.Stat(machinePins); err == nil {
		t.Error("machine-wide hooks were pinned")
	}
	p.try("vsock", "ok")
}

func TestAKernelWithNoMachineWideHooks(t *testing.T) {
	g := attach(t, "agent.slice", "")
	if report := g.control("doctor"); !strings.Contains(report, "the level is cgroup-only") || !strings.Contains(report, "not supported") {
		t.Errorf("want the level and its cause in\n%s", report)
	}
	if _, err := os.Stat(machinePins); err == nil {
		t.Error("machine-wide pins were left")
	}
}
