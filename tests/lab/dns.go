package lab

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// DNS is a name server that answers as a recursive resolver would: it follows
// CNAMEs, truncates what does not fit, and gives NXDOMAIN for unknown names.
type DNS struct {
	lab     *Lab
	queries journal[Query]

	mu       sync.RWMutex
	records  map[string][]dns.RR
	handlers map[string]func(dns.Question, *dns.Msg)
}

// Query is a question that reached the name server.
type Query struct {
	// Name is in lower case, with no trailing dot. Message has it as it was sent.
	Name    string
	Type    uint16
	TCP     bool
	Message *dns.Msg
}

func newDNS(l *Lab) *DNS {
	return &DNS{lab: l, records: map[string][]dns.RR{}, handlers: map[string]func(dns.Question, *dns.Msg){}}
}

// Set replaces a name's records with these addresses, at a TTL of 60 seconds.
// A name such as "*.example.test" stands for all below it that have no records.
func (d *DNS) Set(name string, addrs ...netip.Addr) {
	records := make([]dns.RR, len(addrs))
	for i, addr := range addrs {
		records[i] = AddressRecord(name, 60, addr)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[dns.CanonicalName(name)] = records
}

// Add adds records as a zone file spells them: "www.test. 60 CNAME edge.cdn.test.".
func (d *DNS) Add(lines ...string) {
	d.lab.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, line := range lines {
		record, err := dns.NewRR(line)
		d.lab.must(err)
		name := dns.CanonicalName(record.Header().Name)
		d.records[name] = append(d.records[name], record)
	}
}

// Handle lets f fill in the replies for a name, in place of its records. A nil f undoes that.
func (d *DNS) Handle(name string, f func(question dns.Question, reply *dns.Msg)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.handlers[dns.CanonicalName(name)] = f
}

// AddressRecord returns an A or AAAA record.
func AddressRecord(name string, ttl uint32, addr netip.Addr) dns.RR {
	header := dns.RR_Header{Name: dns.Fqdn(name), Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}
	if addr.Is4() {
		return &dns.A{Hdr: header, A: addr.AsSlice()}
	}
	header.Rrtype = dns.TypeAAAA
	return &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()}
}

// Queries returns the first 100,000 questions, in order.
func (d *DNS) Queries() []Query { return d.queries.all() }

// Asked reports whether the name of any question has contained text.
func (d *DNS) Asked(text string) bool {
	return slices.ContainsFunc(d.Queries(), func(q Query) bool { return strings.Contains(q.Name, text) })
}

// Serve answers on further sockets, such as a stub resolver's on the host's loopback.
func (d *DNS) Serve(listener net.Listener, conns ...net.PacketConn) {
	servers := []*dns.Server{{Listener: listener}}
	for _, conn := range conns {
		servers = append(servers, &dns.Server{PacketConn: conn, UDPSize: dns.DefaultMsgSize})
	}
	for _, server := range servers {
		server.Handler = dns.HandlerFunc(d.respond)
		server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		go func() { _ = server.ActivateAndServe() }() // It ends when its socket is closed.
	}
}

func (d *DNS) respond(w dns.ResponseWriter, request *dns.Msg) {
	_, tcp := w.LocalAddr().(*net.TCPAddr)
	for _, q := range request.Question {
		d.queries.add(Query{Name: strings.TrimSuffix(strings.ToLower(q.Name), "."), Type: q.Qtype, TCP: tcp, Message: request})
	}
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	if len(request.Question) == 1 {
		d.answerer(request.Question[0].Name)(request.Question[0], reply)
	} else {
		reply.Rcode = dns.RcodeFormatError
	}
	size := dns.MinMsgSize
	if options := request.IsEdns0(); options != nil {
		size = int(options.UDPSize())
		reply.SetEdns0(dns.DefaultMsgSize, false)
	}
	if tcp {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply)
}

func (d *DNS) answerer(name string) func(dns.Question, *dns.Msg) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if handler := d.handlers[dns.CanonicalName(name)]; handler != nil {
		return handler
	}
	return d.answerFromRecords
}

func (d *DNS) answerFromRecords(question dns.Question, reply *dns.Msg) {
	const longestChain = 32
	for name, hops := question.Name, 0; name != "" && hops < longestChain; hops++ {
		records, known := d.lookUp(name)
		if !known {
			reply.Rcode = dns.RcodeNameError
		}
		next := ""
		for _, record := range records {
			if alias, ok := record.(*dns.CNAME); ok && question.Qtype != dns.TypeCNAME {
				next = alias.Target
			} else if record.Header().Rrtype != question.Qtype {
				continue
			}
			record = dns.Copy(record)
			record.Header().Name = name
			reply.Answer = append(reply.Answer, record)
		}
		name = next
	}
}

func (d *DNS) lookUp(name string) (records []dns.RR, known bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	name = dns.CanonicalName(name)
	records, known = d.records[name]
	for !known && name != "" {
		_, name, _ = strings.Cut(name, ".")
		records, known = d.records["*."+name]
	}
	return records, known
}
