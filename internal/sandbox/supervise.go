package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// supervise sends the init its plan, and stands for the command until it ends.
func supervise(p plan, init *Init, group cgroup.Group, spec Spec) (status int, err error) {
	var catching sync.WaitGroup
	signals := make(chan os.Signal, len(relayed))
	catching.Go(func() { catch(signals, p.Ignored) }) // it takes as long as the sockets do
	// Handled and unheeded, it would make a write from the background spin.
	defer signal.Ignore(unix.SIGTTOU)
	defer signal.Stop(signals)

	sockets, err := openSockets(spec, group, &p)
	if catching.Wait(); err != nil {
		return statusFailed, fmt.Errorf("closing the Unix sockets outside the guard: %w", err)
	}
	defer sockets.close()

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

// catch has the relayed signals delivered to signals, but for those that are ignored.
func catch(signals chan<- os.Signal, ignored []syscall.Signal) {
	for _, sig := range relayed {
		if !slices.Contains(ignored, sig.(syscall.Signal)) {
			signal.Notify(signals, sig)
		}
	}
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
