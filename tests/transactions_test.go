package tests

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

func isStopped(t *testing.T, pid int) bool {
	return strings.Contains(readText(t, fmt.Sprintf("/proc/%d/status", pid)), "State:\tT")
}

func TestAnEditIsInForceWhateverTheDaemonIsDoing(t *testing.T) {
	for name, disturb := range map[string]func(*testing.T, *lab.Lab, *lab.Guard){
		"suspended": func(_ *testing.T, _ *lab.Lab, g *lab.Guard) { g.Daemon.Suspend() },
		"ended":     func(_ *testing.T, _ *lab.Lab, g *lab.Guard) { g.Daemon.Stop(syscall.SIGTERM) },
		"killed":    func(_ *testing.T, _ *lab.Lab, g *lab.Guard) { g.Daemon.Stop(syscall.SIGKILL) },
		"starting": func(_ *testing.T, l *lab.Lab, g *lab.Guard) {
			g.Daemon.Stop(syscall.SIGKILL)
			l.Outside.Start("egressd", "attach", "--cgroup", g.Name, "--policy", g.File)
		},
		"upgrading": func(_ *testing.T, l *lab.Lab, _ *lab.Guard) { l.Outside.Start("egressd", "upgrade") },
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.World.EchoTCP(echoPort)
			var sites []lab.Site
			var rules []any
			for i := range 8 {
				sites = append(sites, l.World.Site(fmt.Sprintf("s%d.test", i)))
				rules = append(rules, sites[i].V4)
			}
			guard := l.Attach(allow(rules...))
			disturb(t, l, guard)
			for _, site := range sites {
				wantReached(t, guard.Cgroup, "tcp", lab.At(site.V4, echoPort))
				l.Egressd("deny", site.V4.String(), "--policy", guard.File).OK().Says(guard.Name)
				wantRefused(t, l, guard.Cgroup, "tcp", site.V4, echoPort)
			}
			if name == "suspended" {
				l.Eventually("the daemon to be suspended again", func() bool { return isStopped(t, guard.Daemon.PID) })
			}
		})
	}
}

func TestAnAgentThatStopsItsRunBlocksNoEdit(t *testing.T) {
	l := lab.New(t)
	listed, _ := echoPair(l)
	file := l.Write("policy.toml", allow(listed.V4))
	cmd := l.Outside.Command("egressd", "run", "--policy", file, "--", "sh", "-c", "kill -TSTP $$; echo resumed; nc -z $0 7 || echo refused", listed.V4.String())
	cmd.SysProcAttr.Setpgid, cmd.SysProcAttr.Setsid = true, false
	run := l.Start(cmd)
	l.Eventually("the run to stop", func() bool { return isStopped(t, run.PID) })
	l.Egressd("deny", listed.V4.String(), "--policy", file).OK().Says("+ deny")
	l.Eventually("the run to stop again", func() bool { return isStopped(t, run.PID) })
	if strings.Contains(run.Stdout(), "resumed") {
		t.Error("the edit resumed the command")
	}
	run.Signal(syscall.SIGCONT)
	run.Wait().OK().Says("resumed", "refused")
	wantReached(t, l.Outside, "tcp", lab.At(listed.V4, echoPort))
}

func TestAnEditThatOneGuardCannotTakeChangesNothing(t *testing.T) {
	l := lab.New(t)
	flagged, unlisted := echoPair(l)
	const text = "# shared\nallow = []\n"
	shared, second := l.Write("shared.toml", text), l.Write("second.toml", "allow = []\n")
	l.Outside.Start("egressd", "attach", "--cgroup", "one.slice", "--policy", shared, "--allow", flagged.V4.String()).Await("guarding")
	l.Outside.Start("egressd", "attach", "--cgroup", "two.slice", "--policy", shared, "--policy", second).Await("guarding")
	l.Write("second.toml", "allow = [")

	l.Egressd("allow", unlisted.V4.String(), "--policy", shared).Exits(2).Says("second.toml:1", "is unchanged")
	l.Egressd("forget", flagged.V4.String(), "--policy", shared).Exits(2)
	if got := readText(t, shared); got != text {
		t.Errorf("the file now holds %q", got)
	}
	wantRefused(t, l, l.Cgroup("one.slice"), "tcp", unlisted.V4, echoPort)
	wantReached(t, l.Cgroup("one.slice"), "tcp", lab.At(flagged.V4, echoPort))

	l.Write("second.toml", "allow = []\n")
	l.Egressd("allow", unlisted.V4.String(), "--policy", shared).OK().Says("one.slice: + allow", "two.slice: + allow")
	wantReached(t, l.Cgroup("two.slice"), "tcp", lab.At(unlisted.V4, echoPort))
}

func TestWhatIsForgottenStaysGoneThoughRunIsFull(t *testing.T) {
	l := lab.New(t)
	brief, flagged := echoPair(l)
	guard := l.Attach("", "--allow", flagged.V4.String())
	guard.Control("allow", brief.V4.String(), "--for", "1h").OK()

	folders, _ := filepath.Glob("/run/egressd/*/state.json")
	var run unix.Statfs_t
	must(t, unix.Statfs(folders[0], &run))
	remount := func(blocks uint64) {
		must(t, unix.Mount("", "/run", "", unix.MS_REMOUNT, fmt.Sprint("nr_blocks=", blocks)))
	}
	remount(run.Blocks - run.Bfree)
	defer remount(run.Blocks)

	var many []string
	for i := range 200 {
		many = append(many, fmt.Sprintf("host%d.test", i))
	}
	guard.Control("allow", append(many, "--for", "1h")...).Exits(2).Says("no space left")
	guard.Control("forget", brief.V4.String(), flagged.V4.String()).OK()
	l.Egressd("upgrade").OK()
	wantRefused(t, l, guard.Cgroup, "tcp", brief.V4, echoPort)
	wantRefused(t, l, guard.Cgroup, "tcp", flagged.V4, echoPort)
	guard.Control("explain", "host0.test").Exits(1)
}

