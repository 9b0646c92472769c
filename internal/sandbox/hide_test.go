package sandbox

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/policy"
)

// listen makes a socket that anyone may use, and shows that it works.
func listen(t *testing.T, path string) net.Listener {
	t.Helper()
	check(os.MkdirAll(filepath.Dir(path), 0o755))
	listener := must(net.Listen("unix", path))
	t.Cleanup(func() { _ = listener.Close() })
	check(os.Chmod(path, 0o666))
	if !reaches(path) {
		t.Fatalf("%s cannot be reached from outside", path)
	}
	return listener
}

// folder makes a directory for one test.
func folder(t *testing.T, path string, mode os.FileMode) string {
	check(os.MkdirAll(path, 0o755))
	check(os.Chmod(path, mode))
	t.Cleanup(func() { check(os.RemoveAll(path)) })
	return path
}

func TestHiddenByEverySpelling(t *testing.T) {
	freshTmp(t)
	for name, dir := range map[string]string{
		"in /run":               folder(t, "/run/engine", 0o755),
		"in root's directory":   folder(t, "/tmp/closed", 0o755),
		"in the user's own one": folder(t, "/tmp/open", 0o777),
	} {
		t.Run(name, func(t *testing.T) {
			listen(t, dir+"/real.sock")
			listen(t, dir+"/other.sock")
			withRule(t, policy.ExemptList, "unix:"+dir+"/other.sock")
			check(os.Symlink("real.sock", dir+"/alias.sock"))
			s := startShell(t)
			s.expect("cd "+dir+"; dial other.sock real.sock alias.sock $PWD/real.sock /proc/self/root$PWD/real.sock /proc/1/root$PWD/real.sock",
				"reached refused refused refused refused refused")
			s.expect("d=$(mktemp -d); ln -s "+dir+"/real.sock $d/soft; ln "+dir+"/real.sock $d/hard 2>/dev/null; dial $d/soft $d/hard", "refused refused")
		})
	}
}

func TestNoTimingReachesASocketThatIsMadeAgain(t *testing.T) {
	freshTmp(t)
	const path = "/run/docker/containerd/any.sock"
	folder(t, "/run/docker", 0o755)
	s := converse(t, supervised("dial", "-spin", path))
	s.line()
	for range 200 {
		check(listen(t, path).Close())
		check(os.RemoveAll("/run/docker"))
	}
	check(s.input.Close())
	if rest := must(io.ReadAll(s.output)); len(rest) != 0 {
		t.Errorf("the command printed %q", rest)
	}
}

func TestACoverComesBack(t *testing.T) {
	freshTmp(t)
	path := folder(t, "/tmp/open", 0o777) + "/later/master"
	s := startShell(t)
	for range 3 {
		listener := listen(t, path)
		s.await("dial "+path, "refused")
		check(listener.Close())
		check(os.Remove(filepath.Dir(path)))
	}
}

