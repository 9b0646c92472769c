//go:build stress

package stress

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// maxNamespaces is how many network namespaces a daemon serves, its own included.
const maxNamespaces = 256

func TestManyNetworkNamespaces(t *testing.T) {
	s := busyScene(t)
	s.keepResolving()
	sandboxes := s.startNamespaces(size(maxNamespaces+44, 20), size(100, 50))
	s.awaitAll(sandboxes, "answered")
	s.wantListedHostsWork()
	s.guard.Control("reload").OK()
	s.wantBoundedMemory()

	s.stopAll(sandboxes...)
	s.awaitNoNamespaces()
	s.finish()
}

// startNamespaces has the agent make network namespaces that seem to have a way out, with enough
// addresses that maxNamespaces of them overfill the kernel's table. Once the daemon serves as many
// as it will, each looks up new names, prints "answered" and stays.
func (s *scene) startNamespaces(count, names int) (sandboxes []*lab.Process) {
	s.t.Helper()
	setup := "link set lo up\nlink add near type veth peer name far\nlink set near up\nlink set far up\n"
	for i := range 20 {
		setup += fmt.Sprintf("addr add 10.9.0.%d/24 dev near\n", 2+i)
	}
	script := fmt.Sprintf("ip -batch %s; echo ready; cat; %s names %d %s %s; exec sleep %.0f",
		s.Write("namespace.ip", setup+"route add default via 10.9.0.1\n"),
		s.Build("tests/stress/agent"), names, stubResolver, wildcard, floodPatience.Seconds())
	gate, opener, err := os.Pipe()
	must(s.t, err)
	defer gate.Close()
	defer opener.Close()
	for range count {
		cmd := s.guard.Command("unshare", "--net", "sh", "-ec", script)
		cmd.Stdin = gate
		sandbox := s.Start(cmd)
		sandbox.Await("ready")
		sandboxes = append(sandboxes, sandbox)
	}
	s.Eventually("the daemon to serve the namespaces", func() bool { return s.status().Daemon.Namespaces >= min(1+count, maxNamespaces) })
	return sandboxes
}

func (s *scene) awaitNoNamespaces() {
	s.t.Helper()
	s.Eventually("the daemon to let go of the namespaces", func() bool { return s.status().Daemon.Namespaces == 1 })
}

func (s *scene) stopAll(processes ...*lab.Process) {
	s.t.Helper()
	for _, process := range processes {
		process.Stop(syscall.SIGKILL)
	}
}
