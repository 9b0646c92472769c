package foreign

import "github.com/egressd/egressd/policy"

// srt is the settings file of Anthropic's sandbox-runtime.
type srt struct{}

var (
	srtDialect = dialect{tool: "sandbox-runtime", marks: starIsSubdomains, ports: onePort}
	srtLayout  = layout{
		"":        {"network"},
		"network": {"allowedDomains", "deniedDomains", "deniedResolvedAddresses"},
	}
)

func (srt) Name() string { return "srt" }

func (srt) listPlace() string { return "network.allowedDomains" }

func (srt) recognises(f *File) bool {
	return f.syntax == jsonSyntax && f.hasAny("network", "filesystem", "allowedDomains")
}

func (srt) read(files []*File, l *List) {
	for _, f := range files {
		srtLayout.review(f, f.Root, "", l)
		network := f.Root.Get("network")
		l.keep(l.hosts(f, network.Get("allowedDomains"), srtDialect, policy.AllowList))
		l.keep(l.hosts(f, network.Get("deniedDomains"), srtDialect, policy.DenyList))
		l.keep(l.hosts(f, network.Get("deniedResolvedAddresses"), srtDialect, policy.DenyList))
		l.reviewRuntimeSockets(f, network)
	}
	l.advisePreset("claude")
}
