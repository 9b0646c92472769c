//go:build linux

package main

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

const (
	site         = "site.bench.test"
	cachedZone   = "cached.bench.test"
	uncachedName = "uncached.bench.test" // Its TTL is 0.
)

// The roles in which this program starts itself.
const clientRole, serverRole = "client", "server"

// The client has the first processor and the server the last. Guards and proxies may use any.
var clientCPU, serverCPU = outerCPUs()

func outerCPUs() (first, last int) {
	var set unix.CPUSet
	exitOn(unix.SchedGetaffinity(0, &set))
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus[0], cpus[len(cpus)-1]
}

// bed is one row's lab, with the server running in its world.
type bed struct {
	*lab.Lab
	lab.T
	self     string
	agent    *lab.Cgroup
	client   func() *client // In the agent's cgroup, whether or not that is guarded.
	cleanups []func()

	setting *setting
	undo    func()
	// resolvers holds the process that answers lookups at each address.
	resolvers map[netip.AddrPort]*lab.Process
}

func newBed(t lab.T) *bed {
	b := &bed{T: t, resolvers: map[netip.AddrPort]*lab.Process{}}
	t.Cleanup(b.close)
	b.Lab = lab.New(b)
	self, err := os.Executable()
	b.must(err)
	b.self, b.agent = self, b.Cgroup("agent.slice")
	b.client = sync.OnceValue(func() *client { return b.startClient(b.agent) })

	// No contender pays for a lookup when it connects.
	b.Write("/etc/hosts", fmt.Sprintf("127.0.0.1 localhost lab\n%s %s\n", traffic.Server, site))
	for name, value := range map[string]string{
		"ipv4/tcp_max_tw_buckets":     "0",    // Ports never run out.
		"ipv4/tcp_congestion_control": "reno", // Every kernel has it, and unlike BBR it does not pace.
	} {
		b.Sysctl(name, value)
		b.World.Sysctl(name, value)
	}
	b.World.DNS.Add(
		lab.AddressRecord("*.bench.test", 300, traffic.Server).String(),
		lab.AddressRecord(uncachedName, 0, traffic.Server).String(),
		dns.Fqdn("bench.test")+" 300 SOA bench.test. bench.test. 1 300 300 300 300",
	)
	b.World.Start(b.self, serverRole).Await("listening")
	return b
}

// Cleanup makes what the lab starts end with the row, not with the program.
func (b *bed) Cleanup(f func()) { b.cleanups = append(b.cleanups, f) }

func (b *bed) close() {
	cleanups := b.cleanups
	b.cleanups = nil
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (b *bed) must(err error) {
	if err != nil {
		b.Fatalf("bench: %v", err)
	}
}

// setting is a state of the whole host that would slow the contenders which do not need it.
type setting struct {
	apply  func(*bed) (undo func())
	policy string // of the guard, if the setting is one
}

// guarded is such a state, since the first guard on a machine switches the kernel's hooks on for all.
var guarded = guardedWith(lab.Binary(), policyOf(siteRules))

func guardedWith(binary, policy string) *setting {
	return &setting{policy: policy, apply: func(b *bed) func() {
		daemon := b.attach(binary, b.Write("agent.toml", policy))
		return func() {
			b.Outside.Run(binary, "detach", "--cgroup", b.agent.Name).OK()
			daemon.Wait()
		}
	}}
}

// attach guards the agent's cgroup, and returns the moment that the daemon is ready.
func (b *bed) attach(binary, policyFile string) *lab.Process {
	cmd := b.Outside.Command(binary, "attach", "--cgroup", b.agent.Name, "--policy", policyFile)
	said := b.pipe(&cmd.Stderr)
	daemon := b.Start(cmd)
	b.await(said, "guarding")
	b.resolvers[netip.AddrPortFrom(lab.Resolver, 53)] = daemon
	return daemon
}

// enter puts the host in a setting, or in none.
func (b *bed) enter(s *setting) {
	if s == b.setting {
		return
	}
	if b.setting != nil {
		b.undo()
	}
	if b.setting = s; s != nil {
		b.undo = s.apply(b)
	}
	time.Sleep(50 * time.Millisecond) // The kernel frees programs and rules in the background.
}

// siteRules allow all that the client does. With these schemes, the ports are checked as 443 and 80 are.
var siteRules = []string{
	fmt.Sprintf("https://%s:%d-%d", site, traffic.EchoPort, traffic.UploadPort),
	fmt.Sprintf("http://%s:%d", site, traffic.WebPort),
	fmt.Sprintf("udp://%s:%d", traffic.Server, traffic.DatagramPort),
	"*." + cachedZone,
	uncachedName,
}

func policyOf(rules []string) string {
	return "allow = [\n  \"" + strings.Join(rules, "\",\n  \"") + "\",\n]\n"
}
