package dns

import (
	"net/netip"
	"slices"
	"strings"
)

// maxServers is the C libraries' limit.
const maxServers = 3

// system is what resolv.conf and hosts said at one moment.
type system struct {
	servers []*server
	search  []string // each with a leading dot, longest first
	hosts   map[string][]netip.Addr
}

// about returns q with its names set.
func (s *system) about(q Query, name, hop string) Query {
	q.Name, q.Hop, q.Bare = name, hop, ""
	for _, suffix := range s.search {
		if bare, found := strings.CutSuffix(name, suffix); found {
			q.Bare = bare
			break
		}
	}
	return q
}

// eachLine calls visit with the first word, and the rest, of each line that has
// both before any of the comment characters.
func eachLine(text, comment string, visit func(first string, rest []string)) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		if at := strings.IndexAny(line, comment); at >= 0 {
			line = line[:at]
		}
		if words := strings.Fields(line); len(words) > 1 {
			visit(words[0], words[1:])
		}
	}
}

// parseResolvConf follows resolv.conf(5): the last search or domain line wins,
// and with no server the one on this machine is asked.
func parseResolvConf(text string, moreDomains ...string) (servers []*server, search []string) {
	const port = 53
	var domains []string
	eachLine(text, "#;", func(keyword string, values []string) {
		switch strings.ToLower(keyword) {
		case "nameserver":
			if addr, err := netip.ParseAddr(values[0]); err == nil && len(servers) < maxServers {
				servers = append(servers, &server{address: netip.AddrPortFrom(addr, port)})
			}
		case "domain":
			domains = values[:1]
		case "search":
			domains = values
		}
	})
	if len(servers) == 0 {
		servers = []*server{{address: netip.AddrPortFrom(loopback[0], port)}}
	}
	for _, domain := range slices.Concat(domains, moreDomains) {
		if domain = fold(domain); isHostName(domain) {
			search = append(search, "."+domain)
		}
	}
	slices.SortStableFunc(search, func(a, b string) int { return len(b) - len(a) })
	return servers, search
}

// parseHosts follows hosts(5), and like the C libraries skips what it cannot read.
func parseHosts(text string) map[string][]netip.Addr {
	hosts := map[string][]netip.Addr{}
	eachLine(text, "#", func(address string, names []string) {
		addr, err := netip.ParseAddr(address)
		if err != nil {
			return
		}
		addr = addr.WithZone("").Unmap()
		for _, name := range names {
			name = fold(name)
			if known := hosts[name]; isHostName(name) && len(known) < maxAddresses && !slices.Contains(known, addr) {
				hosts[name] = append(known, addr)
			}
		}
	})
	return hosts
}
