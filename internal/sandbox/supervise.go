package sandbox

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// supervise sends the init its plan, and stands for the command until it ends.
func supervise(p plan, init *Init, group cgroup.Group, sockets *hostSockets, spec Spec) (status int, err error) {
	signals := make(chan os.Signal, len(relayed))
	for _, sig := range relayed {
		if !slices.Contains(p.Ignored, sig.(syscall.Signal)) {
			signal.Notify(signals, sig)
		}
	}
	// Handled and unheeded, it would make a write from the background spin.
	defer signal.Ignore(unix.SIGTTOU)
	defer signal.Stop(signals)

	j := newJob(group, newLink(init.socket))
	j.continued = spec.Continued
	defer unix.Close(int(j.tty))
	p.Foreground = j.shouldLend()
	_ = j.init.Encode(p) // if the init has died, the wait tells how
	if p.Hiding != nil {
		defer sockets.keepHiding(p, j.send)() // an Encoder is safe to share
	}

	last, reported := j.follow(signals)
	if last.Left.Count > 0 {
		defer j.awaitLeftovers(last.Left, init.process, signals, spec.Notify)()
	}
	// This returns once the kernel has killed the rest of the PID namespace.
	state, err := init.process.Wait()
	switch {
	case err != nil:
		return statusFailed, err
	case !reported:
		last.Wait = state.Sys().(syscall.WaitStatus)
		if !last.Wait.Signaled() {
			last = report{Status: statusFailed, Failure: "the sandbox's init ended early: " + state.String()}
		}
	}
	if status = j.ended(last.Wait); last.Failure != "" {
		return last.Status, errors.New(last.Failure)
	}
	return status, nil
}

// follow returns the init's last report, if it lived to make one.
func (j *job) follow(signals <-chan os.Signal) (last report, reported bool) {
	reports := receive[report](j.init)
	for {
		select {
		case r, alive := <-reports:
			if !r.Wait.Stopped() {
				return r, alive
			}
			j.stopped(r.Wait.StopSignal())
		case sig := <-signals:
			j.relay(sig.(syscall.Signal))
		}
	}
}
