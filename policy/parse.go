package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"unicode"
)

const (
	socketScheme = "unix:"
	// MaxSocketPath is the size of sun_path.
	MaxSocketPath = 108
	// maxRuleLength leaves room for the longest name, spelled in Unicode.
	maxRuleLength = 2048
)

var schemeWords = [...]string{TLS: "https", HTTP: "http", TCP: "tcp", UDP: "udp"}

// ErrPath is the error of a rule whose method or path cannot be enforced as it is written.
var ErrPath = errors.New("methods and paths need https:// or http:// and a host name, and take no query, as in GET https://example.com/docs")

// ParseRule reads one rule, ignoring the space around it. Its error quotes the text.
func ParseRule(text string) (rule Rule, err error) {
	if len(text) > maxRuleLength {
		return Rule{}, fmt.Errorf("%.40q...: a rule is at most %d bytes long", text, maxRuleLength)
	}
	text = strings.TrimSpace(text)
	if err := rule.parse(text); err != nil {
		return Rule{}, fmt.Errorf("%q: %w", text, err)
	}
	return rule, nil
}

// hostAndPortBytes cannot spell a method, a scheme, a path or a range.
var hostAndPortBytes = setOf(labelCharacters + capitalLetters + "*+.:[]")

func (r *Rule) parse(text string) (err error) {
	if socket, found := cutSocketScheme(text); found {
		r.Kind = SocketRule
		if r.Path, err = parseSocketPath(socket); strings.HasPrefix(socket, "/") && strings.HasSuffix(socket, "/") {
			r.Path = strings.TrimSuffix(r.Path, "/") + "/"
		}
		return err
	}
	if hostAndPortBytes.holdsAll(text) {
		return r.parseHostAndPorts(text)
	}
	methods, text := cutMethods(text)
	text, urlPath := cutURLPath(text)
	if err = r.parseOrigin(text); err != nil || methods == "" && urlPath == "" {
		return err
	}
	return r.narrow(methods, urlPath)
}

// parseOrigin reads "[scheme://]host[:ports]", where the host may be a range.
func (r *Rule) parseOrigin(text string) (err error) {
	if strings.ContainsFunc(text, unicode.IsSpace) || strings.Contains(text, ",") {
		return errors.New("a rule holds no space or comma: write each host as a rule of its own")
	}
	if scheme, rest, found := strings.Cut(text, "://"); found {
		if r.Scheme, err = parseScheme(scheme); err != nil {
			return err
		}
		text = strings.TrimSuffix(rest, "/")
	}
	if hasPath(text) {
		return ErrPath
	}
	if strings.Contains(text, "@") {
		return errors.New("a rule has no user name or password: give the host alone")
	}
	return r.parseHostAndPorts(text)
}

func (r *Rule) parseHostAndPorts(text string) (err error) {
	if digitBytes.holdsAll(text) && len(text) <= len("65535") {
		if port, err := parsePort(text); err == nil {
			return fmt.Errorf("a port needs its host, as in localhost:%d", port)
		}
	}
	host, ports, hasPorts := splitPort(text)
	if hasPorts {
		if r.Ports, err = parsePorts(ports); err != nil {
			return err
		}
	}
	return r.parseHost(host)
}

// lengthAndPortBytes are what can follow the "/" of a range.
var lengthAndPortBytes = setOf(digits + "]:-*")

// hasPath tells a URL's path or query from the length of an address range.
func hasPath(text string) bool {
	before, after, found := strings.Cut(text, "/")
	if !found {
		return strings.Contains(text, "?") || strings.Contains(text, "#")
	}
	_, addr, _ := ParseHost(strings.Trim(before, "[]"))
	return !addr.IsValid() || after == "" || !lengthAndPortBytes.holdsAll(after)
}

func (r *Rule) parseHost(host string) (err error) {
	if strings.Contains(host, "/") {
		r.Kind = AddressRule
		r.Prefix, err = parseRange(host)
		return err
	}
	if strings.Contains(host, "*") || strings.HasPrefix(host, ".") || strings.HasPrefix(host, "+.") {
		r.Pattern, err = parsePattern(host)
		return err
	}
	name, addr, err := ParseHost(host)
	if addr.IsValid() {
		r.Kind, r.Prefix = AddressRule, single(FoldAddr(addr))
	}
	r.Pattern.Base = name
	return err
}

