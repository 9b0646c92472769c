package sandbox

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/policy"
)

// startSSHAgent starts OpenSSH's agent as the command's user, in that cgroup.
func startSSHAgent(t *testing.T, group, path string) {
	dir := must(os.Open(must(cgroup.Ensure(group)).Path))
	defer dir.Close()
	cmd := exec.Command("ssh-agent", "-D", "-a", path)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		UseCgroupFD: true, CgroupFD: int(dir.Fd()), Credential: &syscall.Credential{Uid: nobodyID, Gid: nobodyID},
	}
	converse(t, cmd).line()
	t.Cleanup(func() { _ = cmd.Process.Kill() })
}

// listenAsUser stands for another service of the command's user, such as tmux.
func listenAsUser(t *testing.T, path string) {
	listener := listen(t, path)
	check(os.Chown(path, nobodyID, nobodyID))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = conn.Write([]byte("served"))
			_ = conn.Close()
		}
	}()
}

// linkAgentTo points SSH_AUTH_SOCK at a link, as users of tmux do.
func linkAgentTo(t *testing.T, path string) {
	check(os.Symlink(path, "/tmp/link"))
	t.Setenv("SSH_AUTH_SOCK", "/tmp/link")
}

// startWarnedShell is startShell for a sandbox that must first say why it lends no ssh-agent.
func startWarnedShell(t *testing.T, reason string) *shell {
	t.Helper()
	s := converse(t, supervised("sh", "-c", "echo ready; exec sh"))
	if got := s.line(); !strings.Contains(got, reason) {
		t.Errorf("got %q, want %q", got, reason)
	} else {
		s.line()
	}
	return s
}

func TestOnlyTheUsersOwnSSHAgentIsLent(t *testing.T) {
	freshTmp(t)
	listen(t, "/tmp/roots")
	t.Setenv("SSH_AUTH_SOCK", "/tmp/roots")
	startShell(t).expect("dial $SSH_AUTH_SOCK", "refused")

	startSSHAgent(t, "outside", "/tmp/agent")
	t.Setenv("SSH_AUTH_SOCK", "/tmp/agent")
	startShell(t).expect("ssh-add -l", "The agent has no identities.")
	linkAgentTo(t, "agent")
	startShell(t).expect("ssh-add -l", "The agent has no identities.")
	withRule(t, policy.DenyList, "unix:/tmp/")
	startShell(t).expect("dial $SSH_AUTH_SOCK", "refused")
}

func TestALinkAtSSHAuthSockOpensNoOtherService(t *testing.T) {
	freshTmp(t)
	listenAsUser(t, "/tmp/service")
	linkAgentTo(t, "service")
	startWarnedShell(t, "does not answer as an ssh-agent").expect("dial /tmp/link /tmp/service", "refused refused")
}

func TestAServiceThatIsMovedToSSHAuthSockStaysClosed(t *testing.T) {
	freshTmp(t)
	t.Chdir("/tmp")
	t.Setenv("SSH_AUTH_SOCK", "/tmp/agent")
	for _, bound := range []string{"/tmp/service", "relative"} {
		listenAsUser(t, bound)
		check(os.Rename(bound, "/tmp/agent"))
		startShell(t).expect("dial /tmp/agent", "refused")
	}
}

// In both cases an ssh-agent answers at the start, where another service listens later.
func TestAnSSHAgentReservesNoOtherServicesName(t *testing.T) {
	replaced := func(s *shell) {
		check(os.Remove("/tmp/service"))
		listenAsUser(s.t, "/tmp/service")
		s.await("dial /tmp/service", "refused")
	}
	t.Run("the user's, moved there", func(t *testing.T) {
		freshTmp(t)
		startSSHAgent(t, "outside", "/tmp/agent")
		check(os.Rename("/tmp/agent", "/tmp/service"))
		linkAgentTo(t, "service")
		replaced(startShell(t))
	})
	t.Run("another command's", func(t *testing.T) {
		freshTmp(t)
		startSSHAgent(t, "agent.slice/other", "/tmp/service")
		linkAgentTo(t, "service")
		replaced(startWarnedShell(t, "outside every guard"))
	})
}
