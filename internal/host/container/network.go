package container

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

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