func TestReplacingANameByItsAddressHasNoGap(t *testing.T) {
	l := lab.New(t)
	listed, _ := echoPair(l)
	l.Write("/etc/hosts", "127.0.0.1 localhost\n"+listed.V4.String()+" listed.test\n")
	spellings := []string{allow("listed.test:7"), allow(listed.V4)}
	guard := l.Attach(spellings[0])
	open := connect(t, guard.Cgroup, "tcp", lab.At(listed.V4, echoPort))
	stopNew := keepTrying(func() error { return visit(guard.Cgroup, "tcp", lab.At(listed.V4, echoPort)) })
	stopOpen := keepTrying(func() error { return echo(open, "still here") })
	for i := range 20 {
		guard.Reload(spellings[(i+1)%2]).OK()
	}
	must(t, stopNew())
	must(t, stopOpen())
}

func TestAnOutputThatNobodyReadsHoldsNothingUp(t *testing.T) {
	l := lab.New(t)
	l.World.Site("unlisted.test")
	unread, output, err := os.Pipe()
	must(t, err)
	defer unread.Close()
	size, err := unix.FcntlInt(output.Fd(), unix.F_SETPIPE_SZ, 4096)
	must(t, err)
	_, err = output.Write(make([]byte, size))
	must(t, err)
	cmd := l.Outside.Command("egressd", "attach", "--cgroup", "agent.slice")
	cmd.Stdout, cmd.Stderr = output, output
	daemon := l.Start(cmd)
	output.Close()
	agent := l.Cgroup("agent.slice")
	l.Eventually("the daemon", func() bool { return l.Egressd("status").Status == 0 })

	curl(agent, "https://unlisted.test").Fails()
	l.Egressd("allow", "listed.test").OK()
	l.Egressd("pause", "1h").OK()
	curl(agent, "https://unlisted.test").OK()
	l.Egressd("pause", "50ms").OK()
	l.Eventually("the pause to end for lookups", func() bool { return agent.Run("getent", "hosts", "unlisted.test").Status != 0 })
	daemon.Stop(syscall.SIGTERM).OK()
}

func TestADeadlineEndsCachedAnswersAndRelayedStreams(t *testing.T) {
	l := lab.New(t)
	l.World.Site("brief.test")
	guard := l.Attach("")
	guard.Control("allow", "brief.test", "--for", "1h").OK()
	stream := openStream(t, guard.Cgroup, "http://brief.test/stream")
	guard.Control("allow", "brief.test", "--for", "300ms").OK()
	guard.Run("getent", "hosts", "brief.test")
	_, err := io.Copy(io.Discard, stream)
	wantEnded(t, err)
	guard.Run("getent", "hosts", "brief.test").Fails()
	l.Outside.Run("getent", "hosts", "brief.test").OK()
}

func TestKilledRunsAreSweptAndNeverInTheWay(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach("")
	for i := range 6 {
		run := l.Outside.Start("egressd", "run", "--", "sh", "-c", "echo started; sleep 1000")
		if i%2 == 0 {
			run.Await("started")
		} else {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond) // some moment of its start
		}
		run.Stop(syscall.SIGKILL)
	}
	l.Eventually("the one guard to need no name", func() bool { return l.Egressd("reload").Status == 0 })
	l.Egressd("run", "--", "true").OK()
	l.Eventually("the sweep", func() bool {
		pins, _ := filepath.Glob("/sys/fs/bpf/egressd/*run*")
		folders, _ := filepath.Glob("/run/egressd/*/cgroup")
		return len(pins) == 0 && len(folders) == 1 && l.Outside.Run("find", lab.CgroupRoot, "-name", "egressd-run-*").Stdout == ""
	})
	guard.Control("status").OK()
}

func TestAnotherUserGetsNoAnswerFromTheDaemonsPort(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	guard := l.Attach(allow("listed.test"))
	query := new(dns.Msg).SetQuestion("listed.test.", dns.TypeA)
	agents := connect(t, guard.Cgroup, "udp", "192.0.2.53:53")
	reply, _, err := new(dns.Client).ExchangeWithConn(query, &dns.Conn{Conn: agents})
	if err != nil || len(reply.Answer) == 0 {
		t.Fatalf("the agent got %v, %v", reply, err)
	}
	agents.Close()

	port := regexp.MustCompile(`127\.0\.0\.1:(\d+)`).FindStringSubmatch(l.Outside.Run("ss", "-Hltn4").OK().Stdout)[1]
	agentsPort := agents.LocalAddr().String()[strings.LastIndexByte(agents.LocalAddr().String(), ':')+1:]
	for _, how := range []string{"+notcp", "+tcp", "-b127.0.0.1#" + agentsPort} {
		if got := l.Outside.As(lab.Nobody).Run("dig", "+short", "+time=1", "+tries=1", "-p", port, "@127.0.0.1", how, "listed.test"); got.Status == 0 {
			t.Errorf("dig %s got %q", how, got.Stdout)
		}
	}
}
