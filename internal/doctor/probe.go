//go:build linux

package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/event"
)

// probePatience is how long the probe waits for each answer, all of which come from this machine.
const probePatience = time.Second

// attempt is one thing for the probe to send.
type attempt struct {
	Network, Address string
	Payload          []byte
	// WantsReply has the probe wait for an answer.
	WantsReply bool
}

// outcome is what the probe saw.
type outcome struct {
	Error string
	Reply []byte
}

// ProbeMain does not return in the process that doctor starts inside a cgroup.
func ProbeMain() {
	if os.Args[0] != event.ProbeName {
		return
	}
	runtime.LockOSThread() // events carry the name of the thread
	_ = os.WriteFile("/proc/thread-self/comm", []byte(event.ProbeName), 0)
	var attempts []attempt
	if json.NewDecoder(os.Stdin).Decode(&attempts) != nil {
		os.Exit(2)
	}
	outcomes := make([]outcome, len(attempts))
	for i, a := range attempts {
		var err error
		if outcomes[i].Reply, err = a.try(); err != nil {
			outcomes[i].Error = err.Error()
		}
	}
	_ = json.NewEncoder(os.Stdout).Encode(outcomes)
	os.Exit(0)
}

func (a attempt) try() ([]byte, error) {
	switch a.Network { // the process ends soon, and closes these
	case "raw":
		_, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMP)
		return nil, err
	case "packet":
		_, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return nil, err
	case "parent":
		_, err := os.Open(fmt.Sprintf("/proc/%d/mem", os.Getppid()))
		return nil, err
	}
	conn, err := net.DialTimeout(a.Network, a.Address, probePatience)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probePatience))
	if _, err := conn.Write(a.Payload); err != nil || !a.WantsReply {
		return nil, err
	}
	reply := make([]byte, 512)
	size, err := conn.Read(reply)
	return reply[:size], err
}

// probe makes the attempts from a new process, in group unless that is nil, and in the calling
// thread's network namespace.
func probe(group *cgroup.Group, attempts []attempt) (outcomes []outcome, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	input, err := json.Marshal(attempts)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Args, cmd.Env, cmd.Stdin = []string{event.ProbeName}, []string{}, bytes.NewReader(input)
	if group != nil {
		dir, err := os.Open(group.Path)
		if err != nil {
			return nil, err
		}
		defer dir.Close()
		cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	}
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("run the probe: %w", err)
	}
	err = json.Unmarshal(output, &outcomes)
	return outcomes, err
}
