//go:build systemd

package systemd

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

func TestResolvedWithAWarmCache(t *testing.T) {
	for _, way := range []string{"run", "systemd-run"} {
		t.Run(way, func(t *testing.T) {
			inBed(t, func(s *system) {
				s.setUp(`allow = ["listed.test", "*.wild.test"]`)
				s.addMember()
				run := s.asAgent
				if way != "run" {
					run = s.slice("agent.slice") // needs Linux 6.7
				}
				s.World.Site("warm.wild.test")
				s.World.Site("cold.wild.test")
				// The control: outside, glibc does ask resolved.
				s.sh("strace -e trace=connect getent ahosts warm.wild.test unlisted.test").OK().Says("io.systemd.Resolve")

				run(get("warm.wild.test")).OK()
				run(get("cold.wild.test")).OK()
				run("getent ahosts unlisted.test").Fails()
				s.requireGuarded(run)

				s.World.Site("hidden.test")
				const query = "resolvectl query hidden.test"
				run(query).Fails()
				if s.World.DNS.Asked("hidden.test") {
					t.Error("a name left through resolved's bus interface")
				}
				s.sh(query).OK()
			})
		})
	}
}

func TestResolvedRestartsUnderARunningAgent(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(listedOnly)
		s.addMember()
		s.World.Site("hidden.test")
		agent := s.startAgent(`
			echo waiting; until [ -e /tmp/go ]; do sleep 0.05; done
			ln -s /run/systemd/resolve/io.systemd.Resolve alias
			curl -s --max-time 30 --unix-socket alias http://x/; echo "alias: $?"
			getent ahosts hidden.test; ` + get("listed.test"))
		agent.Await("waiting")
		s.sh("systemctl restart systemd-resolved; touch /tmp/go").OK()
		agent.Wait().OK().Says("hello from listed.test", "alias: 7")
		if s.World.DNS.Asked("hidden.test") {
			t.Error("a name left through resolved's new socket")
		}
		s.sh("getent ahosts hidden.test").OK()
	})
}

// serveOnly runs a name server in the world that gives one address for every name.
func (s *system) serveOnly(address string, answer netip.Addr) {
	server := &dns.Server{PacketConn: s.World.ListenPacket("udp", address), Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		if question := query.Question[0]; question.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, lab.AddressRecord(question.Name, 60, answer))
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()
}

func TestAChangeOfNetworkIsFollowed(t *testing.T) {
	inBed(t, func(s *system) {
		s.setUp(`allow = ["listed.test", "*.wild.test", "*.corp.test"]`)
		s.addMember()
		s.requireGuarded(s.asAgent)
		requireAt := func(name string, addr netip.Addr) {
			t.Helper()
			s.asAgent(get(name) + " --write-out '%{remote_ip}'").OK().Says(addr.String())
		}

		// A VPN with a resolver of its own, on a private address, for one domain.
		inVPN := netip.MustParseAddr("203.0.113.8")
		s.sh(`ip link add vpn0 type veth peer name vpn0 netns %s
			ip address add 10.8.0.2/24 dev vpn0; ip link set vpn0 up`, s.World.Namespace()).OK()
		s.World.Run("sh", "-ec", "ip address add 10.8.0.1/24 dev vpn0; ip link set vpn0 up").OK()
		s.serveOnly("10.8.0.1:5300", inVPN)
		s.sh("resolvectl dns vpn0 10.8.0.1:5300; resolvectl domain vpn0 '~corp.test'").OK()
		s.Eventually("the VPN", func() bool { return s.sh("resolvectl status vpn0 | grep 'Scopes: DNS'").Status == 0 })
		requireAt("git.corp.test", inVPN)
		if s.World.DNS.Asked("git.corp.test") {
			t.Error("a name of the VPN went to the other resolver")
		}

		// Another network.
		elsewhere := netip.MustParseAddr("203.0.113.9")
		s.serveOnly("10.200.0.1:5300", elsewhere)
		s.sh("ip link delete vpn0; resolvectl dns eth0 10.200.0.1:5300").OK()
		requireAt("new.wild.test", elsewhere)

		// A VPN client that takes resolv.conf away from resolved.
		back := s.World.Site("back.wild.test")
		s.Write("/etc/resolv.conf", "nameserver "+lab.Resolver.String()+"\n")
		s.Eventually("the new resolv.conf", func() bool { return s.asAgent(getFrom(back)).Status == 0 })
	})
}

// getFrom is a command that succeeds once a site's name leads to its own address.
func getFrom(site lab.Site) string {
	return get(site.Name) + " --ipv4 --write-out '%{remote_ip}' | grep -Fx " + site.V4.String()
}
