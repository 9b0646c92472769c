//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

// Each peer gets its best case: a list of one name, no log, and a client that comes straight to
// it, with no redirect.

// The contenders' names.
const (
	unguarded = "no guard"
	egressd   = "egressd"
	outside   = "outside the cgroup"
	ipset     = "iptables + ipset"
	haproxy   = "HAProxy"
	squid     = "Squid"
	dnsmasq   = "dnsmasq"
	srt       = "sandbox-runtime"
)

func loopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

const ipsetRules = `*filter
:INPUT DROP
:OUTPUT DROP
-A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A INPUT -i lo -j ACCEPT
-A OUTPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A OUTPUT -m set --match-set allowed dst -j ACCEPT
-A OUTPUT -o lo -j ACCEPT
COMMIT
`

// filtered is the usual firewall of a development container. It checks addresses, not names.
var filtered = &setting{apply: func(b *bed) func() {
	b.Outside.Shell(fmt.Sprintf("ipset -exist create allowed hash:ip; ipset -exist add allowed %s; iptables-nft-restore %s",
		traffic.Server, b.Write("iptables.rules", ipsetRules))).OK()
	return func() { b.Outside.Run("nft", "flush", "ruleset").OK() }
}}

const haproxyConfig = `global
  nbthread 1
  maxconn 1000
  tune.pipesize 1048576
listen tls
  mode tcp
  bind %s
  timeout client 1m
  timeout server 1m
  timeout connect 5s
  %s
  option tcp-smart-accept
  option tcp-smart-connect
  tcp-request inspect-delay 5s
  tcp-request content accept if { req.ssl_sni -i %s }
  tcp-request content reject if WAIT_END
  server site %s
`

// startHAProxy returns an address that leads to the server, for a hello with the right name.
func (b *bed) startHAProxy(server netip.AddrPort) netip.AddrPort {
	at, splicing := loopback(server.Port()), "option splice-auto"
	if server.Port() != traffic.EchoPort { // Forced splicing is faster for bulk data.
		splicing = "option splice-request\n  option splice-response"
	}
	b.startPeer(at, "haproxy", "-db", "-f", b.Write("haproxy.cfg", fmt.Sprintf(haproxyConfig, at, splicing, site, server)))
	return at
}

const squidConfig = `http_port %s
workers %d
acl listed dstdomain -n %s
http_access allow listed
http_access deny all
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
pid_filename none
pinger_enable off
client_db off
via off
forwarded_for transparent
visible_hostname lab
max_filedescriptors 4096
`

// startSquid starts a forward proxy. It keeps its connections to the server open between requests.
func (b *bed) startSquid(workers int) netip.AddrPort {
	at, name := loopback(3128+uint16(workers)), fmt.Sprint("squid", workers)
	b.must(os.MkdirAll("/run/squid", 0o755)) // where its workers meet
	b.must(os.Chmod("/run/squid", 0o777))
	b.startPeer(at, "squid", "--foreground", "-n", name, "-f", b.Write(name+".conf", fmt.Sprintf(squidConfig, at, workers, site)))
	return at
}

// squidWorkers is for work that has many connections at once.
var squidWorkers = min(runtime.NumCPU(), 4)

func (b *bed) startDnsmasq() netip.AddrPort {
	at := loopback(53)
	b.resolvers[at] = b.startPeer(at, "dnsmasq", "--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--no-resolv", "--no-hosts",
		"--no-poll", "--cache-size=10000", "--bind-interfaces", "--listen-address="+at.Addr().String(),
		"--server=/bench.test/"+lab.Resolver.String())
	return at
}

func (b *bed) startPeer(at netip.AddrPort, args ...string) *lab.Process {
	peer := b.Outside.Start(args...)
	b.Eventually(args[0], func() bool {
		if !peer.Running() {
			b.Fatalf("a peer ended: %v", peer)
		}
		conn, err := net.Dial("tcp", at.String())
		return err == nil && conn.Close() == nil
	})
	return peer
}

// srtProxy is where sandbox-runtime's proxy is, seen from inside its sandbox.
var srtProxy = loopback(3128)

// srtCommand starts sandbox-runtime with its default settings and one allowed name.
func (b *bed) srtCommand() []string {
	if *srtPath == "" {
		b.Fatalf("bench: -srt must name sandbox-runtime's cli.js; make bench installs it")
	}
	none := []string{}
	settings, err := json.Marshal(map[string]map[string][]string{
		"network":    {"allowedDomains": {site}, "deniedDomains": none},
		"filesystem": {"denyRead": none, "allowWrite": none, "denyWrite": none},
	})
	b.must(err)
	return []string{"node", *srtPath, "--settings", b.Write("srt.json", string(settings))}
}
