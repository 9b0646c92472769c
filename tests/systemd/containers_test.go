//go:build systemd

package systemd

import (
	"fmt"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

const (
	// borrowUsr fills the image "box", which has only links into /usr, with the bed's programs.
	borrowUsr = "--volume /usr:/usr:ro --volume " + lab.CAFile + ":" + lab.CAFile + ":ro"
	// guarded is what the manual adds to `run`.
	guarded = "--cgroup-parent=agent.slice --cap-drop=NET_RAW"
	server  = "busybox httpd -f -p 8000 -h /usr/share/doc/egressd/docs"
	page    = "/install.md"
)

// engine is Docker or Podman in a bed.
type engine struct {
	*system
	name string
}

func (s *system) startEngine(name string) engine {
	s.t.Helper()
	// The bed has no cgroup controllers, and does not let crun raise its limit of locked memory.
	s.Write("/etc/containers/containers.conf", "[containers]\npids_limit = 0\n[engine]\nruntime = \"runc\"\n")
	s.sh(`echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
		echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
		tar -C / -cf /tmp/box.tar bin lib lib64 sbin etc/passwd etc/group
		[ %s = podman ] || systemctl start docker
		%[1]s import /tmp/box.tar box`, name).OK()
	return engine{s, name}
}

func withEachEngine(t *testing.T, body func(engine)) {
	for _, name := range []string{"docker", "podman"} {
		t.Run(name, func(t *testing.T) {
			inBed(t, func(s *system) { body(s.startEngine(name)) })
		})
	}
}

// fresh returns a way to run each script in a new container.
func (e engine) fresh(flags string) func(string) lab.Result {
	return func(script string) lab.Result {
		e.t.Helper()
		return e.sh("%s run --rm %s %s box sh -ec %s", e.name, borrowUsr, flags, quote(script))
	}
}

// start leaves a container running, and returns a way to run scripts in it.
func (e engine) start(name, flags, command string) func(string) lab.Result {
	e.t.Helper()
	e.sh("%s run --detach --stop-signal KILL --name %s %s %s box %s", e.name, name, borrowUsr, flags, command).OK()
	return func(script string) lab.Result {
		e.t.Helper()
		return e.sh("%s exec %s sh -ec %s", e.name, name, quote(script))
	}
}

func (e engine) addNetwork() string {
	e.t.Helper()
	e.sh("%s network create --ipv6 --subnet 172.30.0.0/24 --subnet fd00:c0::/64 work", e.name).OK()
	return " --network work"
}

func TestAContainersFirstLookup(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(`allow = ["listed.test", "*.wild.test"]`)
		// A network of one's own has the engine's resolver: 127.0.0.11 under Docker.
		for n, network := range []string{"", e.addNetwork(), " --network host"} {
			for i := range 8 {
				name := fmt.Sprintf("n%d-%d.wild.test", n, i)
				e.World.Site(name)
				// A static program, which asks once and as soon as it can.
				e.sh("%s run --rm %s %s --env RES_OPTIONS=attempts:1 box busybox wget -qO- http://%s/",
					e.name, borrowUsr, guarded+network, name).OK().Says("hello from " + name)
			}
			e.requireGuarded(e.fresh(guarded + network))
		}
		e.awaitEvent(lab.Event{Verdict: "deny", Reason: "unlisted", Proto: "dns"})
		e.Eventually("the daemon to let go of the containers' networks", func() bool {
			return e.sh("readlink /proc/%s/fd/* | grep ^net: | grep -vF $(readlink /proc/1/ns/net)", e.property(service, "MainPID")).Stdout == ""
		})
	})
}

func TestContainersAcrossARestartOfTheDaemon(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(listedOnly)
		exec := e.start("app", guarded+e.addNetwork(), "sleep 600")
		e.requireGuarded(exec)
		e.sh("systemctl stop %s", service).OK()
		e.requireRefused(exec)
		e.sh("systemctl start %s", service).OK()
		e.requireGuarded(exec)
		e.sh("%s restart app", e.name).OK()
		e.requireGuarded(exec)
	})
}

