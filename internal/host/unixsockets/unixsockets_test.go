package unixsockets

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

func TestMain(m *testing.M) { lab.Isolate(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pinGuard(t *testing.T, name string) (*loader.Guard, cgroup.Group) {
	group, kernel := must(cgroup.Ensure(name)), must(loader.Create(name))
	t.Cleanup(func() {
		kernel.Close()
		_ = loader.Remove(name)
	})
	return kernel, group
}

func TestTheKernelsRulesAgreeWithThePolicy(t *testing.T) {
	kernel, _ := pinGuard(t, "agent.slice")
	names := []string{"@a", "@a/b", "/a", "/ab", "/a/b", "/a/b/c", "/var/x", "/run/a", "/var/run/a", "/var/run/a/b", "/run/docker.sock", "/run/systemd/notify"}
	rules := append([]string{"/a/", "/a/b/", "/run/", "/var/", "/var/run/a/", "/run/systemd/"}, names...)
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		layer := policy.Layer{
			Mode:   &policy.Setting[policy.Mode]{Value: policy.Mode(random.IntN(len(policy.ModeWords)))},
			Strict: &policy.Setting[bool]{Value: random.IntN(4) > 0},
		}
		for range random.IntN(5) {
			list := []policy.List{policy.DenyList, policy.ExemptList}[random.IntN(2)]
			must(0, layer.Add(list, "unix:"+rules[random.IntN(len(rules))], policy.Source{}))
		}
		p := must(policy.New(layer))
		must(0, Stage(kernel, p))
		for _, name := range names {
			for _, own := range []bool{false, true} {
				want := !p.Decide(policy.Target{Proto: policy.Unix, Host: name, Own: own}).Verdict.Passes()
				if got := kernel.SocketRuleFor(name).Refuses(!own, 1); got != want {
					t.Fatalf("%s (own: %v) under %v: the kernel's rule refuses: %v", name, own, layer.Rules, got)
				}
			}
		}
	}
}

func TestBothSearchesTellWhoseASocketIs(t *testing.T) {
	l := lab.New(t)
	_, group := pinGuard(t, "agent.slice")
	outside := must(net.Listen("unix", "/run/outside"))
	defer outside.Close()
	l.Cgroup("agent.slice/service").Start("python3", "-c",
		`import socket, time; s = socket.socket(socket.AF_UNIX); s.bind("/run/own"); s.listen(); print("up", flush=True); time.sleep(600)`).Await("up")

	search := Search{Guard: group}
	found := must(search.Find())
	if i := slices.IndexFunc(found, func(s Socket) bool { return s.Name == "/run/own" }); i < 0 || found[i].Holder != "python3" {
		t.Errorf("the holder is not named in %v", found)
	}
	for _, sockets := range [][]Socket{found, must(search.locate(must(listByDiagnostics(group))))} {
		var got []string
		for _, s := range sockets {
			got = append(got, fmt.Sprint(s.Paths, s.Outside))
		}
		if !slices.Contains(got, "[/run/outside] true") || !slices.Contains(got, "[/run/own] false") {
			t.Errorf("got %q", got)
		}
	}
}

func TestAnotherAgentCannotCrowdTheSearch(t *testing.T) {
	l := lab.New(t)
	_, group := pinGuard(t, "agent.slice")
	pinGuard(t, "flood")
	flood := l.Cgroup("flood")
	for i := range 2000 {
		socket := must(flood.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0))
		t.Cleanup(func() { unix.Close(socket) })
		must(0, unix.Bind(socket, &unix.SockaddrUnix{Name: fmt.Sprint("@flood", i)}))
	}
	const services = 300 // more than one read of an iterator holds
	for i := range services {
		service := must(net.Listen("unix", fmt.Sprint("/run/service", i)))
		t.Cleanup(func() { service.Close() })
	}
	deep := "/run" + strings.Repeat("/d", 40)
	must(0, os.MkdirAll(deep, 0o755))
	service := must(net.Listen("unix", deep+"/s"))
	defer service.Close()
	found := must((&Search{Guard: group}).Find())
	if len(found) != services+1+256 || !slices.ContainsFunc(found, func(s Socket) bool { return slices.Contains(s.Paths, deep+"/s") }) {
		t.Errorf("%d sockets were listed, and the first is %v", len(found), found[0])
	}
}