func TestEveryKindOfListenerIsHidden(t *testing.T) {
	freshTmp(t)
	dir := folder(t, "/tmp/open", 0o777)
	t.Chdir(dir)
	defer unix.Umask(unix.Umask(0))
	datagrams := must(net.ListenPacket("unixgram", dir+"/datagrams"))
	defer datagrams.Close()
	listen(t, "relative")
	listen(t, dir+"/before")
	check(os.Rename(dir+"/before", dir+"/renamed"))
	listen(t, dir+"/draft")
	check(errors.Join(os.Link(dir+"/draft", dir+"/linked"), os.Remove(dir+"/draft")))
	abstract := must(net.Listen("unix", "@outside"))
	defer abstract.Close()
	alias := folder(t, "/tmp/alias", 0o755)
	check(unix.Mount(dir, alias, "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(unix.Unmount(alias, unix.MNT_DETACH)) })
	apart := exec.Command(dialProgram, "-listen", dir+"/apart")
	apart.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET}
	converse(t, apart)
	t.Cleanup(func() { _ = apart.Process.Kill() })

	const attempt = "dial datagrams relative renamed linked apart /tmp/alias/renamed @outside"
	converse(t, exec.Command("sh")).await(attempt, strings.TrimSpace(strings.Repeat("reached ", 7)))
	startShell(t).expect(attempt, strings.TrimSpace(strings.Repeat("refused ", 7)))
}

func TestTheCommandsOwnSocketsStayOpen(t *testing.T) {
	freshTmp(t)
	s := startShell(t)
	s.ask("dial -listen /tmp/own @own >/dev/null 2>&1 & true")
	s.await("dial /tmp/own @own", "reached reached")
	listen(t, "/tmp/later") // once this is hidden, a search has seen the others
	s.await("dial /tmp/later", "refused")
	s.expect("dial /tmp/own @own", "reached reached")
}

func TestAnExemptFolderOpensOnlyWhatWasBoundThere(t *testing.T) {
	freshTmp(t)
	withRule(t, policy.ExemptList, "unix:/tmp/db/")
	listen(t, "/tmp/db/socket")
	listen(t, "/tmp/stranger")
	check(os.Rename("/tmp/stranger", "/tmp/db/stranger"))
	startShell(t).expect("dial /tmp/db/socket /tmp/db/stranger", "reached refused")
}

func TestAFailedSearchRefuses(t *testing.T) {
	freshTmp(t)
	running := startShell(t)
	listen(t, "/tmp/near/socket")
	deep := "/tmp" + strings.Repeat("/d", 100)
	check(errors.Join(os.MkdirAll(deep, 0o755), os.Rename("/tmp/near", deep+"/near")))
	if got := running.line(); !strings.Contains(got, "ended the command") {
		t.Errorf("a running command got %q", got)
	}
	if got, status := finish(supervised("true")); status != statusFailed || !strings.Contains(got, "too deep") {
		t.Errorf("a new one got %d and %q", status, got)
	}
}

func TestRunStaysLive(t *testing.T) {
	freshTmp(t)
	dir := folder(t, "/run/nscd", 0o755)
	withRule(t, policy.ExemptList, "unix:"+dir+"/harmless.sock")
	shared := folder(t, "/run/shared", 0o777)
	s := startShell(t)

	for _, text := range []string{"first", "second"} {
		check(os.WriteFile(dir+"/draft", []byte(text), 0o644))
		check(os.Rename(dir+"/draft", dir+"/resolv.conf"))
		s.await("cat "+dir+"/resolv.conf", text)
	}
	check(os.Remove(dir + "/resolv.conf"))
	listen(t, dir+"/api.sock")
	listen(t, dir+"/harmless.sock")
	s.await("ls "+dir, "harmless.sock")
	s.expect("dial "+dir+"/harmless.sock", "reached")

	s.expect("echo kept >"+shared+"/file; touch /run/file 2>/dev/null || echo closed", "closed")
	if got := string(must(os.ReadFile(shared + "/file"))); got != "kept\n" {
		t.Errorf("outside, the file holds %q", got)
	}
}

func TestAUserLogsInLater(t *testing.T) {
	freshTmp(t)
	const dir = "/run/user/65534"
	folder(t, "/run/user", 0o755)
	folder(t, dir, 0o755) // so that the user is known
	withRule(t, policy.ExemptList, "unix:"+dir+"/wayland-0")
	// As under systemd, where mounts reach other namespaces.
	check(unix.Mount("", "/run", "", unix.MS_SHARED, ""))
	s := startShell(t)
	check(errors.Join(os.Remove(dir), os.Mkdir(dir, 0o755)))
	s.await("ls /run/user", "65534")
	check(unix.Mount("tmpfs", dir, "tmpfs", 0, "uid=65534,mode=700"))
	t.Cleanup(func() { check(unix.Unmount(dir, unix.MNT_DETACH)) })
	listen(t, dir+"/bus")
	listen(t, dir+"/wayland-0")
	s.await("dial "+dir+"/wayland-0", "reached")
	s.expect("dial "+dir+"/bus; mkdir "+dir+"/mine && stat -c %a "+dir, "refused 700")
	if !reaches(dir + "/bus") {
		t.Error("the sandbox's mounts reached the machine")
	}
}

func TestALaterTmuxServerIsNeverShown(t *testing.T) {
	freshTmp(t)
	const dir = "/tmp/tmux-65534"
	s := startShell(t)
	listen(t, dir+"/default")
	check(os.WriteFile(dir+"/marker", nil, 0o644))
	t.Cleanup(func() { check(os.Remove(dir + "/marker")) })
	s.await("ls "+dir, "marker")
	s.expect("dial "+dir+"/default; touch "+dir+"/own", "refused")
}

func TestWorkInTheUsersDirectoriesIsKept(t *testing.T) {
	freshTmp(t)
	home := folder(t, "/tmp/home", 0o755)
	check(os.Chown(home, nobodyID, nobodyID))
	listen(t, home+"/master")
	listen(t, "/tmp/master")
	s := startShell(t)
	s.expect("echo work >/tmp/draft; mv /tmp/draft "+home+"/work", "")
	if got := string(must(os.ReadFile(home + "/work"))); got != "work\n" {
		t.Errorf("outside, the file holds %q", got)
	}
}

func TestTheWorkingDirectoryLeadsToNoSocket(t *testing.T) {
	freshTmp(t)
	dir := folder(t, "/run/engine", 0o755)
	check(os.Mkdir(dir+"/sub", 0o755))
	listen(t, dir+"/api.sock")
	for cwd, path := range map[string]string{"/run": "engine/api.sock", dir: "api.sock", dir + "/sub": "../api.sock"} {
		cmd := supervised("dial", path)
		cmd.Dir = cwd
		if got, _ := finish(cmd); got != "refused" {
			t.Errorf("%s from %s: %s", path, cwd, got)
		}
	}
}

func TestOtherProcessesLendNoRoot(t *testing.T) {
	freshTmp(t)
	const path = "/run/engine/api.sock"
	folder(t, "/run/engine", 0o755)
	listen(t, path)
	second := folder(t, "/tmp/chroot-proc", 0o755)
	check(unix.Mount("proc", second, "proc", 0, ""))
	t.Cleanup(func() { check(unix.Unmount(second, 0)) })

	sibling := exec.Command("sh")
	sibling.Dir, sibling.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID}}
	outside := converse(t, sibling)
	attempt := fmt.Sprintf("dial /proc/%d/root%s %s/%[1]d/root%[2]s", sibling.Process.Pid, path, second)
	outside.expect(attempt, "reached reached")
	startShell(t).expect(attempt, "refused refused")
}

