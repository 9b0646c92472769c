//go:build linux

package unixsockets

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// resolvers look names up for libc, which tries them unasked and falls back to DNS. They are refused
// in every mode, since the guard must see each lookup, and without an event.
var resolvers = []string{"/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/run/avahi-daemon/socket"}

// userDatabases is a folder whose every socket libc tries, unasked, for a user that /etc/passwd lacks.
const userDatabases = "/run/systemd/userdb/"

// These services run commands for their clients. The general rule covers them like any other socket.
// But with the cgroup's hooks alone that rule rests on a search, which sees nothing while the daemon
// is dead and does not apply in containers. So their usual names are refused ahead of it.
var (
	systemServices = []string{
		"/run/docker.sock", "/run/containerd/containerd.sock", "/run/containerd/containerd.sock.ttrpc",
		"/run/docker/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock", "/run/podman/podman.sock",
		"/run/crio/crio.sock", "/run/buildkit/buildkitd.sock", "/run/snapd.socket", "/run/systemd/private",
		"/run/systemd/io.systemd.Manager", "/run/dbus/system_bus_socket", "/run/systemd/resolve/io.systemd.Resolve.Monitor",
	}
	userServices = []string{"bus", "systemd/private", "systemd/io.systemd.Manager", "docker.sock", "podman/podman.sock"}
)

const (
	runtimeDirs = "/run/user"

	// The range of people's accounts, as login.defs has it by default.
	firstUID, lastUID = 1000, 60000
	// maxAccounts keeps the list short on a machine with many accounts. The search finds the rest.
	maxAccounts = 16
)

// Services returns the usual paths of the services that would act for an agent, present or not.
func Services() []string {
	return slices.Concat(resolvers, systemServices, ofEachUser(userServices...))
}

// ofEachUser returns the paths of these names in each user's runtime directory.
func ofEachUser(names ...string) (paths []string) {
	for _, uid := range users() {
		for _, name := range names {
			paths = append(paths, path.Join(runtimeDirs, uid, name))
		}
	}
	return paths
}

// users returns the ids of those who have a runtime directory or may get one.
func users() []string {
	uids := []string{"0"}
	passwd, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && len(uids) <= maxAccounts {
			if uid, _ := strconv.Atoi(fields[2]); uid >= firstUID && uid <= lastUID {
				uids = append(uids, fields[2])
			}
		}
	}
	loggedIn, _ := os.ReadDir(runtimeDirs)
	for _, dir := range loggedIn {
		uids = append(uids, dir.Name())
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}
