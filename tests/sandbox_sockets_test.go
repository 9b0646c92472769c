package tests

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// sandboxDial defines a shell function that says of each path whether a service answered there.
const sandboxDial = `dial() { /usr/bin/python3 -Sc '
import socket, sys
for path in sys.argv[1:]:
    with socket.socket(socket.AF_UNIX) as s:
        print("refused" if s.connect_ex(path.replace("@", "\0")) else s.recv(16).decode())
' "$@"; }
`

// standIn is a service that counts its clients.
type standIn struct {
	net.Listener
	clients *atomic.Int32
}

func (s sandboxLab) standIn(path string) standIn {
	isFile := path[0] == '/'
	if isFile {
		s.check(os.MkdirAll(filepath.Dir(path), 0o755))
	}
	listener, err := net.Listen("unix", path)
	s.check(err)
	s.t.Cleanup(func() { _ = listener.Close() })
	if isFile {
		s.check(os.Chmod(path, 0o666))
	}
	service := standIn{listener, new(atomic.Int32)}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			service.clients.Add(1)
			_, _ = conn.Write([]byte("served"))
			_ = conn.Close()
		}
	}()
	return service
}

// onlyOutsideReaches shows that dev is served at each of paths, and is not in the sandbox.
func (s sandboxLab) onlyOutsideReaches(service standIn, paths []string, flags ...string) {
	s.t.Helper()
	script := sandboxDial + "dial " + strings.Join(paths, " ")
	each := func(word string) string { return strings.TrimSpace(strings.Repeat(word+" ", len(paths))) }
	s.prints(s.run(script, flags...), each("refused"))
	s.prints(s.user.Shell(script), each("served"))
	if got := int(service.clients.Load()); got != len(paths) {
		s.t.Errorf("%s had %d clients, and the control was %d of them", service.Addr(), got, len(paths))
	}
}

func TestSandboxHidesServices(t *testing.T) {
	s := newSandboxLab(t)
	sibling := s.user.Start("sleep", "600")
	for _, path := range []string{
		"/run/docker.sock",
		"/run/dbus/system_bus_socket",
		"/run/systemd/resolve/io.systemd.Resolve",
		"/run/user/4711/bus",
		"/run/user/4711/systemd/private",
		"/run/tailscale/tailscaled.sock",
		"/run/user/4711/vscode-ipc.sock",
	} {
		service := s.standIn(path)
		s.user.Run("ln", "-sfn", path, "/tmp/link").OK()
		s.onlyOutsideReaches(service, []string{
			path, "/var" + path, "/run/." + strings.TrimPrefix(path, "/run"), "/tmp/link", fmt.Sprintf("/proc/%d/root%s", sibling.PID, path),
		})
	}
}

func TestSandboxReportsARefusedSocket(t *testing.T) {
	s := newSandboxLab(t)
	s.Attach("")
	for _, name := range []string{"/run/docker.sock", "/tmp/.X11-unix/X0", "@/tmp/.X11-unix/X0"} {
		s.onlyOutsideReaches(s.standIn(name), []string{name}, "--cgroup", "agent.slice")
		s.Eventually("an event that names "+name+" and its holder", func() bool {
			for line := range strings.Lines(s.Egressd("tail", "--json", "--since", "1h", "--no-follow").OK().Stdout) {
				var e struct{ Reason, Host, Holder string }
				if json.Unmarshal([]byte(line), &e) == nil && e.Reason == "unix-socket" && e.Host == name && e.Holder == "tests.test" {
					return true
				}
			}
			return false
		})
	}
}

func TestSandboxHidesASocketThatIsMadeLater(t *testing.T) {
	s := newSandboxLab(t)
	const path = sandboxHome + "/deep/editor.sock"
	p := s.user.Start(sandboxCommand(sandboxDial + "echo started >&2; ln -s " + path + " /tmp/link; until test -c " + path + "; do sleep 0.01; done; dial /tmp/link @later")...)
	p.Await("started")
	abstract, file := s.standIn("@later"), s.standIn(path)
	s.prints(p.Wait(), "refused refused")
	s.onlyOutsideReaches(file, []string{"/tmp/link"})
	s.onlyOutsideReaches(abstract, []string{"@later"})
}

