package container

import (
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

// capabilities is a set, as /proc/PID/status prints it.
type capabilities uint64

const (
	// netRaw opens AF_PACKET sockets.
	netRaw capabilities = 1 << unix.CAP_NET_RAW
	// netAdmin makes tunnels and NAT rules, which change a packet after the hooks have passed it.
	netAdmin capabilities = 1 << unix.CAP_NET_ADMIN
)

func (c capabilities) join(prefix, separator string) string {
	var names []string
	if c&netRaw != 0 {
		names = append(names, prefix+"NET_RAW")
	}
	if c&netAdmin != 0 {
		names = append(names, prefix+"NET_ADMIN")
	}
	return strings.Join(names, separator)
}

// sandboxInit is the first process of `egressd run`. It stays root, and runs nothing of the agent's.
const sandboxInit = "egressd-init"

// process is one that can send packets that no cgroup hook sees.
type process struct {
	pid       int
	comm      string
	container place
	held      capabilities
}

// WithRawSockets names what in g can send packets that no cgroup hook sees:
// containers by name, and other processes as "comm[pid]".
func WithRawSockets(g cgroup.Group) ([]string, error) {
	processes, err := rawProcesses(g)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), engineTimeout)
	defer cancel()
	var names []string
	named := map[place]bool{}
	for _, p := range processes {
		if p.container.id == "" {
			names = append(names, fmt.Sprintf("%s[%d]", p.comm, p.pid))
		} else if !named[p.container] {
			named[p.container] = true
			names = append(names, nameOf(ctx, p.container))
		}
	}
	slices.Sort(names)
	return names, nil
}

func rawCapabilitiesIn(g cgroup.Group) (capabilities, error) {
	processes, err := rawProcesses(g)
	var held capabilities
	for _, p := range processes {
		held |= p.held
	}
	return held, err
}

func rawProcesses(g cgroup.Group) ([]process, error) {
	pids, err := g.Procs()
	if err != nil {
		return nil, err
	}
	var found []process
	for _, pid := range pids {
		p, err := examine(pid)
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH): // it has ended
		case err != nil:
			return nil, fmt.Errorf("reading the capabilities of process %d: %w", pid, err)
		case p.held != 0:
			found = append(found, p)
		}
	}
	return found, nil
}

func examine(pid int) (process, error) {
	g, err := cgroup.Of(pid)
	if err != nil {
		return process{}, err
	}
	where := locate(g.Name)
	if where.monitor {
		return process{}, nil
	}
	dir := "/proc/" + strconv.Itoa(pid)
	status, err := os.ReadFile(dir + "/status")
	if err != nil {
		return process{}, err
	}
	p := process{pid: pid, comm: field(status, "Name"), container: where}
	if where.id == "" && p.comm == sandboxInit && strings.HasPrefix(field(status, "Uid"), "0\t") {
		return process{}, nil
	}
	// A container can reach its whole bounding set, through sudo or `exec --user root`.
	set := "CapPrm"
	if where.id != "" {
		set = "CapBnd"
	}
	bits, err := strconv.ParseUint(field(status, set), 16, 64)
	if held := capabilities(bits) & (netRaw | netAdmin); held != 0 && ownsNetwork(dir) && hasInterface(dir) {
		p.held = held
	}
	return p, err
}

func field(status []byte, name string) string {
	for line := range strings.Lines(string(status)) {
		if value, ok := strings.CutPrefix(line, name+":\t"); ok {
			return strings.TrimSuffix(value, "\n")
		}
	}
	return ""
}

// ownsNetwork reports whether a process's capabilities count in its network
// namespace. They do not after it has entered a user namespace alone, as
// browsers' sandboxes do. If that cannot be learned, they count.
func ownsNetwork(procDir string) bool {
	var user, owner unix.Stat_t
	if unix.Stat(procDir+"/ns/user", &user) != nil {
		return true
	}
	fd, err := unix.Open(procDir+"/ns/net", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return true
	}
	// Walk from the namespace's owner up to our own user namespace, above which the kernel refuses.
	for {
		above, err := unix.IoctlRetInt(fd, unix.NS_GET_USERNS)
		_ = unix.Close(fd)
		if err != nil {
			return !errors.Is(err, unix.EPERM)
		}
		fd = above
		if unix.Fstat(fd, &owner) != nil || owner.Ino == user.Ino {
			_ = unix.Close(fd)
			return true
		}
	}
}

// hasInterface reports whether a process's network namespace has a device in
// use besides loopback. Tunnel modules put an unused one in every namespace.
func hasInterface(procDir string) bool {
	routes, err := os.ReadFile(procDir + "/net/route")
	if err != nil || strings.Count(string(routes), "\n") > 1 {
		return true
	}
	addresses, _ := os.ReadFile(procDir + "/net/if_inet6") // absent without IPv6
	return strings.Count(string(addresses), "\n") > strings.Count(string(addresses), " lo\n")
}
