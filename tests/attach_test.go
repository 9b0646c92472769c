package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/egressd/egressd/tests/lab"
)

// wantOneSentence requires an error of one line that has each of these texts.
func wantOneSentence(t *testing.T, result lab.Result, texts ...string) {
	t.Helper()
	result.Says(texts...)
	if strings.Count(strings.TrimSpace(result.Stderr), "\n") > 0 {
		t.Errorf("want one line, got %q", result.Stderr)
	}
}

func TestCgroupLayoutsAndSpellings(t *testing.T) {
	for name, setup := range map[string]struct {
		layout lab.Layout
		spec   string
	}{
		"unit name":             {lab.Unified, "ai-agents.slice"},
		"path":                  {lab.Unified, "ai.slice/ai-agents.slice"},
		"absolute path":         {lab.Unified, "/sys/fs/cgroup/ai.slice/ai-agents.slice"},
		"hybrid, unit name":     {lab.Hybrid, "ai-agents.slice"},
		"hybrid, absolute path": {lab.Hybrid, "/sys/fs/cgroup/unified/ai.slice/ai-agents.slice"},
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.SetLayout(setup.layout)
			_, unlisted := echoPair(l)
			l.Outside.Start("egressd", "attach", "--cgroup", setup.spec, "--allow", "listed.test").Await("guarding")
			l.Egressd("status", "--cgroup", "ai-agents.slice").OK()
			wantRefused(t, l, l.Cgroup("ai.slice/ai-agents.slice"), "tcp", unlisted.V4, echoPort)
			for _, run := range [][]string{{"run", "--cgroup", setup.spec}, {"run", "--allow", "listed.test"}} {
				l.Egressd(append(run, "--", "curl", "-fsS", "https://listed.test")...).OK()
				l.Egressd(append(run, "--", "curl", "-fsS", "https://unlisted.test")...).Fails()
			}
			wantUnasked(t, l, "unlisted")
			l.Egressd("detach", "--cgroup", setup.spec).OK()
		})
	}
}

func TestAttachNeedsRoot(t *testing.T) {
	user := lab.New(t).Outside.As(lab.Nobody)
	wantOneSentence(t, user.Run("egressd", "attach", "--cgroup", "agent.slice", "--allow", "a.test").Exits(2), "root", "sudo")
	wantOneSentence(t, user.Run("egressd", "run", "--allow", "a.test", "--", "true").Exits(125), "root", "sudo")
}

func TestAttachNeedsCgroupV2(t *testing.T) {
	l := lab.New(t)
	l.SetLayout(lab.NoCgroup2)
	wantOneSentence(t, l.Egressd("attach", "--cgroup", "agent.slice", "--allow", "a.test").Exits(2), "cgroup v2")
	wantOneSentence(t, l.Egressd("run", "--allow", "a.test", "--", "true").Exits(125), "cgroup v2")
	if entries, err := os.ReadDir(lab.CgroupRoot); err != nil || len(entries) > 0 {
		t.Errorf("plain files were made where cgroups would be: %v, %v", entries, err)
	}
}

func TestAttachRefusesCgroupsThatItCannotGuard(t *testing.T) {
	l := lab.New(t)
	listed, _ := echoPair(l)
	guard := l.Cgroup("ai.slice/ai-agents.slice").Attach(allow(listed.V4))
	l.Cgroup(guard.Name + "/child")
	for _, spec := range []string{"/sys/fs/cgroup", "outside", "ai.slice", guard.Name, guard.Name + "/child", "../escape"} {
		l.Egressd("attach", "--cgroup", spec).Exits(2)
	}
	guard.Control("status").OK()
	wantReached(t, guard.Cgroup, "tcp", lab.At(listed.V4, echoPort))
}

func TestABadPolicyGuardsNothing(t *testing.T) {
	l := lab.New(t)
	for line, reason := range map[string]string{
		`alow = ["a.test"]`:            "alow",
		`allow = ["*.com"]`:            "*.com",
		`allow = ["169.254.77.5"]`:     "169.254.77.5",
		`allow = ["GET 192.0.2.7/v1"]`: "192.0.2.7",
		`allow = ["a.test:99999"]`:     "99999",
	} {
		file := l.Write("bad.toml", "# The fault is on the next line.\n"+line+"\n")
		l.Egressd("attach", "--cgroup", "agent.slice", "--policy", file).Exits(2).Says(file+":2:", reason)
	}
	l.Egressd("attach", "--cgroup", "agent.slice", "--policy", "/etc/absent.toml").Exits(2).Says("/etc/absent.toml")
	if left := pins(t); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAttachRefusesAPolicyThatTheAgentCouldChange(t *testing.T) {
	l := lab.New(t)
	file := l.Write("agents.toml", allow("a.test"))
	must(t, os.Chown(file, lab.Nobody, lab.Nobody))
	l.Egressd("attach", "--cgroup", "agent.slice", "--policy", file).Exits(2).Says(file, "root")
	l.Egressd("run", "--policy", file, "--", "true").OK()
}

func TestWithNoPolicyFileTheListIsEmpty(t *testing.T) {
	l := lab.New(t)
	_, unlisted := echoPair(l)
	daemon := l.Outside.Start("egressd", "attach", "--cgroup", "agent.slice")
	for _, text := range []string{"guarding", "/etc/egressd/policy.toml", "claude"} {
		daemon.Await(text)
	}
	wantRefused(t, l, l.Cgroup("agent.slice"), "tcp", unlisted.V4, echoPort)
	daemon.Await(unlisted.V4.String()) // The daemon prints denials.
}

// forbidHook makes the kernel refuse one hook anywhere in the lab's cgroup tree,
// by giving the tree's root a program that allows no other below it.
func forbidHook(t *testing.T, hook ebpf.AttachType) {
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.CGroupSockAddr, AttachType: hook, License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()},
	})
	must(t, err)
	root, err := os.Open(lab.CgroupRoot)
	must(t, err)
	must(t, link.RawAttachProgram(link.RawAttachProgramOptions{Target: int(root.Fd()), Program: program, Attach: hook}))
	t.Cleanup(func() {
		defer root.Close()
		defer program.Close()
		must(t, link.RawDetachProgram(link.RawDetachProgramOptions{Target: int(root.Fd()), Program: program, Attach: hook}))
	})
}

func TestAFailedLoadNeverStartsTheCommand(t *testing.T) {
	for name, hinder := range map[string]func(*testing.T) (prefix string){
		"a hook is refused": func(t *testing.T) string { forbidHook(t, ebpf.AttachCGroupUDP6Sendmsg); return "" },
		"maps do not fit":   func(*testing.T) string { return "prlimit --nofile=16" },
		"bpf is forbidden":  func(*testing.T) string { return "setpriv --bounding-set=-bpf,-sys_admin" },
	} {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			l.Egressd("run", "--", "touch", "control").OK()
			prefix := hinder(t)
			l.Outside.Shell(fmt.Sprint("exec ", prefix, " egressd run -- touch started")).Exits(125)
			l.Outside.Shell("test -e control && test ! -e started").OK()

			l.Outside.Shell(fmt.Sprint("exec ", prefix, " egressd attach --cgroup agent.slice")).Exits(2)
			l.Egressd("status", "--cgroup", "agent.slice").Exits(1)
			l.Egressd("run", "--cgroup", "agent.slice", "--", "touch", "started").Exits(125)
			l.Outside.Shell("test ! -e started").OK()
		})
	}
}
