//go:build linux

package daemon

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/registry"
)

// endPatience is how long the main process waits for the serving one to end, or to say that it is ending.
const endPatience = 2 * time.Second

// StandBy is the life of a process whose guard another serves, while busy says that it is needed.
// The main process passes signals on meanwhile, and afterwards executes the binary again with args.
func (s *Succession) StandBy(entry registry.Entry, busy func() bool, signals <-chan os.Signal, args []string) error {
	s.upgrading.Lock() // the command that asked for the upgrade gets its answer first
	defer s.upgrading.Unlock()
	for polls := time.Tick(lingerPoll); ; {
		switch {
		case !entry.HasDaemon():
			return s.afterLastDaemon(entry, signals)
		case busy():
		case !s.IsMain():
			return nil
		default:
			s.takeBack(entry, args)
			polls = time.Tick(time.Second)
		}
		select {
		case <-polls:
		case received := <-signals:
			if s.IsMain() {
				passOn(entry, received.(syscall.Signal))
			}
			if received != syscall.SIGHUP {
				return nil
			}
		}
	}
}

// takeBack returns if the binary on disk is not the one that serves, and so may not work.
func (s *Succession) takeBack(entry registry.Entry, args []string) {
	binary, _ := os.Executable()
	onDisk, diskErr := os.Stat(binary)
	serving, servingErr := os.Stat(fmt.Sprintf("/proc/%d/exe", daemonOf(entry)))
	if diskErr == nil && servingErr == nil && os.SameFile(onDisk, serving) {
		signal.Ignore(unix.SIGHUP) // or a reload could end the process before it has its handlers again
		role := fmt.Sprint(successionVariable, "=", s.main, " ", entry)
		_ = syscall.Exec(binary, append(os.Args[:1:1], args...), append(os.Environ(), role))
	}
}

// daemonOf returns the id of the process that serves a guard, or 0.
func daemonOf(entry registry.Entry) int {
	reply, _ := entry.Insist(control.Request{Op: control.OpFile})
	return reply.PID
}

func passOn(entry registry.Entry, received syscall.Signal) {
	pid := daemonOf(entry)
	if pid == 0 || unix.Kill(pid, received) != nil || received == syscall.SIGHUP {
		return
	}
	for deadline := time.Now().Add(endPatience); unix.Kill(pid, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// afterLastDaemon fails unless the daemon ended on purpose, so that systemd restarts one that died.
func (s *Succession) afterLastDaemon(entry registry.Entry, signals <-chan os.Signal) error {
	if !s.IsMain() {
		return nil
	}
	select {
	case <-signals:
	case <-time.After(endPatience):
		if slices.Contains(registry.All(), entry) {
			return fmt.Errorf("the process that served %s has died; the guard stays", entry)
		}
	}
	return nil
}
