package foreign

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/policy"
)

// codex is Codex's config.toml, and its managed requirements.toml.
type codex struct{}

const codexLock = "managed_allowed_domains_only"

var (
	codexDialect = dialect{
		tool: "Codex", marks: map[string]policy.Scope{"*.": policy.Subdomains, "**.": policy.Tree}, ports: ignoredPorts, stars: starCrossesDots,
	}
	codexNetworkKeys = strings.Fields(`enabled mode domains allowed_domains denied_domains unix_sockets allow_unix_sockets
		allow_local_binding allow_upstream_proxy dangerously_allow_all_unix_sockets dangerously_allow_non_loopback_proxy
		proxy_url socks_url enable_socks5 enable_socks5_udp transparent_tcp mitm credentials credential_broker`)
	codexLayout = layout{
		"":                        {"sandbox_mode", "sandbox_workspace_write", "features", "permissions", "default_permissions", "experimental_network"},
		"sandbox_workspace_write": {"network_access"},
		"features":                {"network_proxy"},
		"features.network_proxy":  codexNetworkKeys,
		"experimental_network":    append(slices.Clone(codexNetworkKeys), codexLock, "review_domains", "http_port", "socks_port", "header_injections"),
		"permissions":             {"*", "network"},
		"permissions.network":     codexNetworkKeys,
		"permissions.*":           {"extends", "network"},
		"permissions.*.network":   codexNetworkKeys,
	}
)

func (codex) Name() string { return "codex" }

func (codex) listPlace() string {
	return "features.network_proxy.domains or permissions.NAME.network.domains"
}

// recognises leaves to Native any file with one of its lists, in which these keys are errors.
func (codex) recognises(f *File) bool {
	return f.syntax == tomlSyntax && (f.folder() == ".codex" || !f.hasAny("allow", "deny", "exempt", "presets", "mode", "inspect", "repos", "secrets") &&
		(f.hasAny(codexLayout[""]...) || f.hasAny("model", "approval_policy", "mcp_servers", "profiles", "projects", "allowed_sandbox_modes")))
}

// codexTable is a table that may hold a list.
type codexTable struct {
	setting
	name    string
	profile string // "" outside a permission profile
}

func (codex) tables(files []*File) []codexTable {
	var tables []codexTable
	for _, f := range files {
		for _, name := range []string{"experimental_network", "features.network_proxy", "permissions.network"} {
			tables = append(tables, codexTable{setting{f.Root.Get(strings.Split(name, ".")...), f}, name, ""})
		}
		for _, profile := range f.Root.Get("permissions").Members() {
			tables = append(tables, codexTable{setting{profile.Get("network"), f}, "permissions." + profile.Key + ".network", profile.Key})
		}
	}
	return slices.DeleteFunc(tables, func(t codexTable) bool { return !t.Is(document.Table) })
}

func (c codex) read(files []*File, l *List) {
	for _, f := range files {
		codexLayout.review(f, f.Root, "", l)
	}
	tables := c.tables(files)
	profiles := c.profilesInUse(files, tables, l)
	limited := c.limitedMode(files, profiles)
	if limited.Node != nil && limited.Word() != "limited" {
		l.remark(placeOf(files, limited), Warning, Surprise, `unknown mode %.40q, which is read as "limited"; write "limited" or "full"`, limited.Text)
	}
	managedOnly := lock{lookup(inScope(files, Managed), "experimental_network", codexLock).ifTrue(), Managed}
	replaced := map[string]bool{}
	for _, table := range tables {
		allow, deny := c.lists(table, replaced, l)
		isInUse := table.profile == "" || slices.Contains(profiles, table.profile)
		switch {
		case !isInUse && len(profiles) == 0:
			l.leaveOutAll(allow, "no profile is chosen; name one in default_permissions")
		case !isInUse:
			l.shutOut(allow, fmt.Sprintf("the profile %q is not the one in use", table.profile))
		case limited.Node != nil:
			why := fmt.Sprintf(`mode = "limited" (%s) allows only reads`, placeOf(files, limited))
			l.keep(Section{policy.AllowList, l.onlyFor("GET|OPTIONS", l.unlessLocked(table.file, allow.Rules, managedOnly), why)})
		default:
			l.keep(Section{policy.AllowList, l.unlessLocked(table.file, allow.Rules, managedOnly)})
		}
		if isInUse {
			l.keep(deny)
			l.restrict(codexDialect, c.restrictions(table, l), nil)
		}
	}
	if managedOnly.Node != nil {
		managedOnly.file.HasList = true
	}
	c.review(files, tables, l)
	l.advisePreset("codex")
}

