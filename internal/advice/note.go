package advice

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/egressd/egressd/internal/config"
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// QUICNote says why a refused datagram to port 443 needs no rule.
const QUICNote = "likely QUIC, which falls back to TCP with no rule"

// Note says what a person should know about an event besides its remedy, or "". It is not escaped.
func Note(e event.Event) string {
	switch {
	case e.Rule != "" && (e.Verdict == policy.Allow || e.Reason == policy.ReasonDeny):
		return strings.TrimSuffix(e.Rule+" from "+e.Source, " from ")
	case e.Verdict == policy.Allow:
		return ""
	case e.Reason == policy.ReasonFloor:
		return FloorKind(e.Target()) + ", which nothing can allow"
	case e.Reason == policy.ReasonCertificate:
		return certificateNote(e)
	case e.Reason == policy.ReasonCapability:
		return "the container was stopped, as it could send packets past the guard: create it without --privileged, and with --cap-drop=" +
			strings.ReplaceAll(e.Host, ",", " --cap-drop=")
	case e.Reason == policy.ReasonEscape:
		return "that would act through a process or a cgroup outside the guard, which nothing can allow"
	case e.ManagedOnly:
		return "only the administrator can allow it, in " + config.ManagedPath
	case SkipsNameCheck(e):
		return namelessNote(e)
	case e.IsQUIC() && e.Reason == policy.ReasonProtocol:
		return QUICNote
	}
	return cmp.Or(e.Note, reasonNote(e))
}

func reasonNote(e event.Event) string {
	_, _, hasFix := Fix(e)
	switch {
	case e.Reason == policy.ReasonUnixSocket && hasFix:
		return socketService(e)
	case e.Reason == policy.ReasonUnixSocket && isHolderUnknown(e):
		return "that local service is outside the guard, and could act for the agent"
	case e.Reason == policy.ReasonUnixSocket:
		return e.Holder + " is outside the guard, and could act for the agent"
	case e.Reason == policy.ReasonPrivate && e.Target().Addr.IsLoopback():
		return "a local service"
	case e.Reason == policy.ReasonPrivate:
		return "an address on this machine or a private network"
	case e.Reason == policy.ReasonCredential:
		return "the request carried a credential other than the user's own"
	case e.Reason == policy.ReasonFetch:
		return "the request would have the provider contact a host that the policy refuses"
	case e.Narrow:
		return "the preset's narrow form for this host does not allow it"
	case e.Reason == policy.ReasonPath && !hasFix:
		return "no rule can name that path, as a server could read it as another"
	}
	return ""
}

func namelessNote(e event.Event) string {
	if e.Reason == policy.ReasonSendfile && !e.Inspected {
		return "it opened with sendfile, whose bytes can change after they are read, so it needs a rule that skips the name check"
	}
	if e.Inspected {
		return "the connection named no host, and requests to this host are inspected"
	}
	if e.Nameless {
		return "the connection named no host, so it needs a rule that skips the name check"
	}
	return "no name could be read; a tcp:// rule skips the name check"
}

var metadataAddress = netip.MustParseAddr("169.254.169.254")

// FloorKind says in plain words which of the destinations that are always refused a target is.
func FloorKind(t policy.Target) string {
	switch {
	case !t.Addr.IsValid():
		return "a cloud metadata host"
	case t.Addr.IsMulticast() || t.Addr == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return "a multicast or broadcast address"
	case t.Addr.IsLinkLocalUnicast() && t.Addr != metadataAddress:
		return "a link-local or cloud metadata address"
	}
	return "a cloud metadata address"
}

// trustSettings says, by the start of a program's name, where it reads the authorities that it trusts.
var trustSettings = []struct{ programs, setting string }{
	{"curl", "CURL_CA_BUNDLE"},
	{"git", "GIT_SSL_CAINFO"},
	{"npm", "npm_config_cafile"},
	{"node MainThread libuv bun claude gemini yarn pnpm", "NODE_EXTRA_CA_CERTS"},
	{"deno", "DENO_CERT"},
	{"pip", "PIP_CERT"},
	{"python", "REQUESTS_CA_BUNDLE and SSL_CERT_FILE"},
	{"cargo", "CARGO_HTTP_CAINFO"},
	{"java", "-Djavax.net.ssl.trustStore in JAVA_TOOL_OPTIONS"},
	{"chrom Chrome", "~/.pki/nssdb"},
}

// certificateNote tells the two failures apart by Source, in which the gateway says whose it was.
func certificateNote(e event.Event) string {
	if e.Source == "server" {
		return "the server's certificate does not verify against this machine's store: add its authority there, or list the host in opaque"
	}
	setting := "SSL_CERT_FILE"
	for _, known := range trustSettings {
		for program := range strings.FieldsSeq(known.programs) {
			if strings.HasPrefix(e.Comm, program) {
				setting = known.setting
			}
		}
	}
	return "the program does not trust the guard's certificate: set " + setting + " as `egressd env` shows, or list the host in opaque"
}
