package dns

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	miekg "github.com/miekg/dns"
)

const (
	avahiSocket = "/run/avahi-daemon/socket"
	// avahiPatience is short because multicast DNS has no way to say that a name is absent.
	avahiPatience = time.Second
	avahiTTL      = 10 * time.Second
)

// find asks the name servers and then, for the address of a host under .local, Avahi. The agent
// cannot ask Avahi itself, which would put any name that it is given on the network.
func (f *Filter) find(ctx context.Context, l *lookup, limit time.Duration) (*answer, error) {
	if host, isLocal := strings.CutSuffix(l.name, ".local"); !isLocal || strings.Contains(host, ".") || !isAddress(l.query.Type) {
		return f.ask(ctx, l, limit)
	}
	unicast, err := f.ask(ctx, l, limit-avahiPatience)
	if err == nil && unicast.rcode == miekg.RcodeSuccess {
		return unicast, nil
	}
	if multicast, reached := askAvahi(ctx, l.name, l.query.Type); reached {
		return multicast, nil
	}
	return unicast, err
}

// askAvahi speaks the protocol that nss-mdns uses. A reply is "+ INTERFACE FAMILY NAME ADDRESS".
func askAvahi(ctx context.Context, name string, qtype uint16) (_ *answer, reached bool) {
	ctx, cancel := context.WithTimeout(ctx, avahiPatience)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", avahiSocket)
	if err != nil {
		return nil, false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	family := "IPV4"
	if qtype == miekg.TypeAAAA {
		family = "IPV6"
	}
	fmt.Fprintf(conn, "RESOLVE-HOSTNAME-%s %s\n", family, name)
	line, _ := bufio.NewReader(conn).ReadSlice('\n')
	var addrs []netip.Addr
	if words := strings.Fields(string(line)); len(words) == 5 && words[0] == "+" {
		// Every such host has a link-local address, and withholding it is no news.
		if addr, err := netip.ParseAddr(words[4]); err == nil && !addr.IsLinkLocalUnicast() {
			addrs = append(addrs, addr)
		}
	}
	a := fixedAnswer(name, qtype, addrs)
	a.ttl = avahiTTL
	return a, true
}
