//go:build stress

package stress

import (
	"crypto/sha256"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

const (
	// maxGrants is the size of the kernel's tables of grants.
	maxGrants = 32768
	// socketsPerProcess stays below common hard limits on descriptors.
	socketsPerProcess = 10_000
	// beforeTheName is a length of a hello that ends within its session id.
	beforeTheName = 60
)

// keepResolving requires that an exactly listed name resolves and connects all the while.
func (s *scene) keepResolving() {
	listedHello := hello("listed.test")
	s.keep("lookups of a listed name", 4*workPause, func() error {
		return visit(s.guard.Dialer(), "tcp", fmt.Sprint("listed.test:", echoPort), listedHello, lab.Patience)
	})
}

func (s *scene) answered(flood lab.Result) (n int) {
	s.t.Helper()
	_, err := fmt.Sscan(flood.Stdout, &n)
	must(s.t, err)
	return n
}

func TestEndlessWildcardNames(t *testing.T) {
	s := busyScene(t)
	s.keepResolving()
	early, err := s.guard.Dial("tcp", "early."+wildcard+":443")
	must(t, err)
	stream := upgrade(t, early, "early."+wildcard)
	s.keep("a stream to a name under the wildcard", workPause, func() error { return echo(stream, []byte("ping"), lab.Patience) })

	asked := size(100_000, 20_000)
	answered := s.answered(s.flood("names", asked, stubResolver, wildcard))
	t.Logf("%d of %d names were answered", answered, asked)
	if answered*addressesPerName <= maxGrants {
		t.Errorf("too few to fill the kernel's %d grants", maxGrants)
	}
	s.guard.Control("reload").OK()
	s.fetch("https://late." + wildcard).OK()
	s.wantBoundedMemory()

	s.stopWork()
	s.guard.Daemon.Stop(syscall.SIGKILL)
	s.attach(lab.Binary())
	s.wantBoundedMemory()
	s.finish()
}

func TestEndlessQuestions(t *testing.T) {
	s := busyScene(t)
	s.keepResolving()
	s.guard.Control("watch").OK()
	s.flood("questions", size(200_000, 10_000), stubResolver, s.unlisted.V4)
	if s.status().Daemon.Questions == 0 {
		t.Error("no question is open")
	}
	s.wantBoundedMemory()
	s.finish()
}

func TestHalfSentHellos(t *testing.T) {
	s := busyScene(t)
	s.keepResolving()
	s.World.Sysctl("core/somaxconn", "65535")
	listener, err := s.World.Listen("tcp", fmt.Sprint(":", holdPort)).(*net.TCPListener).SyscallConn()
	must(t, err)
	// Package net reads the limit on backlogs only once.
	must(t, listener.Control(func(fd uintptr) { must(t, syscall.Listen(int(fd), 65535)) }))
	s.World.Run("nft", fmt.Sprintf(`add rule inet witness seen tcp dport %d meta length > 300 counter comment "second halves"`, holdPort)).OK()
	var servers []any
	for i := range 16 { // One address has too few ports.
		servers = append(servers, fmt.Sprintf("n%d.%s:%d", i, wildcard, holdPort))
	}
	unlistedHello := string(hello("unlisted.test", marker))
	var holders []*lab.Process
	for range 5 {
		holders = append(holders, s.hold(s.guard.Cgroup, size(socketsPerProcess, 500), "tcp4", unlistedHello, beforeTheName, servers...))
	}
	s.awaitAll(holders, "holding")
	s.wantListedHostsWork()
	s.guard.Reload(policy("another.test")).OK()
	s.wantBoundedMemory()

	for _, holder := range holders {
		holder.Signal(syscall.SIGUSR1)
	}
	s.awaitAll(holders, "sent")
	s.wantBoundedMemory()
	s.stopWork()
	s.wantListedHostsWork()
	s.witness.wantNothing()

	control := s.hold(s.Outside, 1, "tcp4", unlistedHello, beforeTheName, servers...)
	control.Await("holding")
	control.Stop(syscall.SIGUSR1).OK()
	s.witness.control()
}

// The daemon itself holds what comes to the relay and to the DNS filter.
func TestSocketsHeldAtTheDaemon(t *testing.T) {
	s := busyScene(t)
	s.keepResolving()
	each := size(socketsPerProcess, 2500)
	query, err := new(dns.Msg).SetQuestion("unlisted.test.", dns.TypeA).Pack()
	must(t, err)
	framed := string(append([]byte{0, byte(len(query))}, query...))
	longHead := "GET /" + marker + " HTTP/1.1\r\nCookie: " + strings.Repeat("x", 60<<10) + "\r\nHost: unlisted.test\r\n\r\n"
	holders := []*lab.Process{
		s.holdHalfRequests(each),
		s.holdHalfRequests(each),
		s.hold(s.guard.Cgroup, each, "tcp", longHead, 60<<10, lab.At(s.listed.V6, 80)),
		s.hold(s.guard.Cgroup, each, "tcp", framed, len(framed)/2, lab.At(lab.Resolver, 53)),
		s.hold(s.guard.Cgroup, each, "udp", string(query), len(query), stubResolver),
	}
	s.awaitAll(holders, "holding")
	s.wantListedHostsWork()
	t.Logf("the agent holds %d sockets, and the daemon %d descriptors", each*len(holders), s.descriptors())
	for _, holder := range holders {
		holder.Stop(syscall.SIGUSR1).OK()
	}
	s.wantBoundedMemory()
	s.finish()
}

func (s *scene) hold(in *lab.Cgroup, count int, network, message string, cut int, addresses ...any) *lab.Process {
	s.t.Helper()
	file := s.Write(fmt.Sprintf("message-%.8x", sha256.Sum256([]byte(message))), message)
	return s.agent(in, append([]any{"hold", count, network, file, cut}, addresses...)...)
}

func (s *scene) holdHalfRequests(count int) *lab.Process {
	s.t.Helper()
	return s.hold(s.guard.Cgroup, count, "tcp", unlistedRequest, strings.Index(unlistedRequest, "Host"), lab.At(s.listed.V4, 80))
}

func (s *scene) awaitAll(processes []*lab.Process, text string) {
	s.t.Helper()
	for _, process := range processes {
		for began := time.Now(); process.Running() && !strings.Contains(process.Stdout(), text) && time.Since(began) < floodPatience; {
			time.Sleep(workPause)
		}
		process.Await(text)
	}
}
