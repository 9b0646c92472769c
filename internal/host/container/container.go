// Package container finds Docker and Podman containers, the names by which they
// know each other, and the ones that could send packets past a guard.
package container

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/loader"
)

const (
	// engineTimeout bounds a command's wait for an engine, which may have to start first.
	engineTimeout = 15 * time.Second
	shortIDLength = 12
)

// Container is a running container.
type Container struct {
	Name string
	// Engine is "docker" or "podman".
	Engine string
	// PID is the container's first process.
	PID int
	// Group holds every process of the container, those of `exec` included.
	Group cgroup.Group
}

var (
	validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]*$`)
	// groupPattern matches a container's cgroup under the systemd and cgroupfs drivers.
	groupPattern = regexp.MustCompile(`^(docker-|libpod-|libpod-payload-|libpod-conmon-)?([0-9a-f]{64})(?:\.scope)?$`)
)

// Find looks up a running container of root's Docker or Podman by its name or
// id. One that could send packets past a guard, or outrun it, is returned with an error.
func Find(ctx context.Context, name string) (Container, error) {
	name = strings.TrimPrefix(strings.TrimSpace(name), "/")
	if !validName.MatchString(name) {
		return Container{}, fmt.Errorf("%q is no container's name: give one that `docker ps` or `podman ps` shows", name)
	}
	engine, found, err := askEngines(ctx, name)
	if err != nil {
		return Container{}, err
	}
	c := Container{Name: found.name(), Engine: engine, PID: found.State.PID}
	if c.Group, err = groupOf(found); err != nil {
		return Container{}, fmt.Errorf("container %q: %w", c.Name, err)
	}
	held, err := rawCapabilitiesIn(c.Group)
	if err != nil {
		return Container{}, fmt.Errorf("container %q: %w", c.Name, err)
	}
	if held != 0 {
		return c, fmt.Errorf("container %q has %s, so it can send packets that no guard sees: "+
			"create it again with `%s run %s`, and without --privileged or a --cap-add that gives it back",
			c.Name, held.join("CAP_", " and "), engine, held.join("--cap-drop=", " "))
	}
	restart := found.HostConfig.RestartPolicy.Name
	if restart == "" || restart == "no" {
		return c, nil
	}
	if level, _ := loader.AvailableLevel(); !level.HoldsRemadeCgroups() {
		return c, fmt.Errorf("container %q restarts by itself (--restart=%s), and on this machine it would be unguarded for a moment each time: "+
			"create it again with `%s run --cgroup-parent=agent.slice`, or with --restart=no", c.Name, restart, engine)
	}
	return c, nil
}

// askEngines refuses a name that both engines run: guarding the wrong one would leave the other open.
func askEngines(ctx context.Context, name string) (engine string, found details, err error) {
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	var reasons []error
	for _, candidate := range engines {
		d, err := candidate.inspect(ctx, name)
		switch {
		case err != nil:
			reasons = append(reasons, fmt.Errorf("%s: %w", candidate.name, err))
		case d.State.PID == 0:
			reasons = append(reasons, fmt.Errorf("%[1]s: it is stopped; start it with `%[1]s start %[2]s`", candidate.name, name))
		case engine == "":
			engine, found = candidate.name, d
		case d.ID != found.ID: // Podman can also answer on Docker's socket.
			return "", details{}, fmt.Errorf("both Docker and Podman run a container %q: give its id, %s or %s",
				name, shortID(found.ID), shortID(d.ID))
		}
	}
	if engine == "" {
		return "", details{}, fmt.Errorf("no container %q is running (a rootless one is out of root's sight: give its cgroup with --cgroup)\n%w",
			name, errors.Join(reasons...))
	}
	return engine, found, nil
}

// groupOf checks the engine's pid against the kernel, as it may be that of another machine or namespace.
func groupOf(d details) (cgroup.Group, error) {
	g, err := cgroup.Of(d.State.PID)
	if err != nil {
		return cgroup.Group{}, err
	}
	p := locate(g.Name)
	if p.id != d.ID {
		return cgroup.Group{}, errors.New("it has no cgroup of its own here: run egressd on the engine's machine, and the container without --cgroups=disabled")
	}
	return cgroup.Resolve(p.group)
}

// place is the container that a cgroup lies in. The zero value is none.
type place struct {
	id    string
	group string
	// monitor marks Podman's conmon, which is the engine's process and not the container's.
	monitor bool
}

func (p place) isPodman() bool { return strings.HasPrefix(path.Base(p.group), "libpod-") }

// locate takes the outermost match, because a container may name the groups below its own.
func locate(groupName string) place {
	elements := strings.Split(groupName, "/")
	for i, element := range elements {
		if match := groupPattern.FindStringSubmatch(element); match != nil {
			return place{id: match[2], group: strings.Join(elements[:i+1], "/"), monitor: match[1] == "libpod-conmon-"}
		}
	}
	return place{}
}

func shortID(id string) string {
	return id[:min(len(id), shortIDLength)]
}
