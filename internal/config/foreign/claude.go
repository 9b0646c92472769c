package foreign

import (
	"errors"
	"fmt"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// claude is Claude Code's settings.json.
type claude struct{}

var (
	claudeDialect = dialect{tool: "Claude Code", marks: starIsSubdomains, ports: onePort}
	claudeLock    = []string{"sandbox", "network", "allowManagedDomainsOnly"}
	claudeStrict  = []string{"sandbox", "network", "strictAllowlist"}
	claudeLayout  = layout{
		"":                {"sandbox", "permissions", "allowManagedPermissionRulesOnly"},
		"permissions":     {"allow", "deny", "ask"},
		"sandbox":         {"enabled", "network", "allowUnsandboxedCommands", "failIfUnavailable", "excludedCommands"},
		"sandbox.network": {"allowedDomains", "deniedDomains", "allowManagedDomainsOnly", "strictAllowlist"},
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
	domainLock, ruleLock := lookup(managed, claudeLock...), lookup(managed, "allowManagedPermissionRulesOnly")
	for _, f := range files {
		l.expect(f, f.Root, document.Table)
		claudeLayout.review(f, f.Root, "", l)
		network, permissions := f.Root.Get("sandbox", "network"), f.Root.Get("permissions")
		l.keepUnlessLocked(f, l.hosts(f, network.Get("allowedDomains"), claudeDialect, policy.AllowList), domainLock)
		l.keepUnlessLocked(f, c.fetches(f, permissions.Get("allow"), policy.AllowList, l), domainLock, ruleLock)
		l.keep(l.hosts(f, network.Get("deniedDomains"), claudeDialect, policy.DenyList))
		l.keep(c.fetches(f, permissions.Get("deny"), policy.DenyList, l))
		f.HasList = f.HasList || f == domainLock.file && domainLock.IsTrue()
		c.reviewScope(f, l)
		l.reviewRuntimeSockets(f, network)
	}
	if len(managed) > 0 && !domainLock.IsTrue() {
		l.warn(placeOf(managed, domainLock, lookup(managed, "sandbox", "network")),
			"the managed settings do not lock the list, so a repository can add to it; set sandbox.network.allowManagedDomainsOnly to true")
	}
	c.reviewSandbox(files, domainLock.IsTrue(), l)
	l.advisePreset("claude")
}

// keepUnlessLocked keeps an allow list, unless a managed lock shuts its file out.
func (l *List) keepUnlessLocked(f *File, section Section, locks ...setting) {
	for _, lock := range locks {
		if lock.IsTrue() && f.Scope != Managed {
			l.shutOut(section, fmt.Sprintf("%s is set at %s", lock.Key, lock.file.at(lock.Node)))
			return
		}
	}
	l.keep(section)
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
	return l.translate(claudeDialect, list, hosts)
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
