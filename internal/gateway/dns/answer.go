package dns

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"time"

	miekg "github.com/miekg/dns"
)

const (
	maxChain = 16
	// maxAddresses bounds the grants that one answer writes.
	maxAddresses = 1000
)

var errLongChain = errors.New("the CNAME chain loops or is too long")

// answer is the part of an upstream reply that answers the question.
type answer struct {
	name  string
	qtype uint16
	rcode int
	hops  []string // the CNAME targets from name onwards, folded
	// The records at the end of the chain are in addrs or others, by qtype.
	addrs  []netip.Addr
	others []miekg.RR
	ttl    time.Duration // the least of them all
}

// fixedAnswer is the answer for a name whose addresses are known here.
func fixedAnswer(name string, qtype uint16, addrs []netip.Addr) *answer {
	a := &answer{name: name, qtype: qtype}
	for _, addr := range addrs {
		if addr = addr.Unmap(); isAddress(qtype) && addr.Is4() == (qtype == miekg.TypeA) {
			a.addrs = append(a.addrs, addr)
		}
	}
	return a
}

// readAnswer follows the CNAME chain from name, and ignores all that is off it.
func readAnswer(m *miekg.Msg, name string, qtype uint16) (*answer, error) {
	a := &answer{name: name, qtype: qtype, rcode: m.Rcode, ttl: maxTTL}
	for {
		aliases := recordsOf(m, a.end(), miekg.TypeCNAME)
		if len(aliases) == 0 {
			break
		}
		alias, ok := aliases[0].(*miekg.CNAME)
		if !ok || alias.Target == "" || len(a.hops) == maxChain {
			return nil, errLongChain
		}
		a.hops = append(a.hops, fold(alias.Target))
		a.shorten(alias.Hdr.Ttl)
		if qtype == miekg.TypeCNAME {
			return a, nil
		}
	}
	if m.Rcode == miekg.RcodeSuccess {
		for _, record := range recordsOf(m, a.end(), qtype) {
			a.add(record)
		}
	}
	if len(a.addrs)+len(a.others) == 0 {
		a.ttl = min(a.ttl, maxNegativeTTL)
		a.shorten(negativeTTL(m))
	}
	return a, nil
}

func recordsOf(m *miekg.Msg, name string, rrtype uint16) (found []miekg.RR) {
	for _, record := range m.Answer {
		h := record.Header()
		if h.Rrtype == rrtype && h.Class == miekg.ClassINET && h.Rdlength > 0 && fold(h.Name) == name {
			found = append(found, record)
		}
	}
	return found
}

// negativeTTL follows RFC 2308: with no SOA record, absence is not cached.
func negativeTTL(m *miekg.Msg) uint32 {
	for _, record := range m.Ns {
		if soa, ok := record.(*miekg.SOA); ok {
			return min(soa.Hdr.Ttl, soa.Minttl)
		}
	}
	return 0
}

// end is the name that the chain leads to.
func (a *answer) end() string {
	if len(a.hops) == 0 {
		return a.name
	}
	return a.hops[len(a.hops)-1]
}

func (a *answer) shorten(seconds uint32) {
	if seconds > math.MaxInt32 { // RFC 2181, section 8
		seconds = 0
	}
	a.ttl = min(a.ttl, time.Duration(seconds)*time.Second)
}

func (a *answer) add(record miekg.RR) {
	a.shorten(record.Header().Ttl)
	var raw []byte
	switch record := record.(type) {
	case *miekg.A:
		raw = record.A
	case *miekg.AAAA:
		raw = record.AAAA
	default:
		a.others = append(a.others, record)
	}
	if addr, ok := netip.AddrFromSlice(raw); ok && len(a.addrs) < maxAddresses {
		a.addrs = append(a.addrs, addr.Unmap())
	}
}

// keep removes the addresses that are not among granted.
func (a *answer) keep(granted []netip.Addr) {
	slices.SortFunc(granted, netip.Addr.Compare)
	a.addrs = slices.DeleteFunc(a.addrs, func(addr netip.Addr) bool {
		_, found := slices.BinarySearchFunc(granted, addr, netip.Addr.Compare)
		return !found
	})
}

func (a *answer) reply(expires time.Duration) *reply {
	p, err := newReply(a.name, a.rcode, a.records())
	if err != nil {
		return failed
	}
	p.expires = expires
	return p
}

func (a *answer) records() []miekg.RR {
	records := make([]miekg.RR, 0, len(a.hops)+len(a.addrs)+len(a.others))
	h := miekg.RR_Header{Name: a.name + ".", Rrtype: miekg.TypeCNAME, Class: miekg.ClassINET}
	for _, hop := range a.hops {
		records = append(records, &miekg.CNAME{Hdr: h, Target: hop + "."})
		h.Name = hop + "."
	}
	h.Rrtype = a.qtype
	for _, addr := range a.addrs {
		if a.qtype == miekg.TypeA {
			records = append(records, &miekg.A{Hdr: h, A: addr.AsSlice()})
		} else {
			raw := addr.As16()
			records = append(records, &miekg.AAAA{Hdr: h, AAAA: raw[:]})
		}
	}
	for _, record := range a.others {
		*record.Header() = h
		records = append(records, record)
	}
	return records
}
