package unixsockets

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serve has a process of that name hold a listening socket, in dir.
func serve(t *testing.T, comm, dir, name string) (pid int) {
	t.Helper()
	t.Chdir(dir)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name})
	check(t, err)
	listener.SetUnlinkOnClose(false)
	file, err := listener.File()
	check(t, err)
	cmd := exec.Command("sh", "-c", `printf %s "$0" >/proc/self/comm; echo; read line`, comm)
	cmd.ExtraFiles = []*os.File{file}
	stdin, err := cmd.StdinPipe()
	check(t, err)
	named, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _, _ = stdin.Close(), cmd.Wait() })
	_, err = named.Read(make([]byte, 1))
	check(t, err)
	check(t, file.Close())
	check(t, listener.Close())
	return cmd.Process.Pid
}

func find(t *testing.T, f *Finder, guard cgroup.Group, path string) Socket {
	t.Helper()
	sockets, err := f.Find(guard)
	check(t, err)
	if i := slices.IndexFunc(sockets, func(s Socket) bool { return s.Path == path }); i >= 0 {
		return sockets[i]
	}
	return Socket{}
}

var elsewhere = cgroup.Group{Name: "agent.slice"}

func TestWellKnownSockets(t *testing.T) {
	check(t, os.MkdirAll("/run/user/4321", 0o700))
	serve(t, "systemd", "/run", "/run/docker.sock")
	for _, want := range []Socket{
		{Path: "/run/docker.sock", Service: "Docker", Present: true},
		{Path: "/var/run/docker.sock", Service: "Docker", Present: true},
		{Path: "/var/run/nscd/socket", Service: "nscd", Quiet: true},
		{Path: "/run/avahi-daemon/socket", Service: "Avahi", Quiet: true},
		{Path: "/run/snapd.socket", Service: "snapd"},
		{Path: "/run/user/4321/bus", Service: "user bus"},
		{Path: "/run/user/0/systemd/private", Service: "systemd --user"},
	} {
		if got := find(t, new(Finder), elsewhere, want.Path); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestLiveSocketsComeAndGo(t *testing.T) {
	var f Finder
	dir := t.TempDir()
	for _, folder := range []string{"cc-daemon-7", "lxd", "incus", "libvirt"} {
		check(t, os.MkdirAll("/run/"+folder, 0o700))
	}
	for _, c := range []struct{ comm, bound, path, service string }{
		{"tmux: server", dir + "/default", dir + "/default", "tmux"},
		{"tmux: server", "relative", dir + "/relative", "tmux"},
		{"tmux: server", "two\nlines", dir + "/two\nlines", "tmux"},
		{"ssh", "me@host:22.AbCdEfGh01234567", dir + "/me@host:22", "ssh master"},
		{"dbus-daemon", "@/tmp/dbus-x", "@/tmp/dbus-x", "bus"},
		{"codex", "chosen", dir + "/chosen", "Codex"},
		{"2.1.358", "/run/cc-daemon-7/control.sock", "/run/cc-daemon-7/control.sock", "Claude Code"},
		{"systemd", "/run/S.dirmngr", "/run/S.dirmngr", "dirmngr"},
		{"systemd", "/run/S.gpg-agent", "/run/S.gpg-agent", ""},
		{"systemd", "/run/lxd/unix.socket", "/run/lxd/unix.socket", "LXD"},
		{"systemd", "/run/incus/unix.socket.user", "/run/incus/unix.socket.user", "Incus"},
		{"systemd", "/run/libvirt/virtqemud-sock", "/run/libvirt/virtqemud-sock", "libvirt"},
		{"systemd", "/run/libvirt/libvirt-sock-ro", "/run/libvirt/libvirt-sock-ro", ""},
		{"postgres", "database", dir + "/database", ""},
	} {
		t.Run(c.comm, func(t *testing.T) {
			serve(t, c.comm, dir, c.bound)
			for range 2 {
				if got := find(t, &f, elsewhere, c.path); got.Service != c.service {
					t.Errorf("%q: got %+v, want service %q", c.path, got, c.service)
				}
			}
		})
		if got := find(t, &f, elsewhere, c.path); got != (Socket{}) {
			t.Errorf("%+v outlived its server", got)
		}
	}
}

func TestTheAgentsOwnServerIsNoExit(t *testing.T) {
	guard, err := cgroup.Ensure("own.slice")
	check(t, err)
	t.Cleanup(func() { check(t, guard.Destroy()) })
	pid := serve(t, "tmux: server", "/run", "/run/own")
	check(t, os.WriteFile(filepath.Join(guard.Path, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
	var f Finder
	if got := find(t, &f, guard, "/run/own"); got.Present {
		t.Errorf("its own guard got %+v", got)
	}
	if got := find(t, &f, elsewhere, "/run/own"); !got.Present {
		t.Error("another guard did not get it")
	}
}

func BenchmarkFind(b *testing.B) {
	listener, err := net.Listen("unix", "@benchmark")
	check(b, err)
	defer listener.Close()
	var kept Finder
	for name, finder := range map[string]func() *Finder{
		"first": func() *Finder { return new(Finder) },
		"again": func() *Finder { return &kept },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := finder().Find(elsewhere)
				check(b, err)
			}
		})
	}
}