func TestAnAgentsSocketsAndDescriptorsHinderNobody(t *testing.T) {
	s := newSandboxLab(t)
	docker := s.standIn("/run/docker.sock")
	flooded, other := s.Attach(""), s.Cgroup("other.slice").Attach("")
	flooded.Start("python3", "-c", `
import os, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (20000, 20000))
held = [socket.socket(socket.AF_UNIX) for _ in range(17000)]
for i, s in enumerate(held):
    s.bind(("\0/cc-daemon/%d" if i % 2 else "/tmp/flood%d") % i)
    s.listen()
for _ in range(20):
    if os.fork() == 0: time.sleep(600)
print("flooding", flush=True)
time.sleep(600)`).Await("flooding")

	for _, guard := range []*lab.Guard{flooded, other} {
		guard.Control("deny", "unix:/run/another.sock").OK()
		guard.Control("status").OK()
		s.prints(s.run(sandboxDial+"dial /run//docker.sock", "--cgroup", guard.Name), "refused")
	}
	s.onlyOutsideReaches(docker, []string{"/run//docker.sock"})
}

func TestSandboxHidesASocketThatIsMadeAgain(t *testing.T) {
	s := newSandboxLab(t)
	const path = "/run/containerd/containerd.sock"
	first := s.standIn(path)
	s.user.Shell("ln -s " + path + " /tmp/link").OK()
	p := s.user.Start(sandboxCommand(sandboxDial + "echo started >&2; until test -e /run/containerd/back; do sleep 0.01; done; dial /tmp/link")...)
	p.Await("started")

	s.check(first.Close())
	s.check(os.Remove(filepath.Dir(path)))
	second := s.standIn(path)
	s.Write("/run/containerd/back", "")
	s.prints(p.Wait(), "refused")
	s.onlyOutsideReaches(second, []string{"/tmp/link"})
}

func TestSandboxFollowsUnixRules(t *testing.T) {
	for _, form := range []string{"own guard", "shared guard"} {
		t.Run(form, func(t *testing.T) {
			s := newSandboxLab(t)
			s.standIn("/run/docker.sock")
			s.standIn("/run/postgresql/socket")
			denied, bus := s.standIn("/tmp/helper.sock"), s.standIn("/run/dbus/system_bus_socket")
			const policy = "exempt = ['unix:/run/docker.sock', 'unix:/run/postgresql/', 'unix:/tmp/']\ndeny = ['unix:/tmp/helper.sock']\n"
			flags := []string{"--policy", s.Write("unix.toml", policy)}
			if form == "shared guard" {
				flags = []string{"--cgroup", s.Attach(policy).Name}
			}
			s.prints(s.run(sandboxDial+"dial /run/docker.sock /var/run/docker.sock /run/postgresql/socket", flags...), "served served served")
			s.onlyOutsideReaches(denied, []string{"/tmp/helper.sock", "/tmp/./helper.sock"}, flags...)
			s.onlyOutsideReaches(bus, []string{"/run/dbus/./system_bus_socket"}, flags...)
		})
	}
}

func TestSandboxHidesOtherTmuxServers(t *testing.T) {
	s := newSandboxLab(t)
	for _, server := range []string{"-L default", "-S /tmp/home/shared"} {
		s.user.Shell("tmux " + server + " new -d; ln -sfn $(tmux " + server + " display -p '#{socket_path}') /tmp/link").OK()
		for _, way := range []string{server, "-S /tmp/link"} {
			work := "tmux " + way + " run-shell 'touch /tmp/done'"
			s.run(work).Fails()
			s.user.Shell("test ! -e /tmp/done; " + work + "; rm /tmp/done").OK()
		}
	}
	s.prints(s.run("tmux -L own new -d -s mine; tmux -L own ls -F '#S'"), "mine")
}

func TestSandboxHidesAnSSHMaster(t *testing.T) {
	s := newSandboxLab(t)
	// Each connection gets an sshd of its own, on a pipe.
	s.user.Shell(`cd; ssh-keygen -qN '' -t ed25519 -f key
		cat >config <<-END
			ProxyCommand /usr/sbin/sshd -i -f /dev/null -h $HOME/key -o AuthorizedKeysFile=$HOME/key.pub -o StrictModes=no
			IdentityFile $HOME/key
			StrictHostKeyChecking no
		END
		ln -s master link`).OK()
	late := s.user.Start(sandboxCommand("echo started; until test -c ~/master; do sleep 0.05; done; ! ssh -S ~/link -o ProxyCommand=false server touch /tmp/done")...)
	late.Await("started")
	s.user.Start("ssh", "-F", sandboxHome+"/config", "-MN", "-S", sandboxHome+"/master", "server")
	late.Wait().OK()

	for _, socket := range []string{"~/master", "~/link"} {
		work := "ssh -S " + socket + " -o ProxyCommand=false server touch /tmp/done"
		s.run(work).Fails()
		s.user.Shell("test ! -e /tmp/done; " + work + "; rm /tmp/done").OK()
	}
}
