package unixsockets

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

var systemSockets = []Socket{
	{Service: "Docker", Path: "/run/docker.sock"},
	{Service: "containerd", Path: "/run/containerd/containerd.sock"},
	{Service: "containerd", Path: "/run/containerd/containerd.sock.ttrpc"},
	{Service: "containerd", Path: "/run/docker/containerd/containerd.sock"},
	{Service: "containerd", Path: "/run/k3s/containerd/containerd.sock"},
	{Service: "Podman", Path: "/run/podman/podman.sock"},
	{Service: "CRI-O", Path: "/run/crio/crio.sock"},
	{Service: "BuildKit", Path: "/run/buildkit/buildkitd.sock"},
	{Service: "snapd", Path: "/run/snapd.socket"},
	{Service: "systemd", Path: "/run/systemd/private"},
	{Service: "systemd", Path: "/run/systemd/io.systemd.Manager"},
	{Service: "system bus", Path: "/run/dbus/system_bus_socket"},
	{Service: "systemd-resolved", Path: "/run/systemd/resolve/io.systemd.Resolve", Quiet: true},
	{Service: "systemd-resolved", Path: "/run/systemd/resolve/io.systemd.Resolve.Monitor"},
	{Service: "nscd", Path: "/run/nscd/socket", Quiet: true},
	{Service: "Avahi", Path: "/run/avahi-daemon/socket", Quiet: true},
}

// userSockets lie below each user's runtime directory.
var userSockets = []Socket{
	{Service: "user bus", Path: "bus"},
	{Service: "systemd --user", Path: "systemd/private"},
	{Service: "systemd --user", Path: "systemd/io.systemd.Manager"},
	{Service: "Docker", Path: "docker.sock"},
	{Service: "Podman", Path: "podman/podman.sock"},
}

const (
	runtimeDirs = "/run/user"

	// The range of people's accounts, as login.defs has it by default.
	firstUID, lastUID = 1000, 60000
	// maxAccounts keeps the list short on a machine with many accounts. Those
	// past it are listed from the moment that they log in.
	maxAccounts = 16
)

func wellKnown() []Socket {
	sockets := slices.Clone(systemSockets)
	for _, uid := range users() {
		for _, s := range userSockets {
			s.Path = path.Join(runtimeDirs, uid, s.Path)
			sockets = append(sockets, s)
		}
	}
	for i := range sockets {
		sockets[i].Present = isSocket(sockets[i].Path)
	}
	return sockets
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
