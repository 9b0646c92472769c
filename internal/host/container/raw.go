package container

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
)

// Capabilities is a set, as /proc/PID/status prints it.
type Capabilities uint64

const (
	// netRaw opens AF_PACKET sockets.
	netRaw Capabilities = 1 << unix.CAP_NET_RAW
	// netAdmin makes tunnels and NAT rules, which change a packet after the hooks have passed it.
	netAdmin Capabilities = 1 << unix.CAP_NET_ADMIN
)

func (c Capabilities) join(prefix, separator string) string {
	var names []string
	if c&netRaw != 0 {
		names = append(names, prefix+"NET_RAW")
	}
	if c&netAdmin != 0 {
		names = append(names, prefix+"NET_ADMIN")
	}
	return strings.Join(names, separator)
}

// String names the two that matter here, as --cap-drop does.
func (c Capabilities) String() string { return c.join("", ",") }

// process is one that may be able to send packets that no cgroup hook sees.
type process struct {
	pid       int
	status    []byte
	container place
	held      Capabilities
}

// WithRawSockets names what in g holds any of these capabilities over a network:
// containers by name, and other processes as "comm[pid]".
func WithRawSockets(g cgroup.Group, fatal Capabilities) ([]string, error) {
	processes, err := rawProcesses(g, fatal)
	return namesOf(context.Background(), processes), err
}

// RawSocketWarning words the result of WithRawSockets, and its remedy.
func RawSocketWarning(names []string) (message, fix string) {
	const shown = 10
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if len(names) > shown {
		list += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return "these hold CAP_NET_RAW or CAP_NET_ADMIN, so they can send packets that the guard never sees: " + list,
		"start them as another user than root, or with --cap-drop=NET_RAW --cap-drop=NET_ADMIN"
}

func namesOf(ctx context.Context, processes []process) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	named := map[place]bool{}
	for _, p := range processes {
		if p.container.id == "" {
			names = append(names, fmt.Sprintf("%s[%d]", field(p.status, "Name"), p.pid))
		} else if !named[p.container] {
			named[p.container] = true
			names = append(names, nameOf(ctx, p.container))
		}
	}
	slices.Sort(names)
	return names
}

func rawCapabilitiesIn(g cgroup.Group) (Capabilities, error) {
	processes, err := rawProcesses(g, netRaw|netAdmin)
	var held Capabilities
	for _, p := range processes {
		held |= p.held
	}
	return held, err
}

func rawProcesses(g cgroup.Group, fatal Capabilities) ([]process, error) {
	pids, err := g.Procs()
	if err != nil {
		return nil, err
	}
	var found []process
	for _, pid := range pids {
		p, err := examine(pid, fatal)
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH): // it has ended
		case err != nil:
			return nil, fmt.Errorf("reading the capabilities of process %d: %w", pid, err)
		case p.held != 0 && p.reachesNetwork():
			found = append(found, p)
		}
	}
	return found, nil
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

func examine(pid int, fatal Capabilities) (process, error) {
	g, err := cgroup.Of(pid)
	if err != nil {
		return process{}, err
	}
	p := process{pid: pid, container: locate(g.Name)}
	if p.container.monitor {
		return process{}, nil
	}
	if p.status, err = os.ReadFile(procFile(pid, "status")); err != nil {
		return process{}, err
	}
	// A container can reach its whole bounding set, through sudo or `exec --user root`.
	set := "CapPrm"
	if p.container.id != "" {
		set = "CapBnd"
	}
	bits, err := strconv.ParseUint(field(p.status, set), 16, 64)
	p.held = Capabilities(bits) & fatal
	return p, err
}

func (p process) reachesNetwork() bool {
	dir := procFile(p.pid, "")
	return ownsNetwork(dir) && hasInterface(dir)
}

// isContainers reports whether an engine started p, and gave it the capabilities that it has now.
// Until then a runtime's process has all of the runtime's. What the container starts by itself may
// have more, in a user namespace whose packets stay inside the guard.
func (p process) isContainers() bool {
	parent, _ := strconv.Atoi(field(p.status, "PPid"))
	group, err := cgroup.Of(parent)
	if p.container.id == "" || err != nil || locate(group.Name) == p.container {
		return false
	}
	parentStatus, _ := os.ReadFile(procFile(parent, "status"))
	inherited, _ := strconv.ParseUint(field(parentStatus, "CapBnd"), 16, 64)
	kept, _ := strconv.ParseUint(field(p.status, "CapBnd"), 16, 64)
	// Runtimes drop them one by one, in order. A privileged container drops none.
	return inherited&^kept > uint64(netRaw|(netRaw-1)) || strings.Contains(field(p.status, "NSpid"), "\t") && hasExecuted(p.pid)
}

// hasExecuted reports whether a process has run a program since it was forked.
func hasExecuted(pid int) bool {
	const flagsField, forkedNoExec = 6, 0x40
	stat, _ := os.ReadFile(procFile(pid, "stat"))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= flagsField {
		return false
	}
	flags, err := strconv.ParseUint(fields[flagsField], 10, 32)
	return err == nil && flags&forkedNoExec == 0
}

func field(status []byte, name string) string {
	for line := range strings.Lines(string(status)) {
		if value, ok := strings.CutPrefix(line, name+":\t"); ok {
			return strings.TrimSuffix(value, "\n")
		}
	}
	return ""
}
