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

var schemeWords = map[Proto]string{TLS: "https", HTTP: "http", TCP: "tcp", UDP: "udp"}

// ErrPath is the error of a rule whose method or path cannot be enforced as it is written.
var ErrPath = errors.New("methods and paths need https:// or http:// and a host name, and take no query, as in GET https://example.com/docs")

// ParseRule reads one rule, ignoring the space around it. Its error quotes the text.
func ParseRule(text string) (Rule, error) {
	if len(text) > maxRuleLength {
		return Rule{}, fmt.Errorf("%.40q...: a rule is at most %d bytes long", text, maxRuleLength)
	}
	text = strings.TrimSpace(text)
	rule, err := parseRule(text)
	if err != nil {
		return Rule{}, fmt.Errorf("%q: %w", text, err)
	}
	return rule, nil
}

func parseRule(text string) (rule Rule, err error) {
	if socket, found := cutSocketScheme(text); found {
		rule.Kind = SocketRule
		if rule.Path, err = parseSocketPath(socket); strings.HasPrefix(socket, "/") && strings.HasSuffix(socket, "/") {
			rule.Path = strings.TrimSuffix(rule.Path, "/") + "/"
		}
		return rule, err
	}
	methods, text := cutMethods(text)
	text, urlPath := cutURLPath(text)
	if rule, err = parseHostRule(text); err != nil || methods == "" && urlPath == "" {
		return rule, err
	}
	return rule, rule.narrow(methods, urlPath)
}

func parseHostRule(text string) (rule Rule, err error) {
	if strings.ContainsFunc(text, unicode.IsSpace) || strings.Contains(text, ",") {
		return rule, errors.New("a rule holds no space or comma: write each host as a rule of its own")
	}
	if scheme, rest, found := strings.Cut(text, "://"); found {
		if rule.Scheme, err = parseScheme(scheme); err != nil {
			return rule, err
		}
		text = strings.TrimSuffix(rest, "/")
	}
	if hasPath(text) {
		return rule, ErrPath
	}
	if strings.Contains(text, "@") {
		return rule, errors.New("a rule has no user name or password: give the host alone")
	}
	if len(text) <= len("65535") {
		if port, err := parsePort(text); err == nil {
			return rule, fmt.Errorf("a port needs its host, as in localhost:%d", port)
		}
	}
	host, ports, hasPorts := splitPort(text)
	if hasPorts {
		if rule.Ports, err = parsePorts(ports); err != nil {
			return rule, err
		}
	}
	return rule, rule.parseHost(host)
}

// hasPath tells a URL's path or query from the length of an address range.
func hasPath(text string) bool {
	before, after, found := strings.Cut(text, "/")
	if !found {
		return strings.ContainsAny(text, "?#")
	}
	_, addr, _ := ParseHost(strings.Trim(before, "[]"))
	return !addr.IsValid() || after == "" || strings.Trim(after, "0123456789]:-*") != ""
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

var unbracket = strings.NewReplacer("[", "", "]", "")

func parseRange(text string) (netip.Prefix, error) {
	host, length, _ := strings.Cut(unbracket.Replace(text), "/")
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
		if strings.EqualFold(text, word) {
			return proto, nil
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
