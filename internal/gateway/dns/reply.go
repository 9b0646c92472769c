package dns

import (
	"bytes"
	"fmt"
	"time"

	miekg "github.com/miekg/dns"
)

// maxRecordBytes bounds an answer in memory. It is about 1,000 IPv4 addresses.
const maxRecordBytes = 16 << 10

// reply is what is said to every client that asks one question. It never
// changes once made.
type reply struct {
	rcode     uint16
	blocked   bool // carries the extended error of RFC 8914
	truncated bool
	// records is the answer section. Its names point into the question, so
	// they take on each client's letter case.
	records []byte
	ttlAt   []uint16      // where in records each TTL is
	expires time.Duration // on the boot clock; zero gives TTL 0
}

var (
	noRecords      = &reply{}
	noSuchName     = &reply{rcode: miekg.RcodeNameError}
	blocked        = &reply{rcode: miekg.RcodeNameError, blocked: true}
	notOurs        = &reply{rcode: miekg.RcodeRefused}
	failed         = &reply{rcode: miekg.RcodeServerFailure}
	malformed      = &reply{rcode: miekg.RcodeFormatError}
	notImplemented = &reply{rcode: miekg.RcodeNotImplemented}
	badVersion     = &reply{rcode: miekg.RcodeBadVers}
	useTCP         = &reply{truncated: true}
)

// newReply packs as many of the records as fit in maxRecordBytes.
func newReply(name string, rcode int, records []miekg.RR) (*reply, error) {
	size := headerSize + maxName + typeClassSize
	for _, record := range records {
		size += miekg.Len(record)
	}
	message, seen := make([]byte, size), map[string]int{}
	start, err := miekg.PackDomainName(name+".", message, headerSize, seen, true)
	if err != nil {
		return nil, fmt.Errorf("pack %s: %w", name, err)
	}
	start += typeClassSize
	p, end := &reply{rcode: uint16(rcode)}, start
	for _, record := range records {
		next, err := miekg.PackRR(record, message, end, seen, true)
		if err != nil {
			return nil, fmt.Errorf("pack a record of %s: %w", name, err)
		}
		if next-start > maxRecordBytes {
			break
		}
		const ttlAndLength = 6
		p.ttlAt = append(p.ttlAt, uint16(next-start-int(record.Header().Rdlength)-ttlAndLength))
		end = next
	}
	p.records = bytes.Clone(message[start:end])
	return p, nil
}

// render appends the message that answers r.
func (p *reply) render(out []byte, r *request, now time.Duration) []byte {
	if r.stream == nil && headerSize+len(r.question)+len(p.records)+optSize*count(r.edns) > r.room {
		p = useTCP
	}
	flags := flagResponse | flagAvailable | r.flags&(maskOpcode|flagDesired) | p.rcode&maskRcode
	if p.truncated {
		flags |= flagTruncated
	}
	out = appendWords(out, r.id, flags, uint16(count(r.question != nil)), uint16(len(p.ttlAt)), 0, uint16(count(r.edns)))
	out = append(append(out, r.question...), p.records...)

	records := out[len(out)-len(p.records):]
	ttl := uint32((max(p.expires-now, 0) + time.Second - 1) / time.Second)
	for _, at := range p.ttlAt {
		wire.PutUint32(records[at:], ttl)
	}
	if r.edns {
		out = p.appendOPT(out)
	}
	return out
}

func (p *reply) appendOPT(out []byte) []byte {
	const root, noFlags = 0, 0
	rcodeAndVersion := p.rcode >> 4 << 8
	out = appendWords(append(out, root), miekg.TypeOPT, maxDatagram, rcodeAndVersion, noFlags)
	if !p.blocked {
		return appendWords(out, 0)
	}
	const dataSize, optionSize = 6, 2
	return appendWords(out, dataSize, miekg.EDNS0EDE, optionSize, miekg.ExtendedErrorCodeBlocked)
}

func appendWords(out []byte, words ...uint16) []byte {
	for _, word := range words {
		out = wire.AppendUint16(out, word)
	}
	return out
}

// count is the number of records in a section that has at most one.
func count(present bool) int {
	if present {
		return 1
	}
	return 0
}
