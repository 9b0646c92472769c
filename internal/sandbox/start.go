package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// Init is a sandbox's first process. It does nothing until Run sends it a plan, and ends when this
// process does, or when its cgroup is destroyed.
type Init struct {
	process *os.Process
	socket  *os.File // the supervisor's end of the link
}

// StartInit starts an init in group, which need not be guarded yet. The init takes some
// milliseconds to get ready, in which the caller can do other work.
func StartInit(group cgroup.Group) (*Init, error) {
	init, err := startInit(group)
	if err != nil {
		return nil, fmt.Errorf("starting the sandbox in cgroup %q needs root with CAP_SYS_ADMIN, and clone3: %w", group.Name, err)
	}
	return init, nil
}

// startInit has the init born in the cgroup, since a socket keeps the cgroup that made it.
func startInit(group cgroup.Group) (*Init, error) {
	dir, err := os.Open(group.Path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if found, _ := identify(int(dir.Fd()), ""); found.inode != group.ID {
		return nil, errors.New("the cgroup was replaced, and the new one may have no guard")
	}
	// A blocking read would hold one of Go's processors, for up to 10 ms in a process that has been idle.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "init"), os.NewFile(uintptr(ends[1]), "supervisor")
	defer theirs.Close()
	process, err := startWithoutRawNetwork("/proc/self/exe", []string{initName}, &os.ProcAttr{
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
		return nil, errors.Join(err, ours.Close())
	}
	return &Init{process, ours}, nil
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
