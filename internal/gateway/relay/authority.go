package relay

import (
	"bytes"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/egressd/egressd/policy"
)

const (
	errBadHost unreadable = "the host is not an ASCII name or an address, with a port from 1 to 65535"
	errBadURL  unreadable = "the URL is not SCHEME://HOST/PATH"
	errNoPort  unreadable = "the request needs a port"
)

var (
	schemeSyntax = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*$`)
	// This leaves out "@", "\", "?" and "#", at which parsers disagree on where the host starts.
	userinfoSyntax = regexp.MustCompile(`^[\w.~%!$&'()*+,;=:-]*$`)
)

// authority is a host, as presented, and a port.
type authority struct {
	host  string // an IPv6 address keeps its brackets
	port  uint16 // zero if none is given or implied
	tls   bool   // the URL's scheme has a proxy speak TLS to it
	login bool   // the URL has a user name or a password
}

func (a authority) String() string { return a.host + ":" + strconv.Itoa(int(a.port)) }

// parseAuthority reads "host" or "host:port". The host may be empty.
func parseAuthority(text string) (authority, error) {
	a := authority{host: text}
	if colon := strings.LastIndexByte(text, ':'); colon > strings.LastIndexByte(text, ']') {
		digits := text[colon+1:]
		port, err := strconv.ParseUint(digits, 10, 16)
		if digits != "" && (err != nil || digits[0] == '0') {
			return authority{}, errBadHost
		}
		a = authority{host: text[:colon], port: uint16(port)}
	}
	if !isPlainHost(a.host) {
		return authority{}, errBadHost
	}
	return a, nil
}

// isPlainHost admits only spellings that no server decodes or cuts into another name.
func isPlainHost(host string) bool {
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		inner, closed := strings.CutSuffix(inner, "]")
		addr, err := netip.ParseAddr(inner)
		return closed && err == nil && addr.Is6() && addr.Zone() == ""
	}
	return len(host) <= policy.MaxNameLength+len(".") && !strings.ContainsFunc(host, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '-' && c != '_'
	})
}

// parseDestination is parseAuthority where the host must be there.
func parseDestination(text string) (authority, error) {
	a, err := parseAuthority(text)
	if err == nil && a.host == "" {
		return a, errBadHost
	}
	return a, err
}

// parseURL reads the authority of an absolute URL, with its scheme's port as the default.
func parseURL(url []byte) (authority, error) {
	scheme, rest, found := bytes.Cut(url, []byte("://"))
	isHTTP := string(scheme) == "http"
	if !found || !isHTTP && !schemeSyntax.Match(scheme) {
		return authority{}, errBadURL
	}
	hostPort, _, _ := bytes.Cut(rest, []byte("/"))
	userinfo, after, hasLogin := bytes.Cut(hostPort, []byte("@"))
	if hasLogin {
		if hostPort = after; !userinfoSyntax.Match(userinfo) {
			return authority{}, errBadURL
		}
	}
	a, err := parseDestination(string(hostPort))
	a.login = hasLogin
	usual := policy.Target{Port: policy.HTTPPort}
	if !isHTTP {
		usual, _ = policy.ParseTarget(string(scheme) + "://host") // an unknown scheme has no port
	}
	if a.tls = usual.Proto == policy.TLS; a.port == 0 {
		a.port = usual.Port
	}
	return a, err
}

// pathOfURL returns what follows the authority of a URL that parseURL has read.
func pathOfURL(url []byte) []byte {
	_, rest, _ := bytes.Cut(url, []byte("://"))
	if slash := bytes.IndexByte(rest, '/'); slash >= 0 {
		return rest[slash:]
	}
	return []byte("/")
}
