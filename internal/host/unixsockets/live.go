package unixsockets

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/egressd/egressd/cgroup"
)

const sshMaster = "ssh master"

// services maps a process's comm, which the kernel cuts at 15 bytes, to what it
// is. systemd is not here: it also holds the sockets of every service that it
// starts on demand, and most of those are harmless.
var services = map[string]string{
	"tmux: server":    "tmux",
	"tmux":            "tmux",
	"screen":          "screen",
	"ssh":             sshMaster,
	"dbus-daemon":     "bus",
	"dbus-broker":     "bus",
	"dockerd":         "Docker",
	"com.docker.back": "Docker",
	"containerd":      "containerd",
	"podman":          "Podman",
	"buildkitd":       "BuildKit",
	"codex":           "Codex",
	"zellij":          "Zellij",
}

// namedServices tells a service by its socket's name, where the holder's comm
// says nothing: Claude Code's may be a version number, and systemd listens for
// the services that it starts on demand. dirmngr fetches keys for gpg.
var namedServices = map[string]*regexp.Regexp{
	"Claude Code": regexp.MustCompile(`/cc-(daemon|socks)(-\d+)?/`),
	"Codex":       regexp.MustCompile(`/codex-daemon-\d+/`),
	"dirmngr":     regexp.MustCompile(`/S\.dirmngr$`),
	"LXD":         regexp.MustCompile(`/lxd(-user)?/unix\.socket$`),
	"Incus":       regexp.MustCompile(`/incus/unix\.socket(\.user)?$`),
	"libvirt":     regexp.MustCompile(`/libvirt/(libvirt|virt[a-z]+d)-sock$`),
}

func serviceNamed(name string) string {
	for service, pattern := range namedServices {
		if pattern.MatchString(name) {
			return service
		}
	}
	return ""
}

// sshDraft ends the name that an ssh master binds. It then links the socket to
// its ControlPath, and the kernel goes on reporting the first name.
var sshDraft = regexp.MustCompile(`\.[0-9A-Za-z]{16}$`)

// owner is a service that listens on one socket.
type owner struct {
	service string
	path    string
	group   cgroup.Group
}

func (f *Finder) findLive(guard cgroup.Group) ([]Socket, error) {
	names, err := listeners()
	if err != nil {
		return nil, fmt.Errorf("listing Unix sockets needs the kernel's unix_diag (modprobe unix_diag): %w", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.learn(names); err != nil {
		return nil, fmt.Errorf("finding who listens on Unix sockets: %w", err)
	}
	var live []Socket
	for _, o := range f.owners {
		if o.service != "" && !guard.Contains(o.group) {
			live = append(live, Socket{Path: o.path, Service: o.service, Present: true})
		}
	}
	return live, nil
}

// learn brings f.owners into line with the sockets that listen now.
func (f *Finder) learn(names map[uint32]string) error {
	owners := make(map[uint32]owner, len(names))
	fresh, named := map[uint32]string{}, map[uint32]string{}
	for inode, name := range names {
		o, known := f.owners[inode]
		owners[inode] = o
		if known {
			continue
		}
		fresh[inode] = name
		if serviceNamed(name) != "" {
			named[inode] = name
		}
	}
	if len(fresh) > 0 {
		processes, err := os.ReadDir("/proc")
		if err != nil {
			return err
		}
		for _, process := range processes {
			if pid, err := strconv.Atoi(process.Name()); err == nil {
				claim(pid, fresh, named, owners)
			}
		}
	}
	f.owners = owners
	return nil
}

// claim records pid as the owner of the sockets that it holds: any of names if it
// is one of the services, else only the named. A process that ends meanwhile holds none.
func claim(pid int, names, named map[uint32]string, owners map[uint32]owner) {
	proc := "/proc/" + strconv.Itoa(pid)
	comm, _ := os.ReadFile(proc + "/comm")
	service := services[strings.TrimSuffix(string(comm), "\n")]
	if service == "" {
		names = named
	}
	if len(names) == 0 {
		return
	}
	group, err := cgroup.Of(pid)
	if err != nil {
		return
	}
	descriptors, _ := os.ReadDir(proc + "/fd")
	for _, fd := range descriptors {
		target, _ := os.Readlink(proc + "/fd/" + fd.Name())
		var inode uint32
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil && names[inode] != "" {
			owners[inode] = owner{service: cmp.Or(service, serviceNamed(names[inode])), path: clientPath(proc, service, names[inode]), group: group}
		}
	}
}

// clientPath turns the name that a process bound into the one its clients use.
func clientPath(proc, service, name string) string {
	if strings.HasPrefix(name, "@") {
		return name
	}
	if service == sshMaster {
		name = sshDraft.ReplaceAllString(name, "")
	}
	if filepath.IsAbs(name) {
		return name
	}
	dir, _ := os.Readlink(proc + "/cwd")
	return filepath.Join("/", dir, name)
}
