package foreign

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/internal/config/document"
)

// review remarks on the settings under which Codex does not enforce its list.
func (c codex) review(files []*File, tables []codexTable, l *List) {
	managed := inScope(files, Managed)
	hasProxy := c.switchesProxyOn(files) || lookup(managed, "experimental_network", "enabled").IsTrue()
	switches := []setting{lookup(files, "sandbox_workspace_write", "network_access")}
	for _, table := range tables {
		l.reviewSockets(table.file, table.Get("dangerously_allow_all_unix_sockets"), table.Get("unix_sockets"), table.Get("allow_unix_sockets"))
		if table.profile != "" {
			switches = append(switches, setting{table.Get("enabled"), table.file})
		}
	}
	for _, f := range files {
		c.reviewFullAccess(f, l)
		for _, profile := range f.Root.Get("profiles").Members() {
			own := []*File{{Root: profile}}
			if !c.switchesProxyOn(own) {
				switches = append(switches, setting{profile.Get("sandbox_workspace_write", "network_access"), f})
			}
		}
		if lock := f.Root.Get("experimental_network", codexLock); lock.IsTrue() && f.Scope != Managed {
			l.remark(f.at(lock), Warning, Surprise, "%s counts only in managed settings; move it to requirements.toml", codexLock)
		}
	}
	hasList := slices.ContainsFunc(files, func(f *File) bool { return f.HasList })
	for _, network := range switches {
		if network.IsTrue() && !hasProxy {
			l.remark(placeOf(files, network), Error, NoEffect,
				"the network is on and Codex's proxy is off, so commands reach any host whatever the rules say; set features.network_proxy.enabled = true")
		}
	}
	if off := slices.IndexFunc(switches, setting.IsFalse); off >= 0 && hasList && !slices.ContainsFunc(switches, setting.IsTrue) {
		l.remark(placeOf(files, switches[off]), Note, Surprise, "Codex gives commands no network at all, but under a guard they reach the listed hosts")
	}
	if lock := lookup(managed, "experimental_network", codexLock); len(managed) > 0 && !lock.IsTrue() {
		l.warn(placeOf(managed, lock, lookup(managed, "experimental_network")),
			"the requirements do not lock the list, so a repository can add to it; set experimental_network.%s = true", codexLock)
	}
}

func (codex) switchesProxyOn(files []*File) bool {
	for _, f := range files {
		proxy := f.Root.Get("features", "network_proxy")
		if proxy.Is(document.Table) {
			proxy = proxy.Get("enabled")
		}
		if proxy != nil {
			return proxy.IsTrue()
		}
	}
	return false
}

func (codex) reviewFullAccess(f *File, l *List) {
	modes := slices.Clone(f.Root.Get("allowed_sandbox_modes").Items())
	for _, table := range slices.Concat([]*document.Node{f.Root}, f.Root.Get("profiles").Members(), f.Root.Get("permissions").Members()) {
		modes = append(modes, table.Get("sandbox_mode"), table.Get("default_permissions"), table.Get("extends"))
	}
	for _, mode := range modes {
		if strings.TrimPrefix(mode.Word(), ":") == "danger-full-access" {
			l.remark(f.at(mode), Error, NoEffect, "danger-full-access turns Codex's sandbox off, so commands reach any host; use workspace-write, or a profile that extends :workspace")
		}
	}
}
