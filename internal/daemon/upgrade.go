//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/control"
	"github.com/egressd/egressd/internal/gateway"
	"github.com/egressd/egressd/internal/registry"
)

// Upgrade has a guard's daemon start again from its replaced binary, and returns once the new one
// serves. Its error is control.ErrNoDaemon if there is none to upgrade.
func Upgrade(entry registry.Entry) error {
	before, err := entry.Insist(control.Request{Op: control.OpFile})
	if err != nil {
		return err
	}
	if _, err := os.Stat(entry.HandoverSocket()); errors.Is(err, fs.ErrNotExist) {
		withdraw, err := handOverFor(entry, before.PID)
		if err != nil {
			return staysAsItIs(entry, err)
		}
		defer withdraw()
	}
	reply, err := control.Call(entry, control.Request{Op: control.OpUpgrade})
	if errors.Is(err, control.ErrNoDaemon) {
		return fmt.Errorf("%s stays guarded, but its daemon ended during the upgrade: start it with `%s`", entry, entry.Restart())
	} else if err != nil {
		return err
	}
	serves := func(pid int) bool {
		now, err := control.Call(entry, control.Request{Op: control.OpFile})
		return err == nil && !now.Started.Equal(before.Started) && (pid == 0 || now.PID == pid)
	}
	if !within(handoverPatience, func() bool { return serves(0) }) {
		return fmt.Errorf("%s stays guarded, but its new daemon did not start, so lookups fail: see the daemon's output", entry)
	}
	if reply.SettlesIn != 0 && within(handoverPatience, func() bool { return serves(reply.SettlesIn) }) {
		within(time.Second, func() bool { return unix.Kill(reply.Successor, 0) != nil })
	}
	return nil
}

func within(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// handOverFor stands in for a daemon of the first release, which closes its listeners and starts
// its successor with no check. This process tries the new binary first, and keeps the listeners
// open until the successor asks for them.
func handOverFor(entry registry.Entry, pid int) (withdraw func(), _ error) {
	proc := "/proc/" + strconv.Itoa(pid)
	binary, binaryErr := os.Readlink(proc + "/exe")
	line, lineErr := os.ReadFile(proc + "/cmdline")
	if err := errors.Join(binaryErr, lineErr); err != nil {
		return nil, err
	}
	trial := exec.Command(strings.TrimSuffix(binary, " (deleted)"), strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:]...)
	trial.Dir = proc + "/cwd"
	if err := startAndAwait(trial, trialWord); err != nil {
		return nil, err
	}
	_ = trial.Wait() // it has reported
	listeners, err := listenersOf(pid)
	if err != nil {
		return nil, err
	}
	left := inheritance{listeners: listeners}
	offer, err := listenForSuccessor(entry)
	if err != nil {
		left.closeSockets()
		return nil, err
	}
	offered, _ := os.Stat(entry.HandoverSocket())
	go eachSuccessor(offer, func(next successor) { _ = next.give(left) }) // the caller sees whether it serves
	return func() {
		offer.Close()
		left.closeSockets()
		if now, err := os.Stat(entry.HandoverSocket()); err == nil && os.SameFile(offered, now) {
			os.Remove(entry.HandoverSocket())
		}
	}, nil
}

// listenersOf copies the gateways' listeners out of a process.
func listenersOf(pid int) (listeners []*os.File, _ error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(process)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	for _, descriptor := range descriptors {
		number, _ := strconv.Atoi(descriptor.Name())
		if fd, err := unix.PidfdGetfd(process, number, 0); err == nil {
			file := os.NewFile(uintptr(fd), "listener")
			if _, isListener := gateway.TagOf(file); isListener {
				listeners = append(listeners, file)
			} else {
				file.Close()
			}
		}
	}
	return listeners, err
}
