package foreign

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// claude is Claude Code's settings.json.
type claude struct{}

var (
	claudeDialect = dialect{tool: "Claude Code", marks: starIsSubdomains, ports: onePort}
	fetchDialect  = dialect{tool: "Claude Code", marks: starIsSubdomains, ports: onePort, stars: starWithinLabel}
	claudeLock    = []string{"sandbox", "network", "allowManagedDomainsOnly"}
	claudeStrict  = []string{"sandbox", "network", "strictAllowlist"}
	claudeLayout  = layout{
		"":                {"sandbox", "permissions", "allowManagedPermissionRulesOnly"},
		"permissions":     {"allow", "deny", "ask"},
		"sandbox":         {"enabled", "network", "allowUnsandboxedCommands", "failIfUnavailable", "excludedCommands"},
		"sandbox.network": strings.Fields(runtimeKeys + "allowManagedDomainsOnly allow ask deny covers trustGitOverSsh"),
	}
)

func (claude) Name() string { return "claude" }

func (claude) listPlace() string {
	return "sandbox.network.allowedDomains, or WebFetch(domain:...) in permissions.allow"
}

func (claude) recognises(f *File) bool {
	return f.syntax == jsonSyntax && (f.folder() == ".claude" || f.Scope == Managed ||
		f.hasAny("sandbox", "permissions", "hooks", "enabledPlugins") || strings.Contains(f.Root.Get("$schema").Word(), "claude"))
}

func (c claude) read(files []*File, l *List) {
	managed := inScope(files, Managed)
	domainLock := lookup(managed, claudeLock...)
	locks := []lock{
		{domainLock.ifTrue(), Managed},
		{firstWhere((*document.Node).IsTrue, inScope(files, User, Managed), claudeStrict...), User},
		{firstWhere((*document.Node).IsFalse, managed, "sandbox", "allowUnsandboxedCommands"), User},
	}
	fetchLocks := append(slices.Clone(locks), lock{lookup(managed, "allowManagedPermissionRulesOnly").ifTrue(), Managed})
	var allowed []policy.Rule
	var restrictions []requestEntry
	for _, f := range files {
		l.expect(f, f.Root, document.Table)
		claudeLayout.review(f, f.Root, "", l)
		network, permissions := f.Root.Get("sandbox", "network"), f.Root.Get("permissions")
		allowed = append(allowed, l.unlessLocked(f, l.hosts(f, network.Get("allowedDomains"), claudeDialect, policy.AllowList).Rules, locks...)...)
		allowed = append(allowed, l.unlessLocked(f, c.fetches(f, permissions.Get("allow"), policy.AllowList, l).Rules, fetchLocks...)...)
		l.keep(l.hosts(f, network.Get("deniedDomains"), claudeDialect, policy.DenyList))
		l.keep(c.fetches(f, permissions.Get("deny"), policy.DenyList, l))
		restricted := append(l.claudeRequests(f, network.Get("deny"), "write"), needingApproval(l.claudeRequests(f, network.Get("ask"), "write"))...)
		restrictions = append(restrictions, restricted...)
		f.HasList = f.HasList || len(restricted) > 0 || f == domainLock.file && domainLock.IsTrue()
		c.reviewScope(f, l)
		l.reviewRuntime(f, network)
	}
	t := l.termination(claudeDialect, files, "sandbox", "network", "tlsTerminate")
	allowed = l.withGrants(allowed, c.grants(files, allowed, locks, t, l))
	l.keep(Section{policy.AllowList, l.restrict(claudeDialect, l.refuseUnread(claudeDialect, t, restrictions), allowed)})
	if len(managed) > 0 && !domainLock.IsTrue() {
		l.warn(placeOf(managed, domainLock, lookup(managed, "sandbox", "network")),
			"the managed settings do not lock the list, so a repository can add to it; set sandbox.network.allowManagedDomainsOnly to true")
	}
	c.reviewSandbox(files, domainLock.IsTrue(), l)
	l.advisePreset("claude")
}

