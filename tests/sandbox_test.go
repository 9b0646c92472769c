package tests

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

const (
	sandboxUID  = 4711
	sandboxHome = "/tmp/home"
)

// sandboxLab is a lab with a /tmp of its own, and a user named dev who may sudo.
type sandboxLab struct {
	*lab.Lab
	t    *testing.T
	user *lab.Cgroup
}

func newSandboxLab(t *testing.T) sandboxLab {
	s := sandboxLab{Lab: lab.New(t), t: t}
	s.replaceTmp()
	s.Outside.Shell(fmt.Sprintf(`
		echo 'dev:*:%[1]d:%[1]d::%[2]s:/bin/bash' >>/etc/passwd
		printf 'dev:x:%[1]d:\ncrew:x:4712:dev\n' >>/etc/group
		echo 'dev:*:20000::::::' >>/etc/shadow
		install -d -o dev -g dev %[2]s`, sandboxUID, sandboxHome)).OK()
	s.sudoers("use_pty", "ALL")
	s.user = s.Outside.As(sandboxUID).With("HOME="+sandboxHome, "USER=dev", "TERM=xterm", "SHELL=/bin/bash")
	return s
}

// replaceTmp keeps, of the machine's /tmp, only the folder of the binary under test.
func (s sandboxLab) replaceTmp() {
	dir := filepath.Dir(lab.Binary())
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	s.check(err)
	defer unix.Close(tree)
	s.check(unix.Mount("tmpfs", "/tmp", "tmpfs", 0, ""))
	s.t.Cleanup(func() { s.check(unix.Unmount("/tmp", unix.MNT_DETACH)) })
	if strings.HasPrefix(dir, "/tmp/") {
		s.check(os.MkdirAll(dir, 0o755))
		s.check(unix.MoveMount(tree, "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
	}
}

func (s sandboxLab) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s sandboxLab) sudoers(option, commands string) {
	s.Write("/etc/sudoers", fmt.Sprintf("Defaults env_reset, !fqdn, %s, secure_path=%q\ndev ALL=(root) NOPASSWD: %s\n",
		option, filepath.Dir(lab.Binary())+":/usr/bin:/bin", commands))
	s.check(os.Chmod("/etc/sudoers", 0o440))
}

// run is what dev gets from `sudo egressd run -- sh -ec SCRIPT`.
func (s sandboxLab) run(script string, flags ...string) lab.Result {
	s.t.Helper()
	return s.user.Run(sandboxCommand(script, flags...)...)
}

func sandboxCommand(script string, flags ...string) []string {
	return slices.Concat([]string{"sudo", "egressd", "run"}, flags, []string{"--", "sh", "-ec", script})
}

func (s sandboxLab) prints(r lab.Result, want string) {
	s.t.Helper()
	if got := strings.Join(strings.Fields(r.OK().Stdout), " "); got != want {
		s.t.Errorf("got %q, want %q\nstderr: %s", got, want, r.Stderr)
	}
}

func TestSandboxExitStatuses(t *testing.T) {
	s := newSandboxLab(t)
	s.run("exit 42").Exits(42)
	s.run("kill -TERM $$").Exits(143)
	s.Egressd("run", "--user", "no-such-user", "--", "true").Exits(125).Says("no-such-user")
	s.Egressd("run", "--", "/etc/passwd").Exits(126).Says("permission denied")
	s.Egressd("run", "--", "no-such-program").Exits(127).Says("not found")
}

func TestSandboxGivesTheCallerTheirOwnEnvironment(t *testing.T) {
	s := newSandboxLab(t)
	s.user.Shell(`mkdir ~/bin; cd ~/bin
		printf '#!/bin/sh\necho $(id -Gn) $HOME $PWD $API_KEY $TMPDIR $GIVEN ${SUDO_USER-}' >agent; chmod +x agent`).OK()
	s.prints(s.user.With("API_KEY=secret", "GIVEN=old").Shell(`cd ~; TMPDIR=/tmp/mine PATH=~/bin:$PATH sudo GIVEN=new egressd run -- agent`),
		"dev crew /tmp/home /tmp/home secret /tmp/mine new")
	s.prints(s.run("id -un; echo $USER", "--user", "nobody"), "nobody nobody")
}

func TestSandboxThroughANarrowSudoRule(t *testing.T) {
	s := newSandboxLab(t)
	s.Attach("")
	s.sudoers("use_pty", lab.Binary()+" run --cgroup agent.slice -- *")
	const run = "sudo -n egressd run --cgroup agent.slice -- "
	hostile := s.user.With("SUDO_UID=0", "SUDO_GID=0", "SUDO_USER=root", "GODEBUG=inittrace=1")

	r := hostile.Shell(run + `sh -c 'id -u; id -G; grep -c "^Cap.*0000000000000000" /proc/self/status; grep -c ^0::/agent.slice/ /proc/self/cgroup'`)
	s.prints(r, "4711 4711 4712 5 1")
	if r.Stderr != "" {
		t.Errorf("the privileged part obeyed GODEBUG, or spoke: %s", r.Stderr)
	}
	hostile.Shell(run + "--user root id").Exits(127)
	hostile.Shell("sudo -n egressd run --cgroup agent.slice --user root -- id").Exits(1)
	hostile.Shell(run + "sudo -n true").Fails().Says("no new privileges")
	hostile.Shell(run + "cat /etc/shadow").Fails().Says("Permission denied")
	s.prints(s.user.Shell(run+"egressd run --cgroup agent.slice -- id -u"), "4711")
}

func TestSandboxLeavesNothingBehind(t *testing.T) {
	s := newSandboxLab(t)
	const lock = "/tmp/lock"
	hold := "setsid flock " + lock + " sleep 600 >/dev/null 2>&1 & while flock -n " + lock + " true; do :; done; echo held"

	s.run(hold).OK()
	s.user.Run("flock", "-n", lock, "true").OK()
	s.prints(s.Outside.Shell("find "+lab.CgroupRoot+" -name 'egressd-*'"), "")

	p := s.Outside.Start("egressd", "run", "--user", "dev", "--", "sh", "-c", hold+"; sleep 600")
	p.Await("held")
	s.user.Run("flock", "-n", lock, "true").Fails()
	p.Stop(unix.SIGKILL)
	s.user.Run("flock", lock, "true").OK()
}

func TestSandboxHoldsBubblewrap(t *testing.T) {
	s := newSandboxLab(t)
	const bwrap = "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --bind ~ ~ "
	s.prints(s.run(bwrap+"sh -c 'id -u >~/out'; cat ~/out"), "4711")
}

// A user's systemd delegates cgroups to them, and the terminal runs in one.
func TestSandboxHoldsTheCommandInADelegatedCgroup(t *testing.T) {
	s := newSandboxLab(t)
	session := s.Cgroup("delegated/terminal").As(sandboxUID)
	s.Cgroup("delegated/free")
	s.Outside.Run("chown", "-R", "dev", lab.CgroupRoot+"/delegated").OK()
	const leave = `(echo $$ >/sys/fs/cgroup/delegated/free/cgroup.procs) || true
		unshare -Urm sh -c 'mount -o remount,rw,bind /sys/fs/cgroup; echo $PPID >/sys/fs/cgroup/delegated/free/cgroup.procs' || true
		grep -q ^0::/delegated/free /proc/$$/cgroup && echo left || echo held`
	s.prints(session.Shell(leave), "left")
	s.prints(session.Run(sandboxCommand(leave)...), "held")
}

func TestSandboxRefusesSystemCalls(t *testing.T) {
	// The lab's /tmp may hide the source, so the programs are built first.
	wrappedVsock := map[string]string{runtime.GOARCH: "EAFNOSUPPORT"}
	if runtime.GOARCH == "amd64" {
		wrappedVsock["386"] = "ENOSYS"
	}
	program := func(arch string) string { return filepath.Join(filepath.Dir(lab.Binary()), "syscalls-"+arch) }
	for arch := range wrappedVsock {
		build := exec.Command("go", "build", "-buildvcs=false", "-o", program(arch), "./syscalls")
		build.Env = append(os.Environ(), "GOARCH="+arch, "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	s := newSandboxLab(t)
	for arch, errno := range wrappedVsock {
		s.checkRefusals(program(arch), map[string]string{
			"vsock": "EAFNOSUPPORT", "wrapped-vsock": errno, "io_uring": "ENOSYS", "clone3": "ENOSYS", "request_key": "EPERM", "tiocsti": "EPERM",
		})
	}
}

func (s sandboxLab) checkRefusals(program string, refusals map[string]string) {
	control := s.onTerminal(program)
	inside := s.onTerminal("egressd", "run", "--", program).Says("inet=ok")
	for call, errno := range refusals {
		inside.Says(call + "=" + errno)
		if strings.Contains(control.Stdout, "\n"+call+"="+errno) {
			s.t.Logf("this kernel refuses %s by itself", call)
		}
	}
	control.Says("clone3=EINVAL", "tiocsti=ok")
}

// onTerminal runs a command as root, with a new terminal as its input.
func (s sandboxLab) onTerminal(args ...string) lab.Result {
	master, terminal, err := pty.Open()
	s.check(err)
	defer master.Close()
	defer terminal.Close()
	go func() { _, _ = io.Copy(io.Discard, master) }()
	cmd := s.Outside.Command(args...)
	cmd.Stdin = terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: cmd.SysProcAttr.CgroupFD, Setsid: true, Setctty: true}
	return s.Start(cmd).Wait().OK()
}