// restrictions returns the hosts that Codex does not simply allow, though its list may cover them.
func (codex) restrictions(table codexTable, l *List) (entries []requestEntry) {
	for _, host := range l.entries(table.file, table.Get("review_domains")) {
		entries = append(entries, requestEntry{Entry: host, unkept: []string{unkeptQuestion}})
	}
	hooks := table.Get("mitm", "hooks")
	for _, hook := range slices.Concat(hooks.Members(), hooks.Items()) {
		for _, host := range l.oneOrSeveral(table.file, hook.Get("host")) {
			entries = append(entries, requestEntry{Entry: host, unkept: []string{"Codex passes only the requests there that a hook matches; write those as rules by hand"}})
		}
	}
	return entries
}

func (l *List) leaveOutAll(section Section, why string) {
	for _, rule := range section.Rules {
		l.remark(rule.Source, Note, LeftOut, "%q: %s", rule, why)
	}
}

// lists reads a table. Its older allow list is skipped if a higher file has replaced it, as Codex
// merges tables and not arrays. A denial is never overridden: the higher file is the repository's.
func (c codex) lists(table codexTable, replaced map[string]bool, l *List) (allow, deny Section) {
	f := table.file
	entries := c.domains(f, table.Get("domains"), l)
	allowed, denied := table.Get("allowed_domains"), table.Get("denied_domains")
	if f.HasList = f.HasList || allowed != nil || denied != nil; allowed != nil && replaced[table.name] {
		l.shutOut(l.hosts(f, allowed, codexDialect, policy.AllowList), "a higher file replaces allowed_domains")
	} else {
		entries["allow"] = append(entries["allow"], l.entries(f, allowed)...)
		replaced[table.name] = replaced[table.name] || allowed != nil && f.Scope != Managed
	}
	return l.translate(codexDialect, policy.AllowList, entries["allow"]),
		l.translate(codexDialect, policy.DenyList, append(entries["deny"], l.entries(f, denied)...))
}

// domains returns the hosts of a table by their verdict.
func (codex) domains(f *File, table *document.Node, l *List) map[string][]Entry {
	entries := map[string][]Entry{}
	if !l.expect(f, table, document.Table) || !l.admit(f, f.at(table), len(table.Children)) {
		return entries
	}
	f.HasList = true
	for _, host := range table.Children {
		switch verdict := host.Word(); {
		case host.Is(document.Table):
			l.fail(f.at(host), "a host's dots split the key %.80q; put the whole host in quotes", host.Key)
		case verdict != "allow" && verdict != "deny":
			l.fail(f.at(host), `%.80q must be set to "allow" or "deny"`, host.Key)
		default:
			entries[verdict] = append(entries[verdict], Entry{host.Key, f.at(host)})
		}
	}
	return entries
}

// profilesInUse returns the chosen permission profile, then those that it extends. With none
// chosen, the only one that has a network table stands in.
func (codex) profilesInUse(files []*File, tables []codexTable, l *List) []string {
	name := lookup(files, "default_permissions").Word()
	if name == "" {
		for _, table := range tables {
			if name != "" && table.profile != "" && table.profile != name {
				return nil
			}
			name = cmp.Or(name, table.profile)
		}
	}
	const longestChain = 64
	var chain []string
	for name != "" {
		parent := lookup(files, "permissions", name, "extends")
		if chain = append(chain, name); len(chain) > longestChain || slices.Contains(chain, parent.Word()) {
			l.fail(placeOf(files, parent), "the profiles extend each other without end; remove this extends")
			break
		}
		name = parent.Word()
	}
	return chain
}

// limitedMode returns the setting, if there is one, that holds requests to reading methods.
func (codex) limitedMode(files []*File, profiles []string) setting {
	modes := []setting{
		lookup(files, "experimental_network", "mode"), lookup(files, "features", "network_proxy", "mode"),
		lookup(files, "permissions", "network", "mode"),
	}
	for _, name := range profiles {
		if mode := lookup(files, "permissions", name, "network", "mode"); mode.Node != nil {
			modes = append(modes, mode)
			break
		}
	}
	for _, mode := range modes {
		if mode.Node != nil && mode.Word() != "full" {
			return mode
		}
	}
	return setting{}
}
