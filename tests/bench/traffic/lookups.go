//go:build linux

package traffic

import (
	"fmt"
	"strings"

	"github.com/miekg/dns"
	"golang.org/x/sys/unix"
)

const dnsHeaderSize = 12

// Names returns the 200 names below zone that [Lookups] asks for. They have 16 lengths, since
// replies of one size could be sent together.
func Names(zone string) []string {
	names := make([]string, 200)
	for i := range names {
		names[i] = fmt.Sprintf("%shost%03d.%s", strings.Repeat("x", i*7%16), i, zone)
	}
	return names
}

func question(name string) []byte {
	wire, _ := new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.TypeA).Pack()
	return wire
}

func requireAnswer(reply []byte) error {
	if len(reply) < dnsHeaderSize || reply[3]&0xf != dns.RcodeSuccess || reply[7] == 0 {
		return fmt.Errorf("a lookup had no answer: %q", reply)
	}
	return nil
}

func (j Job) lookup() (float64, error) {
	query := question(j.Name)
	return j.typical(func() (socket, error) {
		s, err := dial(unix.SOCK_DGRAM, j.To)
		if err != nil {
			return s, err
		}
		reply, err := s.ask(query)
		if err != nil {
			return s, err
		}
		return s, requireAnswer(reply)
	})
}

func (j Job) lookups() dialogue {
	if j.Kind == NewLookups {
		return j.newLookups()
	}
	var queries [][]byte
	for _, name := range Names(j.Name) {
		queries = append(queries, question(name))
	}
	turn := 0
	return dialogue{
		kind: unix.SOCK_DGRAM,
		next: func() []byte { turn++; return queries[turn%len(queries)] },
		ends: func(reply []byte) (bool, error) { return true, requireAnswer(reply) },
	}
}

// newLookups takes any reply, since a guard may refuse these names or run out of room for them.
func (j Job) newLookups() dialogue {
	const label = "aaaaaaaa"
	query, turn := question(label+"."+j.Name), 0
	return dialogue{
		kind: unix.SOCK_DGRAM,
		next: func() []byte {
			turn++
			for i := range len(label) {
				query[dnsHeaderSize+1+i] = 'a' + byte(turn>>(4*i)&0xf)
			}
			return query
		},
		ends: func([]byte) (bool, error) { return true, nil },
	}
}
