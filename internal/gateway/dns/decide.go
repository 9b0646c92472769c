package dns

import (
	"net/netip"
	"time"

	miekg "github.com/miekg/dns"
)

const (
	// maxHeld bounds the held queries of each transport.
	maxHeld = 128
	// maxHeldOnStream is below maxPipelined, so that a connection is still
	// read, and its end is seen, while its queries are held.
	maxHeldOnStream = maxPipelined - 8
)

var loopback = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

// handle returns the reply to a packet that isQuery, or nil if one will go to
// r.send later. It never waits for the network or for a person.
func (f *Filter) handle(r *request, packet []byte, now time.Duration) *reply {
	if fault := r.parse(packet); fault != nil {
		return fault
	}
	p, ruling := f.decide(r, now)
	if ruling.Action == Hold {
		return f.hold(r, ruling.Wait)
	}
	return p
}

// decide is handle for a parsed request, but leaves a Hold to its caller.
func (f *Filter) decide(r *request, now time.Duration) (*reply, Ruling) {
	f.follow(now)
	if r.site.Isolated != nil && r.site.Isolated() {
		return notOurs, Ruling{Action: Stranger}
	}
	if observe := r.site.Observer.Load(); observe != nil {
		(*observe)(r.query())
	}
	if p := f.answerLocally(r); p != nil {
		return p, Ruling{Action: Resolve}
	}
	cached, epoch := f.cache.reply(r.key, now)
	if cached != nil {
		return cached, Ruling{Action: Resolve}
	}
	// Read after the epoch, so that old files never fill a new cache.
	system, q := f.files.current.Load(), r.query()
	name := q.Name
	if r.qclass() == miekg.ClassINET && isHostName(name) && isLocalhost(name) {
		return fixedAnswer(name, q.Type, loopback).reply(0), Ruling{Action: Resolve}
	}
	q, ruling := f.judge(r.site.Guard, system, q, now)
	switch ruling.Action {
	case Resolve, ResolveOnce:
		l := lookup{guard: r.site.Guard, name: name, query: q, system: system, until: ruling.Until}
		l.epoch, l.once = epoch, ruling.Action == ResolveOnce
		return f.resolve(r, l, now), ruling
	case Hold:
		return nil, ruling
	case Stranger:
		return notOurs, ruling
	case Tell:
		if q.Type != miekg.TypeTXT || f.options.Texts == nil {
			return noRecords, ruling
		}
		return textReply(name, f.options.Texts()), ruling
	case Refuse:
	}
	return blocked, ruling
}

// answerLocally answers for the names of Site.Local, and is nil for others. It comes before the
// cache, which other sites fill too.
func (f *Filter) answerLocally(r *request) *reply {
	if r.site.Local == nil || r.qclass() != miekg.ClassINET {
		return nil
	}
	q, s := r.query(), f.files.current.Load()
	if !isHostName(q.Name) || isLocalhost(q.Name) {
		return nil
	}
	if addrs := r.site.Local(q.Name); len(addrs) > 0 {
		return f.grantFixed(lookup{guard: r.site.Guard, name: q.Name, query: s.about(q, q.Name, ""), system: s}, addrs)
	}
	return nil
}

// judge rules on q.Name as the hop of each name that leads to it, and then as
// itself. It returns the query that the ruling is on.
func (f *Filter) judge(guard Guard, s *system, q Query, now time.Duration) (Query, Ruling) {
	name := q.Name
	for _, o := range f.cache.owners(name, now) {
		q = s.about(q, o.name, name)
		if ruling := guard.Judge(q); ruling.Action != Refuse {
			return q, ruling
		}
		f.cache.dropOwner(name, o.name, now)
	}
	q = s.about(q, name, "")
	return q, guard.Judge(q)
}

// resolve answers a query that the Guard has let through.
func (f *Filter) resolve(r *request, l lookup, now time.Duration) *reply {
	switch addrs := l.system.hosts[l.name]; {
	case l.name == "." || r.qclass() != miekg.ClassINET || !isOrdinary(l.query.Type):
		return noRecords
	case !isHostName(l.name):
		return noSuchName
	case len(addrs) > 0 && isAddress(l.query.Type):
		return f.grantFixed(l, addrs)
	}
	l.key, l.listed = string(r.key), f.listed.Load().has(l.name)
	return f.join(r.detach(), l, now)
}

func isAddress(qtype uint16) bool { return qtype == miekg.TypeA || qtype == miekg.TypeAAAA }

// isOrdinary reports whether a type goes upstream. A free choice of type would
// carry 16 bits out, and HTTPS and SVCB records lead to encrypted hellos and to
// addresses that were never granted.
func isOrdinary(qtype uint16) bool {
	switch qtype {
	case miekg.TypeCNAME, miekg.TypeMX, miekg.TypeNS, miekg.TypePTR,
		miekg.TypeSOA, miekg.TypeSRV, miekg.TypeTXT, miekg.TypeCAA:
		return true
	}
	return isAddress(qtype)
}

// hold keeps r until the Guard has another ruling. A client that cannot be held
// over UDP is sent to TCP, where glibc waits with no time limit.
func (f *Filter) hold(r *request, wait <-chan struct{}) *reply {
	if r.stream != nil {
		return f.holdOnStream(r.detach(), wait)
	}
	if !f.heldUDP.take(1, maxHeld) {
		return useTCP
	}
	kept := r.detach()
	f.busy.Go(func() {
		defer f.heldUDP.give(1)
		f.await(kept, wait, time.After(f.timing.hold), f.ctx.Done())
	})
	return nil
}

// abandoned is the reply when the filter closes first. It sends a UDP client to TCP, where the
// next daemon may answer.
func (r *request) abandoned() *reply {
	if r.stream == nil {
		return useTCP
	}
	return failed
}

func (f *Filter) holdOnStream(r *request, wait <-chan struct{}) *reply {
	if !r.stream.held.take(1, maxHeldOnStream) {
		return failed
	}
	if !f.heldTCP.take(1, maxHeld) {
		r.stream.held.give(1)
		return failed
	}
	f.busy.Go(func() {
		defer r.stream.held.give(1)
		defer f.heldTCP.give(1)
		f.await(r, wait, nil, r.stream.left)
	})
	return nil
}

func (f *Filter) await(r *request, wait <-chan struct{}, timeout <-chan time.Time, left <-chan struct{}) {
	for {
		select {
		case <-timeout:
			r.send(r, useTCP)
			return
		case <-left:
			r.send(r, r.abandoned())
			return
		case <-wait:
		}
		p, ruling := f.decide(r, f.timing.now())
		if p != nil {
			r.send(r, p)
		}
		if ruling.Action != Hold {
			return
		}
		wait = ruling.Wait
	}
}
