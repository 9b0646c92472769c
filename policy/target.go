package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// The ports that an allowed name opens by default.
const (
	HTTPPort  = 80
	HTTPSPort = 443
)

// Target is something that the agent wants to reach.
type Target struct {
	Proto Proto
	// Host is a folded name, or the path of a Unix socket. With Addr too, it is a name that
	// resolved to that address.
	Host string
	Addr netip.Addr
	Port uint16
	// Own says that the agent's own socket on this machine is at that address and port.
	Own bool

	// Method and Path make the target one request. Path is as it was sent, without the query.
	// With a Path alone, the method is GET.
	Method, Path string
	HasBody      bool
	Upgrade      bool // the request asks to switch protocols, as for a WebSocket
}

// IsRequest reports whether the target is one request, and not a whole connection.
func (t Target) IsRequest() bool { return t.Method != "" || t.Path != "" }

var urlDefaults = map[string]Target{
	"https": {Proto: TLS, Port: HTTPSPort}, "wss": {Proto: TLS, Port: HTTPSPort},
	"http": {Proto: HTTP, Port: HTTPPort}, "ws": {Proto: HTTP, Port: HTTPPort},
	"tcp": {Proto: TCP, Port: HTTPSPort}, "udp": {Proto: UDP, Port: HTTPSPort},
	"ssh": {Proto: TCP, Port: 22}, "sftp": {Proto: TCP, Port: 22}, "scp": {Proto: TCP, Port: 22},
	"git": {Proto: TCP, Port: 9418}, "ftp": {Proto: TCP, Port: 21},
	"icmp": {Proto: ICMP}, "dns": {Proto: DNS, Port: 53},
}

// ParseTarget reads a host, "host:port", a URL, an address in any spelling, or "unix:path".
// The port defaults to 443. A method may stand before a URL, as in "POST https://host/path".
func ParseTarget(text string) (Target, error) {
	target, err := parseTarget(strings.TrimSpace(text))
	if err != nil {
		return Target{}, fmt.Errorf("%.300q: %w", text, err)
	}
	return target, nil
}

func parseTarget(text string) (target Target, err error) {
	if socket, found := cutSocketScheme(text); found {
		target.Proto = Unix
		target.Host, err = parseSocketPath(socket)
		return target, err
	}
	method, text := cutMethods(text)
	if target, err = parseHostTarget(text); err != nil {
		return target, err
	}
	return target, target.setRequest(method, text)
}

func parseHostTarget(text string) (target Target, err error) {
	target = urlDefaults["tcp"]
	scheme, rest, isURL := strings.Cut(text, "://")
	if isURL && !strings.ContainsAny(scheme, "/?#") {
		var known bool
		// In "git+https" the last part is the one on the wire.
		if target, known = urlDefaults[strings.ToLower(scheme[strings.LastIndexByte(scheme, '+')+1:])]; !known {
			target.Proto = TCP
		}
		text = rest
	}
	host, port, err := splitAuthority(text)
	if err != nil {
		return target, err
	}
	if port != "" {
		if target.Port, err = parsePort(port); err != nil {
			return target, err
		}
	} else if target.Port == 0 && target.Proto != ICMP {
		return target, fmt.Errorf("the scheme %q has no known port: add one", scheme)
	}
	target.Host, target.Addr, err = ParseHost(host)
	return target, err
}

func splitAuthority(text string) (host, port string, err error) {
	if end := strings.IndexAny(text, "/?#"); end >= 0 {
		text = text[:end]
	}
	if strings.Contains(text, `\`) {
		return "", "", errors.New("clients disagree on which host a URL with a backslash names")
	}
	host, port, _ = splitPort(text[strings.LastIndexByte(text, '@')+1:])
	if strings.Contains(host, ":") {
		return host, port, nil // "%" starts a zone
	}
	host, err = url.PathUnescape(host)
	return host, port, err
}

func (t Target) String() string {
	host := t.Host
	if host == "" {
		host = t.Addr.String()
	}
	if t.Method != "" {
		return t.Method + " " + t.origin().String() + t.Path
	}
	switch t.Proto {
	case Unix:
		return socketScheme + host
	case DNS, ICMP, Other:
		return host
	case UDP:
		return "udp://" + net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
	default:
		return net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
	}
}

// Rule returns the narrowest ordinary rule that covers the target. It reports false where the
// target's host is text that no rule can name.
func (t Target) Rule() (Rule, bool) {
	rule := Rule{Pattern: Pattern{Base: t.Host}}
	if t.Proto == Unix {
		socket, err := parseSocketPath(t.Host)
		return Rule{Kind: SocketRule, Path: socket}, err == nil
	}
	if t.Host == "" || t.Proto == ICMP || t.Proto == Other {
		rule = Rule{Kind: AddressRule, Prefix: single(FoldAddr(t.Addr))}
	}
	isDefault := rule.Kind == NameRule && t.Proto != UDP && (t.Port == HTTPPort || t.Port == HTTPSPort)
	if t.Proto.Transport() != Other && !isDefault {
		rule.Ports = PortRange{t.Port, t.Port}
	}
	if t.Proto == UDP {
		rule.Scheme = UDP
	}
	return rule, rule.Prefix.IsValid() || IsHostName(rule.Pattern.Base) && !endsInNumber(rule.Pattern.Base)
}
