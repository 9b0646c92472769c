package foreign

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// srt is the settings file of Anthropic's sandbox-runtime.
type srt struct{}

// runtimeKeys are the keys of the network table that Claude Code and sandbox-runtime share.
const runtimeKeys = `allowedDomains deniedDomains strictAllowlist tlsTerminate httpProxyPort socksProxyPort
	allowUnixSockets allowAllUnixSockets allowLocalBinding allowLocalPorts allowMachLookup `

var (
	srtDialect = dialect{tool: "sandbox-runtime", marks: starIsSubdomains, ports: onePort}
	srtLayout  = layout{
		"": {"network"},
		"network": strings.Fields(runtimeKeys + `deniedResolvedAddresses allowRead allowWrite askRead askWrite denyRead denyWrite
			default deniedDomainReasons ruleCallbacks mitmProxy parentProxy filterRequest allowPlaintextHeaderSet
			stripResponseHeaders refuseOpaqueTunnels requireHostMatch ambiguousRequestTarget`),
	}
)

func (srt) Name() string { return "srt" }

func (srt) listPlace() string { return "network.allowedDomains" }

func (srt) recognises(f *File) bool {
	return f.syntax == jsonSyntax && f.hasAny("network", "filesystem", "allowedDomains")
}

func (s srt) read(files []*File, l *List) {
	for _, f := range files {
		srtLayout.review(f, f.Root, "", l)
		network := f.Root.Get("network")
		listed := l.hosts(f, network.Get("allowedDomains"), srtDialect, policy.AllowList).Rules
		l.keep(l.hosts(f, network.Get("deniedDomains"), srtDialect, policy.DenyList))
		// The ranges bind only what a name resolves to, so an address that is itself allowed stays open.
		ranges := l.hosts(f, network.Get("deniedResolvedAddresses"), srtDialect, policy.DenyList).Rules
		allowed := s.readRequests(f, network, listed, l)
		l.keep(Section{policy.DenyList, l.cutRanges(f, ranges, newHoles(allowed))})
		l.keep(Section{policy.AllowList, allowed})
		l.reviewRuntime(f, network)
	}
	l.advisePreset("claude")
}

// readRequests returns the allow rules that the read and write lists leave or add.
func (srt) readRequests(f *File, network *document.Node, allowed []policy.Rule, l *List) []policy.Rule {
	list := func(key string, byMethod bool) []requestEntry { return l.srtRequests(f, network.Get(key), byMethod) }
	grants := slices.Concat(list("allowRead", true), list("allowWrite", false))
	restrictions := slices.Concat(list("denyRead", false), list("denyWrite", true),
		needingApproval(list("askRead", false)), needingApproval(list("askWrite", true)))
	f.HasList = f.HasList || len(grants)+len(restrictions) > 0
	t := l.termination(srtDialect, []*File{f}, "network", "tlsTerminate")
	grants, restrictions = l.refuseUnread(srtDialect, t, grants), l.refuseUnread(srtDialect, t, restrictions)
	return l.restrict(srtDialect, restrictions, l.withGrants(allowed, l.grants(srtDialect, grants)))
}

// reviewRuntime remarks on the ways round the lists that Claude Code and sandbox-runtime share.
func (l *List) reviewRuntime(f *File, network *document.Node) {
	l.reviewSockets(f, network.Get("allowAllUnixSockets"), network.Get("allowUnixSockets"))
	for _, key := range []string{"httpProxyPort", "socksProxyPort"} {
		if port := network.Get(key); port.Is(document.Number) {
			l.remark(f.at(port), Warning, Surprise, "%s hands the filtering to another proxy, whose rules are not in this file; remove it to have these lists enforced", key)
		}
	}
}
