//go:build linux

package node

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	nri "github.com/containerd/nri/pkg/api"

	"github.com/egressd/egressd/cgroup"
)

// podCgroup matches the last part of a pod's cgroup under both of kubelet's drivers: podUID, and
// kubepods-besteffort-podUID.slice with underscores in the UID. A static pod's UID has no dashes.
var podCgroup = regexp.MustCompile(`^(?:.*-)?pod([0-9a-f_-]{32,36})(?:\.slice)?$`)

// podUID returns the UID of the pod whose cgroup has that name, or "" for any other cgroup.
func podUID(cgroupName string) string {
	if match := podCgroup.FindStringSubmatch(path.Base(cgroupName)); match != nil {
		return strings.ReplaceAll(match[1], "_", "-")
	}
	return ""
}

func parentOf(sandbox *nri.PodSandbox) string {
	return strings.TrimPrefix(sandbox.GetLinux().GetCgroupParent(), "/")
}

// cgroupOf returns the cgroup that holds all of a pod's containers, and a process in it: the
// sandbox's if that lives. Containers can outlast their sandbox by the pod's whole grace period.
func cgroupOf(sandbox *nri.PodSandbox) (group cgroup.Group, pid int, err error) {
	parent := parentOf(sandbox)
	if podUID(parent) != sandbox.GetUid() {
		return group, 0, fmt.Errorf("the cgroup %q is not this pod's own: kubelet needs cgroupsPerQOS", parent)
	}
	if group, err = cgroup.Resolve(parent); err != nil {
		return group, 0, err
	}
	if own, err := cgroup.Of(int(sandbox.GetPid())); err == nil && group.ID != 0 && group.Contains(own) {
		return group, int(sandbox.GetPid()), nil
	}
	if pids, _ := group.Procs(); len(pids) > 0 {
		return group, pids[0], nil
	}
	return group, 0, fmt.Errorf("%w in the cgroup %s", errNotRunning, group.Name)
}

var errNotRunning = errors.New("nothing of the pod is running")

// checkGuardable repeats what admission checked, by what the runtime really made.
func (o Options) checkGuardable(sandbox *nri.PodSandbox) error {
	if handler := sandbox.GetRuntimeHandler(); handler != "" && !slices.Contains(o.Runtimes, handler) {
		return fmt.Errorf("the runtime handler %q is not among the chart's runtimes", handler)
	}
	if !slices.ContainsFunc(sandbox.GetLinux().GetNamespaces(), func(ns *nri.LinuxNamespace) bool { return ns.GetType() == "network" }) {
		return errors.New("it shares the node's network")
	}
	return nil
}
