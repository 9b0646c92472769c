package policy

import (
	"net/netip"
	"path"
	"slices"
	"strings"
)

// Floor holds the addresses that no setting opens. The BPF programs' copy is generated from it,
// as are those of Private and Embeddings.
var Floor = prefixes(
	"169.254.0.0/16", "fe80::/10", "224.0.0.0/4", "ff00::/8", "255.255.255.255/32",
	// Metadata services outside the link-local ranges.
	"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128",
	"fd00:c1::a9fe:a9fe/128", "fd00:42::42/128", "fd00:a9fe:a9fe::1/128", "fd00:100::100:200/128",
)

// FloorNames holds the names that no setting opens.
var FloorNames = []string{
	"metadata", "metadata.google.internal", "metadata.goog", "metadata.azure.internal",
	"metadata.tencentyun.com", "instance-data", "instance-data.ec2.internal",
}

// Private holds the private tier.
var Private = prefixes(
	"127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "0.0.0.0/8",
	"::1/128", "::/128", "fc00::/7",
)

// OpenSockets holds the Unix sockets that need no exemption: the journal's, and those without which
// a service does not start.
var OpenSockets = []string{
	"/run/systemd/journal/stdout", "/run/systemd/journal/socket", "/run/systemd/journal/dev-log", "/dev/log",
	"/run/systemd/notify", "/run/systemd/userdb/io.systemd.DynamicUser",
}

// isOpenSocket also knows the notify socket of each user's own systemd.
func isOpenSocket(socket string) bool {
	isNotify, _ := path.Match("/run/user/*/systemd/notify", socket)
	return isNotify || slices.Contains(OpenSockets, socket)
}

// Embedding says where the IPv6 addresses of a prefix carry an IPv4 address.
type Embedding struct {
	Prefix   netip.Prefix
	Offset   int
	Inverted bool
}

// Embeddings holds the translation schemes that could reach an IPv4 address from IPv6.
var Embeddings = []Embedding{
	{Prefix: netip.MustParsePrefix("::/96"), Offset: 12},                     // compatible
	{Prefix: netip.MustParsePrefix("::ffff:0:0:0/96"), Offset: 12},           // translated
	{Prefix: netip.MustParsePrefix("64:ff9b::/96"), Offset: 12},              // NAT64
	{Prefix: netip.MustParsePrefix("64:ff9b:1::/48"), Offset: 12},            // NAT64, local use
	{Prefix: netip.MustParsePrefix("2002::/16"), Offset: 2},                  // 6to4
	{Prefix: netip.MustParsePrefix("2001::/32"), Offset: 12, Inverted: true}, // Teredo client
	{Prefix: netip.MustParsePrefix("2001::/32"), Offset: 4},                  // Teredo server
}

func prefixes(texts ...string) []netip.Prefix {
	parsed := make([]netip.Prefix, len(texts))
	for i, text := range texts {
		parsed[i] = netip.MustParsePrefix(text)
	}
	return parsed
}

// embedded returns the IPv4 addresses that addr carries.
func embedded(addr netip.Addr) []netip.Addr {
	if !addr.Is6() || addr.IsLoopback() || addr.IsUnspecified() {
		return nil
	}
	var carried []netip.Addr
	for _, scheme := range Embeddings {
		if !scheme.Prefix.Contains(addr) {
			continue
		}
		inner := [4]byte(addr.AsSlice()[scheme.Offset:])
		if scheme.Inverted {
			inner = [4]byte{^inner[0], ^inner[1], ^inner[2], ^inner[3]}
		}
		carried = append(carried, netip.AddrFrom4(inner))
	}
	return carried
}

// InFloor reports whether addr, or an address that it embeds, is in the floor.
func InFloor(addr netip.Addr) bool {
	return holds(Floor, single(addr)) || slices.ContainsFunc(embedded(addr), InFloor)
}

// IsPrivate reports whether the whole of prefix is in the private tier.
func IsPrivate(prefix netip.Prefix) bool { return holds(Private, prefix) }

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

func single(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

func holds(table []netip.Prefix, inner netip.Prefix) bool {
	for _, outer := range table {
		if encloses(outer, inner) {
			return true
		}
	}
	return false
}

func encloses(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}
