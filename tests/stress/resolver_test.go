//go:build stress

package stress

import (
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/egressd/egressd/tests/lab"
)

const (
	// stubResolver is the machine's name server, on the lab's own loopback.
	stubResolver = "127.0.0.53:53"
	// wildcard is a zone in which every name has addresses of its own.
	wildcard         = "wild.test"
	addressesPerName = 2
)

// upstream is a name server that can be made to fail.
type upstream struct {
	sites []lab.Site
	// unlisted counts the queries for unlisted names, and spoilt those that met a fault.
	unlisted, spoilt atomic.Int64
	fault            atomic.Pointer[fault]
}

// A fault is given the right reply, and sends what it likes.
type fault func(w dns.ResponseWriter, right *dns.Msg)

func serveUpstream(conn net.PacketConn, sites ...lab.Site) *upstream {
	u := &upstream{sites: sites}
	go func() { _ = (&dns.Server{PacketConn: conn, Handler: u}).ActivateAndServe() }() // It ends with conn.
	return u
}

func (u *upstream) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	question, reply := query.Question[0], new(dns.Msg).SetReply(query)
	reply.RecursionAvailable, reply.Compress = true, true
	if strings.Contains(question.Name, "unlisted") {
		u.unlisted.Add(1)
	}
	for _, addr := range u.addresses(strings.TrimSuffix(question.Name, ".")) {
		if record := lab.AddressRecord(question.Name, 60, addr); record.Header().Rrtype == question.Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	if spoil := u.fault.Load(); spoil != nil {
		u.spoilt.Add(1)
		(*spoil)(w, reply)
		return
	}
	_ = w.WriteMsg(reply)
}

func (u *upstream) addresses(name string) (addrs []netip.Addr) {
	if i := slices.IndexFunc(u.sites, func(site lab.Site) bool { return site.Name == name }); i >= 0 {
		return []netip.Addr{u.sites[i].V4, u.sites[i].V6}
	}
	if strings.HasSuffix(name, ".tenant.test") {
		return u.addresses("listed.test")
	}
	for i := range byte(addressesPerName) {
		addrs = append(addrs, ownAddresses(name, i)...)
	}
	return addrs
}

// ownAddresses derives a pair of the world's addresses from a name, clear of those of its sites.
func ownAddresses(name string, index byte) []netip.Addr {
	sum := sha256.Sum256(append([]byte(name), index))
	v6 := append([]byte{0x20, 0x01, 0x0d, 0xb8, 0, 2}, sum[:10]...)
	return []netip.Addr{netip.AddrFrom4([4]byte{198, 19, sum[0], sum[1]}), netip.AddrFrom16([16]byte(v6))}
}