// grants reads sandbox.network.allow. On macOS it opens hosts and narrows those of allowedDomains,
// and on Linux it does neither. So that the result is wider than neither, it only narrows here.
func (claude) grants(files []*File, allowed []policy.Rule, locks []lock, t termination, l *List) (grants []grant) {
	index := policy.NewRuleIndex(policy.AllowList, allowed)
	// A project's entries count only where no other settings set up the sandbox.
	locks = append(slices.Clone(locks), lock{lookup(inScope(files, User, Managed), "sandbox"), User})
	for _, f := range files {
		entries := l.claudeRequests(f, f.Root.Get("sandbox", "network", "allow"), "read")
		if !slices.ContainsFunc(locks, f.isShutOutBy) {
			entries = l.refuseUnread(claudeDialect, t, entries)
		}
		for _, g := range l.grants(claudeDialect, entries) {
			if !isCovered(index, policy.Listed{Rule: &g.host}) {
				l.remark(g.host.Source, Warning, LeftOut, `"allow" does nothing on Linux and Windows, so %q is not allowed; hosts go in sandbox.network.allowedDomains`, g.host)
				g.rules = nil
			}
			if len(l.unlessLocked(f, []policy.Rule{g.host}, locks...)) > 0 {
				grants = append(grants, g)
			}
		}
	}
	return grants
}

var errFetchRule = errors.New("Claude Code matches only WebFetch(domain:HOST); write it so") //nolint:staticcheck // a name

// fetches reads the WebFetch rules among a list of permissions.
func (claude) fetches(f *File, node *document.Node, list policy.List, l *List) Section {
	var hosts []Entry
	for _, entry := range l.entries(f, node) {
		tool, argument, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(entry.Text), ")"), "(")
		host, isDomain := strings.CutPrefix(strings.TrimSpace(argument), "domain:")
		switch {
		case !strings.EqualFold(strings.TrimSpace(tool), "WebFetch"):
		case isDomain && tool == "WebFetch":
			hosts, f.HasList = append(hosts, Entry{host, entry.Source}), true
		case argument != "" && argument != "*":
			l.leaveOut(claudeDialect, list, entry.Source, fmt.Errorf("%.200q: %w", entry.Text, errFetchRule))
		case list == policy.AllowList:
			l.remark(entry.Source, Warning, Surprise, "%q lets that tool reach any host, and gives no rule; write WebFetch(domain:HOST) for each", entry.Text)
		}
	}
	return l.translate(fetchDialect, list, hosts)
}

func (claude) reviewScope(f *File, l *List) {
	if node := f.Root.Get(claudeLock...); node.IsTrue() && f.Scope != Managed {
		l.remark(f.at(node), Warning, Surprise, "%s counts only in managed settings; move it to managed-settings.json", node.Key)
	}
	if node := f.Root.Get(claudeStrict...); node.IsTrue() && f.Scope != Managed && f.Scope != User {
		l.warn(f.at(node), "%s counts only in user or managed settings; move it there", node.Key)
	}
}

func (claude) reviewSandbox(files []*File, locked bool, l *List) {
	sandbox, enabled := lookup(files, "sandbox"), lookup(files, "sandbox", "enabled")
	if !enabled.IsTrue() {
		l.warn(placeOf(files, enabled, sandbox), "the sandbox is off, so commands reach any host; set sandbox.enabled to true")
		return
	}
	if s := lookup(files, "sandbox", "allowUnsandboxedCommands"); !s.IsFalse() {
		l.warn(placeOf(files, s, enabled), "a refused command can fall back to running outside the sandbox; set sandbox.allowUnsandboxedCommands to false")
	}
	if s := lookup(files, "sandbox", "failIfUnavailable"); !s.IsTrue() {
		l.warn(placeOf(files, s, enabled), "commands fall back to no sandbox where it cannot start; set sandbox.failIfUnavailable to true")
	}
	if s := lookup(inScope(files, User, Managed), claudeStrict...); !s.IsTrue() && !locked {
		l.warn(placeOf(files, s, lookup(files, "sandbox", "network"), enabled),
			"an unlisted host prompts and is not refused; set sandbox.network.strictAllowlist to true in user or managed settings")
	}
	for _, f := range files {
		for _, command := range f.Root.Get("sandbox", "excludedCommands").Items() {
			l.warn(f.at(command), "%.80q runs outside the sandbox and reaches any host; remove it from excludedCommands", command.Text)
		}
	}
}
