package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

const rescanInterval = 2 * time.Second

// supervise starts the init in group, and stands for the command until it ends.
func supervise(p plan, group cgroup.Group, spec Spec) (status int, err error) {
	signals := make(chan os.Signal, len(relayed))
	for _, sig := range relayed {
		if !slices.Contains(p.Ignored, sig.(syscall.Signal)) {
			signal.Notify(signals, sig)
		}
	}
	// Handled and unheeded, it would make a write from the background spin.
	defer signal.Ignore(unix.SIGTTOU)
	defer signal.Stop(signals)

	init, socket, err := startInit(group)
	if err != nil {
		return statusFailed, fmt.Errorf("starting the sandbox in cgroup %q needs root with CAP_SYS_ADMIN, and clone3: %w", group.Name, err)
	}
	defer socket.Close()
	j := newJob(group, newLink(socket))
	j.continued = spec.Continued
	defer unix.Close(int(j.tty))
	p.Foreground = j.shouldLend()
	_ = j.init.Encode(p) // if the init has died, the wait tells how
	if spec.Rescan != nil {
		defer j.keepHiding(spec.Rescan)()
	}

	last, reported := j.follow(signals)
	if last.Left.Count > 0 {
		defer j.awaitLeftovers(last.Left, init, signals, spec.Notify)()
	}
	// This returns once the kernel has killed the rest of the PID namespace.
	state, err := init.Wait()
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

// startInit returns the init and the supervisor's end of the link to it. The
// init is born in the cgroup, since a socket keeps the cgroup that made it.
func startInit(group cgroup.Group) (*os.Process, *os.File, error) {
	dir, err := os.Open(group.Path)
	if err != nil {
		return nil, nil, err
	}
	defer dir.Close()
	if found, _ := identify(int(dir.Fd()), ""); found.inode != group.ID {
		return nil, nil, errors.New("the cgroup was replaced, and the new one may have no guard")
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "init"), os.NewFile(uintptr(ends[1]), "supervisor")
	defer theirs.Close()
	init, err := os.StartProcess("/proc/self/exe", []string{initName}, &os.ProcAttr{
		Env:   []string{},
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, linkFD: theirs},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWPID | unix.CLONE_NEWNS,
			UseCgroupFD: true,
			CgroupFD:    int(dir.Fd()),
			Setpgid:     true, // out of the way of the terminal's signals
		},
	})
	if err != nil {
		return nil, nil, errors.Join(err, ours.Close())
	}
	return init, ours, nil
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

// keepHiding rescans apart from follow, so that a slow answer delays no signal.
func (j *job) keepHiding(rescan func() []string) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for ticks := time.Tick(rescanInterval); ; {
			select {
			case <-ticks:
				j.send(order{Hide: rescan()}) // an Encoder is safe to share
			case <-quit:
				return
			}
		}
	}()
	return func() { quit <- struct{}{} }
}
