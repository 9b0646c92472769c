package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// sudoProcess is the sudo that started this process. The zero value is none.
type sudoProcess struct {
	pid int
	// ownTerminal is set if sudo made a pseudo-terminal for this process alone.
	ownTerminal bool
}

// findSudo looks no further than the parent. Under `sudo bash` the environment
// that counts is that shell's.
func findSudo() sudoProcess {
	parent := os.Getppid()
	grandparent, ok := parentOfSudo(parent)
	if _, called := sudoCaller(); !ok || !called {
		return sudoProcess{}
	}
	// With use_pty, sudo forks a monitor that leads a new session.
	session, _ := unix.Getsid(0)
	_, monitored := parentOfSudo(grandparent)
	return sudoProcess{pid: parent, ownTerminal: monitored && session == parent}
}

// parentOfSudo returns the parent of pid, if pid is a sudo.
func parentOfSudo(pid int) (parent int, ok bool) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	var comm, state string
	_, err := fmt.Sscan(string(stat), &pid, &comm, &state, &parent)
	return parent, err == nil && slices.Contains([]string{"(sudo)", "(sudo-rs)", "(sudo.ws)"}, comm)
}

func (s sudoProcess) read(file string) ([]string, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", s.pid, file))
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// callerEnvironment returns the environment that sudo was started with, and on
// top of it any NAME=value that sudo's command line set.
func (s sudoProcess) callerEnvironment() ([]string, error) {
	env, err := s.read("environ")
	if err != nil {
		return nil, fmt.Errorf("reading the environment of sudo's caller needs CAP_SYS_PTRACE: %w", err)
	}
	words, err := s.read("cmdline")
	// The caller can kill sudo while this process is frozen, until another user's process has its id.
	if os.Getppid() != s.pid {
		return nil, errors.New("the sudo that started egressd has ended")
	}
	for _, variable := range os.Environ() {
		if slices.Contains(words, variable) {
			name, value, _ := strings.Cut(variable, "=")
			env = setVariable(env, name, value)
		}
	}
	return env, err
}

// giveTerminal makes sudo's pseudo-terminal the user's, as their own is. sudo
// made it root's, and then `echo >/dev/stderr` fails.
func (s sudoProcess) giveTerminal(who account) {
	for fd := range 3 {
		// Only the controlling terminal tells its session.
		if session, err := unix.IoctlGetUint32(fd, unix.TIOCGSID); s.ownTerminal && err == nil && int(session) == s.pid && isPseudoTerminal(fd) {
			_ = unix.Fchown(fd, int(who.UID), -1)
		}
	}
}

// isPseudoTerminal tells /dev/pts/N from /dev/tty, which is everybody's.
func isPseudoTerminal(fd int) bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.DEVPTS_SUPER_MAGIC
}
