package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// The limits of DNS on a name and on one of its labels.
const (
	MaxNameLength  = 253
	maxLabelLength = 63
)

// Real host names hold underscores and doubled hyphens, which IDNA's strict rules refuse.
var lookupProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// ParseHost folds any spelling of a host to one form. Exactly one of name and addr is set.
func ParseHost(text string) (name string, addr netip.Addr, err error) {
	if strings.IndexByte(text, ':') >= 0 || strings.IndexByte(text, '[') >= 0 {
		addr, err = parseIPv6(text)
		return "", addr, err
	}
	if name, err = foldName(text); err != nil {
		return "", addr, err
	}
	if endsInNumber(name) {
		addr, err = parseIPv4(name)
		return "", addr, err
	}
	return name, addr, checkName(name, labelBytes)
}

// IsHostName reports whether name is a host name in folded form.
func IsHostName(name string) bool { return checkName(name, labelBytes) == nil }

// FoldAddr maps the spellings of one destination to one value: a mapped address is its IPv4
// address, and Linux takes the unspecified address for loopback.
func FoldAddr(addr netip.Addr) netip.Addr {
	switch addr = addr.WithZone("").Unmap(); addr {
	case netip.IPv4Unspecified():
		return loopback4
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return addr
}

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func foldName(text string) (string, error) {
	if foldedBytes.holdsAll(text) {
		return strings.TrimSuffix(text, "."), nil
	}
	if strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		ascii, err := lookupProfile.ToASCII(text)
		if err != nil || !utf8.ValidString(text) {
			return "", errors.New("the name has characters that no international host name may have")
		}
		text = ascii
	}
	return strings.TrimSuffix(strings.ToLower(text), "."), nil
}

// checkName returns why name is not a run of labels that hold only the allowed bytes, or nil.
func checkName(name string, allowed *byteSet) error {
	if name == "" {
		return errors.New("the host is missing")
	}
	if len(name) > MaxNameLength {
		return fmt.Errorf("the name is longer than %d characters", MaxNameLength)
	}
	for {
		end := allowed.span(name)
		switch label := name[:end]; {
		case end < len(name) && name[end] != '.':
			c, _ := utf8.DecodeRuneInString(name[end:])
			return fmt.Errorf("a host name cannot hold %q", c)
		case label == "":
			return errors.New("the name has an empty label: remove the extra dot")
		case len(label) > maxLabelLength:
			return fmt.Errorf("a label is longer than %d characters", maxLabelLength)
		case strings.HasPrefix(label, "xn--") && strings.Contains(label, "*"):
			return errors.New("a wildcard cannot stand inside an international label")
		case end == len(name):
			return nil
		}
		name = name[end+1:]
	}
}

// endsInNumber is the URL standard's test for a host that clients read as an IPv4 address.
func endsInNumber(name string) bool {
	last := name[strings.LastIndexByte(name, '.')+1:]
	if number, isHex := strings.CutPrefix(last, "0x"); isHex {
		return hexBytes.holdsAll(number)
	}
	return last != "" && digitBytes.holdsAll(last)
}

// parseIPv4 reads what inet_aton reads: one to four numbers, of which the last fills the
// remaining bytes.
func parseIPv4(text string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr, nil
	}
	parts := strings.Split(text, ".")
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		number, err := parseNumber(part, bits)
		if err != nil || len(parts) > 4 {
			return netip.Addr{}, errors.New("not a valid IPv4 address")
		}
		value = value<<bits | number
	}
	return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}), nil
}

func parseNumber(text string, bits int) (uint64, error) {
	if number, isHex := strings.CutPrefix(text, "0x"); isHex {
		return strconv.ParseUint("0"+number, 16, bits)
	}
	if strings.HasPrefix(text, "0") {
		return strconv.ParseUint(text, 8, bits)
	}
	return strconv.ParseUint(text, 10, bits)
}

func parseIPv6(text string) (netip.Addr, error) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || !addr.Is6() {
		return netip.Addr{}, errors.New("not a valid IPv6 address; with a port, write [address]:port")
	}
	return addr.WithZone("").Unmap(), nil
}

// splitPort cuts ":port" from a host, a bracketed IPv6 address or a range. A bare IPv6
// address has no port.
func splitPort(text string) (host, port string, hasPort bool) {
	if strings.IndexByte(text, ':') < 0 {
		return text, "", false
	}
	afterAddress := strings.LastIndexAny(text, "]/") + 1
	if strings.Count(text[afterAddress:], ":") != 1 {
		return text, "", false
	}
	colon := strings.LastIndexByte(text, ':')
	return text[:colon], text[colon+1:], true
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %q is not a number from 1 to 65535", text)
	}
	return uint16(port), nil
}
