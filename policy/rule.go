package policy

import (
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

func (r PortRange) String() string {
	switch {
	case r == AllPorts:
		return "*"
	case r.First == r.Last:
		return strconv.Itoa(int(r.First))
	default:
		return fmt.Sprintf("%d-%d", r.First, r.Last)
	}
}

// Rule is one entry of a list.
type Rule struct {
	Kind   Kind
	Scheme Proto // TLS for https://, HTTP, TCP or UDP; Other if the rule gave none
	Ports  PortRange

	Pattern Pattern      // of a NameRule
	Prefix  netip.Prefix // of an AddressRule
	Path    string       // of a SocketRule; an abstract name starts with "@", and a folder ends with "/"

	// Methods and URLPath narrow a NameRule to some requests. Empty means all.
	Methods Methods
	URLPath string // folded, with no "/" at the end
	preset  presetForm

	Source Source
	// Until is when a temporary rule lapses, as time since boot; zero for a lasting rule.
	Until time.Duration
}

// String is the rule's folded spelling: rules that differ only in how they were typed print
// the same, and ParseRule reads it back.
func (r Rule) String() string {
	var text string
	switch {
	case r.Kind == SocketRule:
		return socketScheme + r.Path
	case r.Kind == NameRule:
		text = r.Pattern.String()
	case r.Prefix.IsSingleIP():
		text = r.Prefix.Addr().String()
	default:
		text = r.Prefix.String()
	}
	if r.Prefix.Addr().Is6() && (r.HasPorts() || r.Scheme != Other) {
		text = "[" + text + "]"
	}
	if r.HasPorts() {
		text += ":" + r.Ports.String()
	}
	if r.Scheme != Other {
		text = schemeWords[r.Scheme] + "://" + text + r.URLPath
	}
	if r.Methods != "" {
		text = string(r.Methods) + " " + text
	}
	if r.Methods != "" && r.URLPath == "" {
		text += "/"
	}
	return text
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

func (r Rule) namesFloor() bool {
	if r.Kind == AddressRule {
		return holds(Floor, r.Prefix) || r.Prefix.IsSingleIP() && InFloor(r.Prefix.Addr())
	}
	return r.Pattern.Scope != Subdomains && slices.Contains(FloorNames, r.Pattern.Base)
}

func (r Rule) deadline() time.Duration {
	if r.Until == 0 {
		return Forever
	}
	return r.Until
}

// namesLoopback reports whether the rule is about localhost or, with a port, a name below it.
// All of those have the same address, so only a port can tell them apart.
func (r Rule) namesLoopback() bool {
	_, hasPorts := r.givenPorts()
	return r.Pattern.Matches("localhost") && r.Pattern.Base == "localhost" || hasPorts && isLocalhost(r.Pattern.Base)
}

// prefixes returns the addresses that a rule stands for. Two names have some: localhost, which
// clients resolve without DNS, and "*", which means every host.
func (r Rule) prefixes() []netip.Prefix {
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