func TestCodexGetsADirectoryOfItsOwn(t *testing.T) {
	freshTmp(t)
	const dir = "/tmp/codex-daemon-65534"
	s := startShell(t)
	listen(t, dir+"/server")
	check(os.WriteFile(dir+"/server.lock", nil, 0o666))
	for _, s := range []*shell{s, startShell(t)} {
		s.expect("cd "+dir+"; dial server; touch own; ls; grep -c "+dir+"/ /proc/self/mountinfo", "refused own 0")
	}
	if _, err := os.Stat(dir + "/own"); err == nil {
		t.Error("the command's file shows outside")
	}
}

func TestEditorsLockFilesCannotBeDeleted(t *testing.T) {
	freshTmp(t)
	const locks = "/tmp/home/dotfiles/ide"
	check(os.MkdirAll(locks, 0o755))
	check(os.Chown(locks, 4711, 4711))
	check(os.Symlink("dotfiles", "/tmp/home/.claude"))
	check(os.WriteFile(locks+"/1.lock", []byte("one"), 0o644))
	check(os.WriteFile("/tmp/passwd", []byte("dev:x:4711:4711::/tmp/home:/bin/sh\n"), 0o644))
	check(unix.Mount("/tmp/passwd", "/etc/passwd", "", unix.MS_BIND, ""))
	t.Cleanup(func() { check(unix.Unmount("/etc/passwd", unix.MNT_DETACH)) })

	s := startShell(t, "-user", "dev")
	s.expect("rm -f ~/.claude/ide/1.lock 2>/dev/null; cat ~/.claude/ide/*", "one")
	check(os.Rename(locks+"/1.lock", locks+"/2.lock"))
	s.await("ls ~/.claude/ide", "2.lock")
}