func parseRange(text string) (netip.Prefix, error) {
	host, length, _ := strings.Cut(strings.ReplaceAll(strings.ReplaceAll(text, "[", ""), "]", ""), "/")
	_, addr, err := ParseHost(host)
	if err != nil {
		return netip.Prefix{}, err
	}
	bits, err := strconv.Atoi(length)
	if addr.Is4() && strings.Contains(host, ":") {
		bits -= 96 // a mapped range
	}
	prefix := netip.PrefixFrom(addr, bits)
	switch {
	case err != nil || !prefix.IsValid():
		return prefix, fmt.Errorf("/%s is not a valid length for this address", length)
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("bits are set past the length: write %s for the range, or %s for the host", prefix.Masked(), addr)
	case prefix.IsSingleIP():
		return single(FoldAddr(addr)), nil
	}
	return prefix, nil
}

func parseScheme(text string) (Proto, error) {
	for proto, word := range schemeWords {
		if word != "" && strings.EqualFold(text, word) {
			return Proto(proto), nil //nolint:gosec // the table is indexed by Proto
		}
	}
	return Other, fmt.Errorf("unknown scheme %q: use https, http, tcp or udp, or write host:port", text)
}

func parsePorts(text string) (ports PortRange, err error) {
	if text == "*" {
		return AllPorts, nil
	}
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	if ports.First, err = parsePort(first); err != nil {
		return ports, err
	}
	if ports.Last, err = parsePort(last); err != nil {
		return ports, err
	}
	if ports.First > ports.Last {
		return ports, fmt.Errorf("the ports %s run backwards", text)
	}
	return ports, nil
}

func cutSocketScheme(text string) (socket string, found bool) {
	if len(text) < len(socketScheme) || !strings.EqualFold(text[:len(socketScheme)], socketScheme) {
		return "", false
	}
	return strings.TrimSpace(text[len(socketScheme):]), true
}

func parseSocketPath(text string) (string, error) {
	switch {
	case !strings.HasPrefix(text, "/") && !strings.HasPrefix(text, "@"):
		return "", errors.New("a Unix socket needs an absolute path, or @name if it is abstract")
	case len(text) > MaxSocketPath:
		return "", fmt.Errorf("a Unix socket's path is at most %d bytes long", MaxSocketPath)
	case strings.Contains(text, "*"):
		return "", errors.New("a Unix socket's path takes no wildcard")
	}
	return foldSocketPath(text), nil
}

// foldSocketPath gives /var/run, a link to /run on every current system, one spelling.
func foldSocketPath(text string) string {
	if !strings.HasPrefix(text, "/") {
		return text
	}
	text = path.Clean(text)
	if rest, found := strings.CutPrefix(text+"/", "/var/run/"); found {
		return path.Clean("/run/" + rest)
	}
	return text
}

// ParseProxy reads the corporate proxy's "host:port", or its http:// URL.
func ParseProxy(text string) (Rule, error) {
	if strings.Contains(text, "@") {
		return Rule{}, errors.New("the proxy takes no credentials here: give host:port, and keep them in HTTPS_PROXY")
	}
	rule, err := ParseRule(text)
	if err != nil {
		return rule, err
	}
	oneHost := rule.Kind == NameRule && !rule.Pattern.IsWildcard() || rule.Prefix.IsSingleIP()
	switch {
	case rule.Scheme != Other && rule.Scheme != HTTP:
		return rule, fmt.Errorf("%q: requests to a proxy can be checked only over plain HTTP; write host:port", text)
	case !oneHost || rule.IsRequest() || !rule.HasPorts() || rule.Ports.First != rule.Ports.Last:
		return rule, fmt.Errorf("%q: the proxy is one host and one port, such as proxy.corp.example:3128", text)
	}
	rule.Scheme = Other
	return rule, rule.Validate(AllowList)
}
