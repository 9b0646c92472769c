package policy

import (
	"fmt"
	"slices"
	"strings"
)

// Verdict is the outcome of a decision. The zero value refuses.
type Verdict uint8

// The verdicts. Ask refuses unless a person approves; Audit allows and records.
const (
	Deny Verdict = iota
	Allow
	Ask
	Audit
)

// Reason says why a verdict was reached.
type Reason uint8

// The reasons. Pinned maps hold their numbers, so a new one goes last.
const (
	ReasonUnlisted Reason = iota
	ReasonFloor
	ReasonDeny
	ReasonOwn
	ReasonExempt
	ReasonNotStrict
	ReasonPrivate
	ReasonAllow
	ReasonPort
	ReasonName
	ReasonProtocol
	ReasonInbound
	ReasonUnixSocket
	ReasonPaused
	ReasonMethod
	ReasonPath
	ReasonCredential
	ReasonFetch
	ReasonCertificate
	ReasonSendfile
	ReasonCapability
	ReasonEscape
)

// Proto is what a target or an event speaks.
type Proto uint8

// The protocols. DNS is the lookup of a name; TLS and HTTP run over TCP.
const (
	Other Proto = iota
	TCP
	UDP
	ICMP
	DNS
	TLS
	HTTP
	Unix
)

// Mode says what happens to a destination that no list mentions.
type Mode uint8

// The modes.
const (
	ModeLock Mode = iota
	ModeWatch
	ModeAudit
	ModeOff
)

// List is one of a policy's three lists of rules.
type List uint8

// The lists.
const (
	AllowList List = iota
	DenyList
	ExemptList
)

// The words that users see, in the order of the constants.
var (
	VerdictWords = []string{"deny", "allow", "ask", "audit"}
	ReasonWords  = []string{
		"unlisted", "floor", "deny", "own", "exempt", "not-strict", "private",
		"allow", "port", "name", "protocol", "inbound", "unix-socket", "paused",
		"method", "path", "credential", "fetch", "certificate", "sendfile", "capability", "escape",
	}
	ProtoWords = []string{"other", "tcp", "udp", "icmp", "dns", "tls", "http", "unix"}
	ModeWords  = []string{"lock", "watch", "audit", "off"}
	ListWords  = []string{"allow", "deny", "exempt"}
)

// Lists holds every List.
var Lists = [...]List{AllowList, DenyList, ExemptList}

// Passes reports whether traffic with this verdict goes through.
func (v Verdict) Passes() bool { return v == Allow || v == Audit }

// Transport is the protocol that the kernel sees: TCP, UDP, or Other for one without ports.
func (p Proto) Transport() Proto {
	switch p {
	case TCP, TLS, HTTP:
		return TCP
	case UDP:
		return UDP
	default:
		return Other
	}
}

// ParseMode reads a mode's name, in any letter case.
func ParseMode(text string) (Mode, error) {
	var mode Mode
	err := mode.UnmarshalText([]byte(text))
	return mode, err
}

func (v Verdict) String() string { return VerdictWords[v] }
func (r Reason) String() string  { return ReasonWords[r] }
func (p Proto) String() string   { return ProtoWords[p] }
func (m Mode) String() string    { return ModeWords[m] }
func (l List) String() string    { return ListWords[l] }

// MarshalText implements encoding.TextMarshaler.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// MarshalText implements encoding.TextMarshaler.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// MarshalText implements encoding.TextMarshaler.
func (p Proto) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// MarshalText implements encoding.TextMarshaler.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Verdict) UnmarshalText(text []byte) error { return readWord(v, "verdict", VerdictWords, text) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Reason) UnmarshalText(text []byte) error { return readWord(r, "reason", ReasonWords, text) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Proto) UnmarshalText(text []byte) error { return readWord(p, "protocol", ProtoWords, text) }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Mode) UnmarshalText(text []byte) error { return readWord(m, "mode", ModeWords, text) }

func readWord[T ~uint8](into *T, what string, words []string, text []byte) error {
	index := slices.Index(words, strings.ToLower(strings.TrimSpace(string(text))))
	if index < 0 {
		return fmt.Errorf("unknown %s %q: use one of %s", what, text, strings.Join(words, ", "))
	}
	*into = T(index)
	return nil
}