func TestSiblings(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(listedOnly)
		network := e.addNetwork()
		app := e.start("app", guarded+network, "sleep 600")
		e.start("store", "--network-alias db --ip 172.30.0.9"+network, server)
		e.sh("%s network create apart", e.name).OK()
		e.start("stranger", "--network apart", "sleep 600")
		// With no IPv6 address to be had, glibc goes on to try the search list.
		e.start("cache", "--network apart", "sleep 600")
		e.fresh(guarded + " --network apart")("getent hosts cache").OK()

		for range 5 {
			e.fresh(guarded + network)("getent ahostsv4 store").OK()
		}
		e.fresh(guarded + " --network container:app")("getent ahostsv4 store").OK()
		app("getent ahostsv4 DB").OK().Says("172.30.0.9")
		app("getent ahostsv6 db").OK().Says("fd00:c0::")
		app("getent ahosts stranger").Fails()
		e.awaitEvent(lab.Event{Verdict: "deny", Host: "stranger"})
		e.sh("! egressd tail --since 1h --no-follow | grep -w -e store -e db -e cache").OK()
		for _, name := range []string{"store", "db", "stranger"} {
			if e.World.DNS.Asked(name) {
				t.Errorf("the name %s left the machine", name)
			}
		}

		// A sibling outside the guard could be a proxy, so it is private until it is exempt.
		fetch := "curl -sSf --max-time 30 http://db:8000" + page
		app(fetch).Fails()
		e.sh("egressd exempt %s:8000", map[string]string{"docker": "db", "podman": "db.dns.podman"}[e.name]).OK()
		app(fetch).OK()
		e.requireGuarded(app)
	})
}

func TestIPv6InAContainer(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(listedOnly)
		app := e.start("app", guarded+e.addNetwork(), "sleep 600")
		e.Eventually("IPv6", func() bool { return app("! ip -6 address | grep tentative").Status == 0 })
		app(get("listed.test") + " --ipv6 --write-out '%{remote_ip}'").OK().Says(e.listed.V6.String())
		app("curl -sSf --max-time 30 --ipv6 http://listed.test/").OK()

		unlisted := fmt.Sprintf("curl -sSf --max-time 30 http://[%s]/", e.unlisted.V6)
		app(unlisted).Fails()
		if e.reached(e.unlisted.V6) {
			t.Error("an unlisted IPv6 address was reached")
		}
		e.fresh("--network work")(unlisted + " --retry 5 --retry-all-errors").OK()
	})
}

func TestPublishedPorts(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(listedOnly)
		e.start("web", guarded+" --publish 8080:8000", server)
		e.start("open", "--publish 8081:8000", server)
		fromAfar := func(port int, limit time.Duration) lab.Result {
			return e.World.Run("curl", "-sSf", "--max-time", fmt.Sprint(limit.Seconds()), "http://"+lab.At(lab.Host4, port)+page)
		}
		e.Eventually("the port on this machine", func() bool { return e.sh("curl -sSf --max-time 5 http://127.0.0.1:8080%s", page).Status == 0 })
		e.Eventually("the control", func() bool { return fromAfar(8081, 5*time.Second).Status == 0 })
		fromAfar(8080, time.Second).Fails()

		e.Write(policyFile, "listen = [8000]")
		e.sh("egressd reload").OK()
		fromAfar(8080, 30*time.Second).OK()
	})
}

