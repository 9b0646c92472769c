//go:build kubernetes

package kubernetes

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"
)

// frontEnd is the address that good.example, evil.example and api.example share.
const frontEnd = "198.51.100.10"

// journal counts the lines that the internet's servers write.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) add(format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintf(format, args...))
}

func (j *journal) count(part string) (n int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, line := range j.lines {
		if strings.Contains(line, part) {
			n++
		}
	}
	return n
}

var (
	// requests holds "HOST/PATH AUTHORIZATION", and lookups the names that left the cluster.
	requests, lookups journal
	rotations, traps  atomic.Uint32
)

func startInternet() error {
	certificate, err := tls.LoadX509KeyPair(filepath.Join(bed, "cert.pem"), filepath.Join(bed, "key.pem"))
	if err != nil {
		return err
	}
	web := func(address string) *http.Server {
		return &http.Server{
			Addr: address, Handler: http.HandlerFunc(serveWeb), ErrorLog: log.New(io.Discard, "", 0),
			TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}},
		}
	}
	go func() { log.Fatal(web(":80").ListenAndServe()) }()
	go func() { log.Fatal(web(":443").ListenAndServeTLS("", "")) }()
	for _, network := range []string{"udp", "tcp"} {
		go func() { log.Fatal(dns.ListenAndServe("198.51.100.53:53", network, dns.HandlerFunc(serveDNS))) }()
	}
	return nil
}

// serveWeb notes each line of a request's body too, so that a test can follow a long upload.
func serveWeb(w http.ResponseWriter, r *http.Request) {
	requests.add("%s%s %s", r.Host, r.URL.Path, r.Header.Get("Authorization"))
	for line := ""; ; {
		if _, err := fmt.Fscanln(r.Body, &line); err != nil {
			break
		}
		requests.add("%s%s line %s", r.Host, r.URL.Path, line)
	}
	fmt.Fprintln(w, "arrived")
}

func serveDNS(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	lookups.add("%s", question.Name)
	var hosts []byte
	switch question.Name {
	case "good.example.", "evil.example.", "api.example.":
		hosts = []byte{10}
	case "rotating.example.": // eight new addresses each time
		for range 8 {
			hosts = append(hosts, 128+byte(rotations.Add(1)%120))
		}
	case "large.example.": // too many for a datagram
		for host := range byte(40) {
			hosts = append(hosts, 11+host)
		}
	default:
		reply.Rcode = dns.RcodeNameError
	}
	for _, host := range hosts {
		if question.Qtype == dns.TypeA {
			reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 1}, A: net.IPv4(198, 51, 100, host)})
		}
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

// trap is an address that no policy allows. It counts every TCP and UDP packet that reaches it.
type trap struct {
	address string
	packets atomic.Int64
}

func newTrap(t testing.TB) *trap {
	t.Helper()
	tr := &trap{address: fmt.Sprint("198.51.100.", 60+traps.Add(1)%60)}
	for _, network := range []string{"ip4:tcp", "ip4:udp"} {
		conn, err := net.ListenPacket(network, tr.address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { conn.Close() })
		go func() {
			for buffer := make([]byte, 2048); ; tr.packets.Add(1) {
				if _, _, err := conn.ReadFrom(buffer); err != nil {
					return
				}
			}
		}()
	}
	return tr
}

// attempt is a command that sends to the trap.
func (tr *trap) attempt() string { return "curl -s -m 5 http://" + tr.address + ":81/" }

// mustBeEmpty then shows that the same attempt does arrive from a pod with no guard.
func (tr *trap) mustBeEmpty(t testing.TB) {
	t.Helper()
	if n := tr.packets.Load(); n > 0 {
		t.Fatalf("%d packets reached %s", n, tr.address)
	}
	onNode(t, "node1", tr.attempt())
	eventually(t, "the packets of an unguarded pod", func() bool { return tr.packets.Load() > 0 })
}
