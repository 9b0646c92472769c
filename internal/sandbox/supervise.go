package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// supervise starts the init in group, and stands for the command until it ends.
func supervise(p plan, group cgroup.Group, sockets *hostSockets, spec Spec) (status int, err error) {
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
	if p.Hiding != nil {
		defer sockets.keepHiding(p, j.send)() // an Encoder is safe to share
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
	init, err := startWithoutRawNetwork("/proc/self/exe", []string{initName}, &os.ProcAttr{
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

// startWithoutRawNetwork starts a process that lacks the capabilities for which the
// machine-wide hooks would take it for a container, and kill it.
func startWithoutRawNetwork(path string, args []string, attributes *os.ProcAttr) (process *os.Process, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // never unlocked, so the thread is not used again
		err = errors.Join(unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_NET_RAW, 0, 0, 0), unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_NET_ADMIN, 0, 0, 0), setEffective(true))
		if err == nil {
			process, err = os.StartProcess(path, args, attributes)
		}
	}()
	<-done
	return process, err
}
