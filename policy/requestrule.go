package policy

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Methods is a set of HTTP methods: in upper case, sorted and joined by "|". Empty means all.
type Methods string

// knownMethods lets a misspelt method be an error, where it would make a deny rule match nothing.
var knownMethods = strings.Fields(`GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY
	PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH PURGE`)

// WriteMethods is every known method but GET and HEAD.
var WriteMethods, _ = parseMethods(strings.Join(knownMethods[2:], "|"))

func parseMethods(text string) (Methods, error) {
	if text == "" {
		return "", nil
	}
	methods := strings.Split(strings.ToUpper(text), "|")
	for i := range methods {
		if methods[i] = strings.TrimSpace(methods[i]); !slices.Contains(knownMethods, methods[i]) {
			return "", fmt.Errorf("unknown method %q: write GET, POST, PUT, PATCH or DELETE, or several as GET|POST", methods[i])
		}
	}
	slices.Sort(methods)
	return Methods(strings.Join(slices.Compact(methods), "|")), nil
}

func (m Methods) list() []string { return strings.Split(string(m), "|") }

// has reports whether the set holds method. GET brings HEAD with it.
func (m Methods) has(method string) bool {
	for listed := range strings.SplitSeq(string(m), "|") {
		if listed == "" || listed == method || listed == "GET" && method == "HEAD" {
			return true
		}
	}
	return false
}

// admits reports whether an allow rule with these methods lets the request through.
func (m Methods) admits(t Target) bool {
	return m == "" || m.has(t.method()) && !t.Upgrade && (!t.HasBody || !isRead(t.method()))
}

// denies reports whether a deny rule with these methods is for the request. POST stands also for
// the other ways of sending data: an unknown method, a GET with a body, and an upgrade.
func (m Methods) denies(t Target) bool {
	method := strings.ToUpper(t.method())
	sendsOtherwise := !slices.Contains(knownMethods, method) || isRead(method) && (t.HasBody || t.Upgrade)
	return m.has(method) || sendsOtherwise && m.has("POST")
}

func isRead(method string) bool { return method == "GET" || method == "HEAD" }

func (t Target) method() string { return cmp.Or(t.Method, "GET") }

// Reads reports whether the request is a GET or a HEAD, with no body and no upgrade.
func (t Target) Reads() bool { return Methods("GET").admits(t) }

var leadingMethods = regexp.MustCompile(`^([A-Za-z]+(?:\s*\|\s*[A-Za-z]+)*)\s+(\S+)$`)

// cutMethods takes "GET|POST " off the front of a URL. Two hosts with a space between them stay whole.
func cutMethods(text string) (methods, rest string) {
	if strings.IndexByte(text, ' ') < 0 && strings.IndexByte(text, '\t') < 0 {
		return "", text
	}
	parts := leadingMethods.FindStringSubmatch(text)
	if parts == nil {
		return "", text
	}
	if _, err := parseMethods(parts[1]); err != nil && !strings.Contains(parts[2], "://") {
		return "", text
	}
	return parts[1], parts[2]
}

// cutURLPath takes the path off a URL. The length of an address range is no path, and nor is "/".
func cutURLPath(text string) (origin, path string) {
	_, rest, _ := strings.Cut(text, "://")
	slash := strings.IndexByte(rest, '/')
	if slash < 0 || slash == len(rest)-1 || !hasPath(strings.TrimSuffix(rest, "/")) {
		return text, ""
	}
	return strings.TrimSuffix(text, rest[slash:]), rest[slash:]
}

func (r *Rule) narrow(methods, path string) (err error) {
	if r.Scheme != TLS && r.Scheme != HTTP || r.prefixes() != nil || isLocalhost(r.Pattern.Base) {
		return ErrPath
	}
	if r.Methods, err = parseMethods(methods); err != nil {
		return err
	}
	r.URLPath, err = parsePathPattern(path)
	return err
}

// setRequest adds a method, and the path of the URL that the target was read from.
func (t *Target) setRequest(method, url string) error {
	if t.Proto != TLS && t.Proto != HTTP {
		if method != "" {
			return errors.New("a method needs a URL, as in POST https://example.com/path")
		}
		return nil
	}
	if strings.Contains(method, "|") {
		return errors.New("a request has one method")
	}
	scheme, rest, _ := strings.Cut(url, "://")
	if end := strings.IndexAny(rest, "?#"); end >= 0 {
		rest = rest[:end]
	}
	if slash := strings.IndexByte(rest, '/'); slash >= 0 {
		t.Path = rest[slash:]
	}
	t.Method, t.Upgrade = strings.ToUpper(method), strings.HasPrefix(strings.ToLower(scheme), "ws")
	if t.Method != "" || t.Upgrade {
		t.Path = cmp.Or(t.Path, "/")
	}
	return nil
}

// origin returns the rule for a request's scheme, host and port.
func (t Target) origin() Rule {
	rule := Rule{Scheme: TLS, Pattern: Pattern{Base: t.Host}}
	if t.Host == "" {
		rule = Rule{Scheme: TLS, Kind: AddressRule, Prefix: single(FoldAddr(t.Addr))}
	}
	if t.Proto == HTTP {
		rule.Scheme = HTTP
	}
	if usual, _ := rule.givenPorts(); !usual.Contains(t.Port) {
		rule.Ports = onePort(t.Port)
	}
	return rule
}

// RequestRule returns the narrowest rule that lets the request through. It reports false where
// none can, as for a path that a server could read as another.
func (t Target) RequestRule() (Rule, bool) {
	rule, method := t.origin(), t.method()
	if method == "HEAD" {
		method = "GET"
	}
	if !Methods(method).admits(t) || !slices.Contains(knownMethods, method) {
		method = "" // only a rule with no method admits it
	}
	if _, certain := SplitPath(cmp.Or(t.Path, "/")); !certain || !IsHostName(t.Host) || endsInNumber(t.Host) {
		return rule, false
	}
	err := rule.narrow(method, strings.ReplaceAll(t.Path, "*", "%2A"))
	return rule, err == nil && len(rule.String()) <= maxRuleLength
}
