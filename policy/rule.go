package policy

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Kind says what a Rule names.
type Kind uint8

// The kinds of rule.
const (
	NameRule Kind = iota
	AddressRule
	SocketRule
)

// Forever is the deadline of what never lapses.
const Forever = time.Duration(math.MaxInt64)

// Source says where a rule or a setting came from: a file and line, or a label such as "--allow".
type Source struct {
	File string
	Line int
}

func (s Source) String() string {
	if s.Line == 0 {
		return s.File
	}
	return s.File + ":" + strconv.Itoa(s.Line)
}

// PortRange is an inclusive range of ports. The zero value means that a rule gave none.
type PortRange struct{ First, Last uint16 }

// AllPorts is the range that ":*" stands for.
var AllPorts = PortRange{0, math.MaxUint16}

// Contains reports whether port is in the range.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) String() string { return string(r.appendTo(nil)) }

func (r PortRange) appendTo(text []byte) []byte {
	if r == AllPorts {
		return append(text, '*')
	}
	if text = strconv.AppendUint(text, uint64(r.First), 10); r.First != r.Last {
		text = strconv.AppendUint(append(text, '-'), uint64(r.Last), 10)
	}
	return text
}

// Rule is one entry of a list.
type Rule struct {
	Kind   Kind
	Scheme Proto // TLS for https://, HTTP, TCP or UDP; Other if the rule gave none
	Ports  PortRange
	preset presetForm

	Pattern Pattern      // of a NameRule
	Prefix  netip.Prefix // of an AddressRule
	Path    string       // of a SocketRule; an abstract name starts with "@", and a folder ends with "/"

	// Methods and URLPath narrow a NameRule to some requests. Empty means all.
	Methods Methods
	URLPath string // folded, with no "/" at the end

	Source Source
	// Until is when a temporary rule lapses, as time since boot; zero for a lasting rule.
	Until time.Duration
}

// String is the rule's folded spelling: rules that differ only in how they were typed print
// the same, and ParseRule reads it back.
func (r Rule) String() string { return string(r.AppendTo(make([]byte, 0, 64))) }

// AppendTo appends the rule's String to text.
func (r *Rule) AppendTo(text []byte) []byte {
	if r.Kind == SocketRule {
		return append(append(text, socketScheme...), r.Path...)
	}
	if r.Methods != "" {
		text = append(append(text, r.Methods...), ' ')
	}
	if r.Scheme != Other {
		text = append(append(text, schemeWords[r.Scheme]...), "://"...)
	}
	if r.Prefix.Addr().Is6() && (r.HasPorts() || r.Scheme != Other) {
		text = append(r.appendHost(append(text, '[')), ']')
	} else {
		text = r.appendHost(text)
	}
	if r.HasPorts() {
		text = r.Ports.appendTo(append(text, ':'))
	}
	if r.IsRequest() {
		text = append(text, cmp.Or(r.URLPath, "/")...)
	}
	return text
}

func (r *Rule) appendHost(text []byte) []byte {
	switch {
	case r.Kind == NameRule:
		return append(append(text, r.Pattern.mark()...), r.Pattern.Base...)
	case r.Prefix.IsSingleIP():
		return r.Prefix.Addr().AppendTo(text)
	default:
		return r.Prefix.AppendTo(text)
	}
}

// IsRequest reports whether the rule has a method or a path.
func (r Rule) IsRequest() bool { return r.Methods != "" || r.URLPath != "" }

// IsFolder reports whether the rule is for every Unix socket in and below a folder.
func (r Rule) IsFolder() bool {
	return strings.HasPrefix(r.Path, "/") && strings.HasSuffix(r.Path, "/")
}

// Same reports whether two rules say the same, wherever they stand and however long they last.
func (r Rule) Same(other Rule) bool { return r.identity() == other.identity() }

func (r Rule) identity() Rule {
	r.Source, r.Until = Source{}, 0
	return r
}

// HasPorts reports whether the rule gave a port or a range of them.
func (r Rule) HasPorts() bool { return r.Ports != PortRange{} }

// Validate returns why the rule cannot stand in a list, or nil.
func (r Rule) Validate(list List) error {
	switch {
	case list == DenyList:
		return nil
	case r.Kind == SocketRule && list == AllowList:
		return fmt.Errorf("%q: a Unix socket belongs in exempt or deny", r)
	case isLocalhost(r.Pattern.Base) && !r.namesLoopback():
		return fmt.Errorf("%q: every name below localhost is this machine, so give the port, as in %[1]s:3000", r)
	case r.namesFloor():
		return fmt.Errorf("%q: %w", r, ErrFloor)
	case r.Kind == NameRule && r.Pattern.OverPublicSuffix():
		return fmt.Errorf("%q: %w", r, ErrPublicSuffix)
	}
	return nil
}

// The errors of Validate that callers tell apart.
var (
	ErrFloor        = errors.New("this is in the floor (cloud metadata, link-local and multicast), which no rule opens; remove it")
	ErrPublicSuffix = errors.New("a wildcard over a public suffix would allow anyone's host; name the hosts that you need")
)

func (r *Rule) namesFloor() bool {
	if r.Kind == AddressRule {
		return holds(Floor, r.Prefix) || r.Prefix.IsSingleIP() && slices.ContainsFunc(embedded(r.Prefix.Addr()), InFloor)
	}
	return r.Pattern.Scope != Subdomains && slices.Contains(FloorNames, r.Pattern.Base)
}

func (r *Rule) deadline() time.Duration {
	if r.Until == 0 {
		return Forever
	}
	return r.Until
}

// namesLoopback reports whether the rule is about localhost or, with a port, a name below it.
// All of those have the same address, so only a port can tell them apart.
func (r *Rule) namesLoopback() bool {
	_, hasPorts := r.givenPorts()
	return isLocalhost(r.Pattern.Base) && (hasPorts || r.Pattern.Base == "localhost" && r.Pattern.Scope != Subdomains)
}

// prefixes returns the addresses that a rule stands for. Two names have some: localhost, which
// clients resolve without DNS, and "*", which means every host.
func (r *Rule) prefixes() []netip.Prefix {
	switch {
	case r.Kind == AddressRule:
		return []netip.Prefix{r.Prefix}
	case r.Kind == SocketRule:
		return nil
	case r.namesLoopback():
		return loopbacks
	case r.Pattern.Base == "":
		return everyAddress
	}
	return nil
}

var (
	loopbacks    = prefixes("127.0.0.1/32", "::1/128")
	everyAddress = prefixes("0.0.0.0/0", "::/0")
)
