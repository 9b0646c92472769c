package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// outerVariable names the machine's mount namespace. Its presence marks the second execution.
	outerVariable = "EGRESSD_LAB_OUTER"
	// readyVariable stops a program that starts itself again, as fuzzing does, from redoing the mounts.
	readyVariable = "EGRESSD_LAB_READY"
	// orphanSignal tells the host that the process which would clean up after it has died.
	orphanSignal = unix.SIGPWR
	labPrefix    = "egressd-lab-"
)

// sealed is true in a process that runs inside the lab's namespaces.
var sealed bool

// Isolate is a TestMain that runs the tests in namespaces of their own, with only
// a loopback device, an empty cgroup v2 tree at [CgroupRoot], an empty /run, no bpffs
// and a throwaway /etc that has [CgroupOnlyFile]. It needs no other program, so it
// works in a bare virtual machine.
func Isolate(m interface{ Run() int }) {
	enter(nil)
	os.Exit(m.Run())
}

// Main is like [Isolate], but first builds egressd, unless $EGRESSD_BINARY names it.
func Main(m interface{ Run() int }) {
	enter(provideBinary)
	os.Exit(m.Run())
}

// enter returns only in the sealed process. prepare runs before the seal, while
// the machine's network is still there, and gets a folder that lasts as long as the lab.
func enter(prepare func(scratch string) error) {
	if os.Getenv(socketsVariable) != "" {
		exitOn(serveSockets())
		os.Exit(0)
	}
	if os.Getenv(outerVariable) == "" {
		status, err := supervise(prepare)
		exitOn(err)
		os.Exit(status)
	}
	exitOn(furnish())
	sealed = true
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

// supervise runs this program again inside the seal, then removes all that it left.
func supervise(prepare func(string) error) (status int, err error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("making namespaces and cgroups needs root: use make test, or go test -exec sudo")
	}
	home, err := ownCgroup()
	if err != nil {
		return 0, err
	}
	sweep(home)
	name := labPrefix + strconv.Itoa(os.Getpid())
	group, scratch := filepath.Join(home, name), filepath.Join(os.TempDir(), name)
	if err := os.Mkdir(group, 0o755); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, destroyCgroup(group), os.RemoveAll(scratch)) }()
	if prepare != nil {
		if err := os.Mkdir(scratch, 0o755); err != nil {
			return 0, err
		}
		if err := prepare(scratch); err != nil {
			return 0, err
		}
	}
	return runSealed(group)
}

// sweep removes the empty cgroups and the folders of labs whose supervisor was killed.
func sweep(home string) {
	groups, _ := filepath.Glob(filepath.Join(home, labPrefix+"*"))
	for _, group := range groups {
		name := filepath.Base(group)
		pid, err := strconv.Atoi(strings.TrimPrefix(name, labPrefix))
		gone := err == nil && (pid == os.Getpid() || errors.Is(unix.Kill(pid, 0), unix.ESRCH))
		if gone && !populated(group) && removeCgroup(group) == nil {
			_ = os.RemoveAll(filepath.Join(os.TempDir(), name))
		}
	}
}

func runSealed(group string) (int, error) {
	dir, err := os.Open(group)
	if err != nil {
		return 0, err
	}
	defer dir.Close()
	outer, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), outerVariable+"="+outer)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		UseCgroupFD: true,
		CgroupFD:    int(dir.Fd()),
		// Unshared after the clone, so that the new cgroup is the namespace's root.
		Unshareflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWCGROUP | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		Pdeathsig:    orphanSignal,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread, not the process.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("entering new namespaces: %w", err)
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s)
		}
	}()
	_ = cmd.Wait() // The status says it all.
	return exitStatus(cmd.ProcessState), nil
}

// furnish puts the machine's cgroups, pins and service sockets out of sight.
func furnish() error {
	if own, err := os.Readlink("/proc/self/ns/mnt"); err != nil || own == os.Getenv(outerVariable) {
		return fmt.Errorf("not in a new mount namespace: unset %s", outerVariable)
	}
	if os.Getenv(readyVariable) != "" {
		return nil
	}
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting /sys: %w", err)
	}
	err := errors.Join(
		mount("sysfs", "/sys", ""),
		mount("cgroup2", CgroupRoot, ""),
		mount("tmpfs", "/run", "mode=755"),
		mountEtc(),
		unix.Sethostname([]byte(hostname)),
		raiseLoopback(),
	)
	if err != nil {
		return err
	}
	dieWithSupervisor()
	return os.Setenv(readyVariable, "1")
}

func dieWithSupervisor() {
	orphaned := make(chan os.Signal, 1)
	signal.Notify(orphaned, orphanSignal)
	go func() {
		<-orphaned
		_ = destroyChildren(CgroupRoot)
		_ = killCgroup(CgroupRoot) // Refused where the tree is mounted with nsdelegate.
		os.Exit(1)
	}()
}

func mount(kind, target, options string) error {
	if err := unix.Mount(kind, target, kind, 0, options); err != nil {
		return fmt.Errorf("mounting %s on %s: %w", kind, target, err)
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
