//go:build linux

package doctor

import (
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/container"
	"github.com/egressd/egressd/internal/host/unixsockets"
	"github.com/egressd/egressd/internal/sandbox"
	"github.com/egressd/egressd/loader"
)

const (
	checkExemptSockets = "exempt-sockets"
	useRun             = "start the agent with `egressd run`"
)

// level says which hooks close the ways out through this machine, and what they leave open.
func (r *report) level(level loader.Level) {
	said := "the level is " + level.String()
	switch {
	case level.SkipsHooks():
		r.add("level", Warn, said+" on a preemptible kernel, so a busy process that `egressd run` did not start can now and then "+
			"open a socket of another family, such as vsock, or leave a delegated cgroup", "add bpf to the kernel's lsm= list, or "+useRun)
	case level != loader.CgroupOnly:
		r.add("level", OK, said+": being in the cgroup is enough", "")
	default:
		r.add("level", Warn, said+", so a process that `egressd run` did not start can reach Unix sockets outside the guard, and trace its user's other processes",
			useRun)
	}
}

// weakestLevel names what this kernel lacks of the checks that stand in for the machine-wide hooks.
func (r *report) weakestLevel(why error) {
	r.add("machine-hooks", Warn, "there are no machine-wide hooks: "+strings.ReplaceAll(why.Error(), "\n", "; "), "")
	r.socketFamilies()
	if !loader.Supported().UnixPaths && !sandbox.CanScopeAbstractSockets() {
		r.add("unix-hooks", Warn, "abstract Unix sockets are open even under `egressd run`, and a hidden socket gives no event", "use Linux 6.7 or later")
	}
}

// services names the services here that would act for the agent, if it can reach them.
func (r *report) services(kernel *loader.Guard, group cgroup.Group) {
	var refused, open []string
	for _, path := range unixsockets.Services() {
		if info, err := os.Stat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
			continue
		}
		if kernel.SocketRuleFor(path).Refuses(true, boottime.Now()) {
			refused = append(refused, path)
		} else {
			open = append(open, path)
		}
	}
	if len(open) > 0 {
		r.add(checkExemptSockets, Warn, "the policy lets the agent use "+strings.Join(open, ", "), "forget their exemptions, and use lock mode with strict on")
	}
	if len(refused) > 0 && kernel.Level() == loader.CgroupOnly {
		r.add("unix-sockets", Warn, "a process that `egressd run` did not start can, through a symbolic link, reach "+strings.Join(refused, ", "),
			"start the agent with `egressd run --cgroup "+group.Name+" -- COMMAND`, or in a container that mounts none of them")
	}
}

func (r *report) rawSockets(group cgroup.Group, level loader.Level) {
	names, err := container.WithRawSockets(group, container.Capabilities(level.FatalCapabilities()))
	if !r.require("raw-sockets", err) {
		return
	}
	if len(names) == 0 {
		r.add("raw-sockets", OK, "no process in it can send packets past the hooks", "")
		return
	}
	message, fix := container.RawSocketWarning(names)
	r.add("raw-sockets", Fail, message, fix)
}

// proveMachineHooks tries, from inside a guard, what only the machine-wide hooks can refuse.
func (r *report) proveMachineHooks(inside cgroup.Group, kernel *loader.Guard, paused bool) error {
	dir, err := os.MkdirTemp("/run", "egressd-doctor-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", path)
	if err != nil {
		return err
	}
	defer listener.Close()
	checks := []struct {
		name, what   string
		openByChoice bool
	}{
		{"unix-holder", "a Unix socket outside the guard, by another name,", paused || !kernel.SocketRuleFor(path).Refuses(true, boottime.Now())},
		{"packet", "a packet socket", false},
		{"trace", "the memory of a process outside the guard", false},
	}
	attempts := []attempt{{Network: "unix", Address: dir + "/./socket"}, {Network: "packet"}, {Network: "parent"}}
	controls, err := probe(nil, attempts)
	if err != nil {
		return err
	}
	outcomes, err := probe(&inside, attempts)
	if err != nil {
		return err
	}
	for i, c := range checks {
		switch {
		case controls[i].Error != "":
			r.add(c.name, OK, c.what+" is out of reach even without a guard", "")
		case outcomes[i].Error != "":
			r.add(c.name, OK, c.what+" is refused", "")
		case c.openByChoice:
			r.add(c.name, Warn, c.what+" is open, as the policy says", "use lock mode with strict on")
		default:
			r.add(c.name, Fail, c.what+" CAN BE REACHED", "")
		}
	}
	return nil
}
