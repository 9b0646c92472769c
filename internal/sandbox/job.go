package sandbox

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/egressd/egressd/cgroup"
)

var (
	// groupSignals are those that a terminal sends, so they go on to the
	// command's whole process group.
	groupSignals = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH}
	// relayed are all that the supervisor takes on the command's behalf.
	relayed = append([]os.Signal{
		unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGCONT, unix.SIGTTIN, unix.SIGTTOU,
	}, groupSignals...)
)

// orphanPause slows a command that keeps asking for a terminal which no shell
// is left to give it.
const orphanPause = 100 * time.Millisecond

// job makes two process groups act as the one that the shell knows. The command
// needs its own, since it could not name a group outside its PID namespace. So
// the terminal is lent to it, signals follow it in, and its stops come back out.
type job struct {
	tty   terminal
	group cgroup.Group
	init  link
	// eager lends the terminal whenever the job has it. Otherwise, as in a
	// pipeline that ends in a pager, it goes to whichever side asks for it.
	eager bool
	// heldToEnd is set if the terminal was taken back after the command had ended.
	heldToEnd bool
	continued func() // Spec.Continued
}

func newJob(group cgroup.Group, init link) *job {
	return &job{tty: openTerminal(), group: group, init: init, eager: term.IsTerminal(0) && term.IsTerminal(1)}
}

// send drops errors: if the init has gone, the end of its reports says so.
func (j *job) send(o order) { _ = j.init.Encode(o) }

func (j *job) shouldLend() bool { return j.eager && j.tty.ours() }

// reclaim takes the terminal back if the sandbox has it, or had it to the end.
func (j *job) reclaim() bool {
	holder := j.tty.foreground()
	if holder == 0 || j.tty.ours() {
		return false
	}
	if !errors.Is(unix.Kill(-holder, 0), unix.ESRCH) {
		if group, err := cgroup.Of(holder); err != nil || !j.group.Contains(group) {
			return false
		}
	}
	j.tty.give(unix.Getpgrp())
	return true
}

func wantsTerminal(sig os.Signal) bool { return sig == unix.SIGTTIN || sig == unix.SIGTTOU }

// relay acts on a signal that the supervisor got.
func (j *job) relay(sig syscall.Signal) {
	switch {
	case sig == unix.SIGCONT:
		j.resume(j.shouldLend())
	case !wantsTerminal(sig):
		j.send(order{Signal: sig, WholeGroup: slices.Contains(groupSignals, os.Signal(sig))})
	case j.reclaim() || j.tty.ours():
		// A neighbour in the pipeline was stopped for using the terminal.
		j.eager = false
		_ = unix.Kill(0, unix.SIGCONT)
	default:
		j.send(order{Signal: sig, WholeGroup: true})
	}
}

func (j *job) resume(foreground bool) {
	j.send(order{Foreground: foreground, Signal: unix.SIGCONT, WholeGroup: true})
}

// stopped follows the command into a stop, and out of it.
func (j *job) stopped(sig syscall.Signal) {
	if wantsTerminal(sig) && j.tty.ours() {
		j.resume(true)
		return
	}
	held := j.reclaim()
	if sig == unix.SIGSTOP {
		if !held {
			return // not job control: whoever stopped it will continue it, and not us
		}
		sig = unix.SIGTSTP // as some editors suspend themselves
	}
	if held || wantsTerminal(sig) {
		signalNeighbours(sig)
	}
	if suffer(sig); j.continued != nil {
		j.continued()
	}
	if wantsTerminal(sig) && !j.tty.ours() {
		time.Sleep(orphanPause)
	}
	j.resume(j.shouldLend())
}

// interrupted is set once Ctrl-C has killed a command.
var interrupted atomic.Bool

// ended returns the exit status for a command that has ended.
func (j *job) ended(wait syscall.WaitStatus) int {
	held := j.reclaim() || j.heldToEnd
	if !wait.Signaled() {
		return wait.ExitStatus()
	}
	if wait.Signal() == unix.SIGINT && (held || j.tty.ours()) {
		interrupted.Store(true)
		if held {
			signalNeighbours(unix.SIGINT) // the script or make that ran egressd missed the key
		}
	}
	return 128 + int(wait.Signal())
}

// Exit ends the process with the status that Run returned. If Ctrl-C killed the
// command it dies of SIGINT too, since only that makes a shell leave its loop.
func Exit(status int) {
	if interrupted.Load() {
		suffer(unix.SIGINT)
	}
	os.Exit(status)
}