func TestAttachToARunningContainer(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.install()
		network := e.addNetwork()
		dev := e.start("dev", "--cap-drop=NET_RAW"+network, "sleep 600")
		other := e.start("other", network, "sleep 600")
		dev(get("unlisted.test")).OK()

		e.Outside.Start("egressd", "attach", "--container", "dev", "--allow", "listed.test").Await("guarding")
		e.requireGuarded(dev)
		dev("getent ahosts other").OK()
		other(get("unlisted.test")).OK()

		e.sh("%s restart dev", e.name).OK()
		e.Eventually("the guard to follow", func() bool { return e.sh("egressd status").Status == 0 && dev(get("listed.test")).Status == 0 })
		e.requireGuarded(dev)

		e.sh("egressd detach").OK()
		dev(get("unlisted.test")).OK()

		e.sh("%s stop other; egressd attach --container other", e.name).Exits(2).Says(e.name + " start other")
		e.sh("egressd attach --container absent").Exits(2).Says(`no container "absent"`)
	})
}

func TestContainersWithRawSockets(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.setUp(listedOnly)
		// Its user has no capability, but `exec --user root` would.
		e.start("loose", "--cap-add=NET_RAW --user 1000", "sleep 600")
		e.sh("egressd attach --container loose").Exits(2).Says("CAP_NET_RAW", e.name+" run --cap-drop=NET_RAW")

		// With the cgroup's hooks alone, the daemon stops such a container as it starts.
		for name, c := range map[string]struct{ flags, held string }{
			"sniffer": {"--cap-add=NET_RAW", "NET_RAW"}, "tunneller": {"--cap-drop=NET_RAW --cap-add=NET_ADMIN", "NET_ADMIN"},
			"neighbour": {"--cap-add=NET_RAW --network host", "NET_RAW"}, "both": {"--cap-add=NET_RAW --cap-add=NET_ADMIN", "NET_RAW,NET_ADMIN"},
		} {
			e.fresh("--name " + name + " --cgroup-parent=agent.slice " + c.flags)("sleep 600").Fails()
			e.awaitEvent(lab.Event{Verdict: "deny", Reason: "capability", Host: c.held})
		}
		for _, harmless := range []string{guarded, "--cgroup-parent=agent.slice --cap-add=NET_RAW --network none"} {
			e.fresh(harmless)("sleep 0.2").OK()
		}
		e.sh("%s exec loose true", e.name).OK()
	})
}

func TestAttachRefusesAContainerThatRestartsItself(t *testing.T) {
	withEachEngine(t, func(e engine) {
		e.install()
		e.start("phoenix", "--cap-drop=NET_RAW --restart=on-failure", "sleep 600")
		e.sh("egressd attach --container phoenix").Exits(2).Says("restarts by itself", "--cgroup-parent=agent.slice")
	})
}

func TestAnExemptAddedHost(t *testing.T) {
	inBed(t, func(s *system) {
		e := s.startEngine("docker")
		e.setUp(`exempt = ["host.docker.internal:8080", "fixed.test:8080"]`)
		for _, port := range []string{"8080", "8081"} {
			e.Outside.Start("busybox", "httpd", "-f", "-p", port, "-h", "/usr/share/doc/egressd/docs")
			e.Eventually("the server", func() bool { return e.sh("curl -sSf http://127.0.0.1:%s%s", port, page).Status == 0 })
		}
		fetch := func(at string) string { return "curl -sSf --max-time 30 http://" + at + page }
		// What the container writes to its own hosts file opens nothing.
		forged := fmt.Sprintf("echo %s fixed.test >>/etc/hosts; %s", lab.Host4, fetch("fixed.test:8080"))
		e.fresh(guarded)(forged).Fails()
		e.fresh("")(forged).OK()

		const added = " --add-host host.docker.internal:host-gateway"
		e.fresh(guarded + added)(fetch("host.docker.internal:8080")).OK()
		e.fresh(guarded + " --add-host fixed.test:" + lab.Host4.String())(fetch("fixed.test:8080")).OK()
		app := e.start("app", guarded+added, "sleep 600")
		app(fetch("host.docker.internal:8081")).Fails()
		e.sh("egressd exempt host.docker.internal:8081").OK()
		app(fetch("host.docker.internal:8081")).OK()
	})
}
