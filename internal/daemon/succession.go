//go:build linux

package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

// An upgrade starts the new binary as a child, which takes the guard over, so a binary that cannot
// serve changes nothing. The process that the user or systemd started, the main one, stays for the
// connections that it carries. When those have ended it executes the new binary and takes the guard
// back in the same way. Each other process ends with its last connection, or with the main one.
const (
	// successionVariable holds the main process's id and the guard's name, or trialWord.
	successionVariable = "EGRESSD_SUCCESSION"
	trialWord          = "trial"
	// A successor writes readyWord, or why it failed, to reportDescriptor.
	reportDescriptor = 3
	readyWord        = "ready"
)

// Upgrader replaces the process that serves a guard.
type Upgrader func(*Served) (control.Reply, error)

// Succession is this process's place among those that serve one `egressd attach`.
type Succession struct {
	// TakesOver says that a daemon is running, from which this process is to take Guard.
	TakesOver bool
	Guard     registry.Entry
	// IsTrial says that this process is only to report whether it could start.
	IsTrial bool

	main      int
	report    *os.File
	upgrading sync.Mutex // held until an upgrade has been answered
	reaping   sync.Once
}

// JoinSuccession finds out why this process was started.
func JoinSuccession() *Succession {
	text := os.Getenv(successionVariable)
	_ = os.Unsetenv(successionVariable) // the name is valid
	main, name, found := strings.Cut(text, " ")
	s := &Succession{TakesOver: found, Guard: registry.Entry{Name: name}, IsTrial: text == trialWord, main: os.Getpid()}
	if s.TakesOver {
		s.main, _ = strconv.Atoi(main)
		s.reapSuccessors()
	}
	if s.IsTrial || !s.IsMain() {
		syscall.CloseOnExec(reportDescriptor)
		s.report = os.NewFile(reportDescriptor, "report")
	}
	if !s.IsMain() {
		go s.endWithMain()
	}
	return s
}

// IsMain reports whether this is the process that the user or systemd started.
func (s *Succession) IsMain() bool { return s.main == os.Getpid() }

// Report tells the process that started this one whether it serves.
func (s *Succession) Report(err error) {
	if s.report == nil {
		return
	}
	if err != nil {
		fmt.Fprint(s.report, err)
	} else {
		fmt.Fprint(s.report, readyWord)
	}
	s.report.Close()
	s.report = nil
}

// endWithMain ends this process as if it were the main one that was killed.
func (s *Succession) endWithMain() {
	if main, err := unix.PidfdOpen(s.main, 0); err == nil {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(main), Events: unix.POLLIN}}, -1)
		}
	}
	os.Exit(1)
}

// EndMain tells the main process that the guard's daemon is ending on purpose.
func (s *Succession) EndMain() {
	if !s.IsMain() {
		_ = unix.Kill(s.main, unix.SIGTERM) // it may be ending already
	}
}

// Upgrade starts the binary again with args, and returns once that has taken the guard.
func (s *Succession) Upgrade(served *Served, args []string) (reply control.Reply, _ error) {
	s.upgrading.Lock()
	reply.Sent = s.upgrading.Unlock
	binary, err := os.Executable()
	if err == nil && s.IsMain() {
		err = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	}
	if err != nil {
		return reply, err
	}
	s.reapSuccessors()
	successor := exec.Command(binary, args...)
	successor.Stdout, successor.Stderr = os.Stdout, os.Stderr
	if err := startAndAwait(successor, fmt.Sprint(s.main, " ", served.entry)); err != nil {
		return reply, staysAsItIs(served.entry, err)
	}
	defer successor.Process.Release() //nolint:errcheck // reapSuccessors waits for it
	select {
	case <-served.Done():
	case <-time.After(time.Second):
		_ = successor.Process.Kill()
		return reply, staysAsItIs(served.entry, errors.New("the new daemon found another cgroup to guard"))
	}
	if s.IsMain() && !served.Lingering() {
		reply.SettlesIn, reply.Successor = s.main, successor.Process.Pid
	}
	return reply, nil
}

func staysAsItIs(entry registry.Entry, cause error) error {
	return fmt.Errorf("%w\nthe daemon of %s stays as it is, since a new one could not start", cause, entry)
}

// startAndAwait starts a successor, and waits for its report. After an error it has ended.
func startAndAwait(successor *exec.Cmd, role string) error {
	report, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer report.Close()
	successor.ExtraFiles = []*os.File{theirs}
	successor.Env = append(os.Environ(), "NOTIFY_SOCKET=", successionVariable+"="+role)
	err = successor.Start()
	if theirs.Close(); err != nil {
		return err
	}
	_ = report.SetDeadline(time.Now().Add(handoverPatience)) // a pipe takes one
	said, _ := io.ReadAll(io.LimitReader(report, 64<<10))
	if string(said) == readyWord {
		return nil
	}
	_, _ = successor.Process.Kill(), successor.Wait()
	return errors.New(cmp.Or(string(said), successor.Path+" did not start as a daemon"))
}

// reapSuccessors waits for the children that are egressd too. After an exec their ids are not known.
func (s *Succession) reapSuccessors() {
	s.reaping.Do(func() {
		ended := make(chan os.Signal, 1)
		signal.Notify(ended, unix.SIGCHLD)
		go func() {
			for own, _ := os.ReadFile("/proc/self/comm"); ; <-ended {
				processes, _ := filepath.Glob("/proc/[1-9]*")
				for _, process := range processes {
					if comm, _ := os.ReadFile(process + "/comm"); string(comm) == string(own) {
						pid, _ := strconv.Atoi(filepath.Base(process))
						_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil) // most are not this process's children
					}
				}
			}
		}()
	})
}
