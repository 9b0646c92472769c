package policy

import "fmt"

// maxChanges keeps a reload of a long list readable.
const maxChanges = 50

// Changes says, a line each, how after differs from before. Where a rule stands makes no difference.
func Changes(before, after *Policy) []string {
	var lines []string
	was, is := before.settings(), after.settings()
	for i := range was {
		if was[i] != is[i] {
			lines = append(lines, fmt.Sprintf("%s: %s -> %s", was[i][0], was[i][1], is[i][1]))
		}
	}
	for _, list := range Lists {
		lines = appendDifference(lines, list.String(), before.Rules[list], after.Rules[list], Rule.identity)
	}
	lines = appendDifference(lines, "preset", before.Presets, after.Presets, Setting[string].value)
	lines = appendDifference(lines, "listen", before.Listen, after.Listen, Setting[PortRange].value)
	lines = appendDifference(lines, "repo", before.Repos, after.Repos, Setting[Repo].value)
	lines = appendDifference(lines, "opaque", before.Opaque, after.Opaque, Rule.identity)
	lines = appendDifference(lines, "quiet", before.Quiet, after.Quiet, Rule.identity)
	lines = appendDifference(lines, "secret", before.Secrets, after.Secrets, Secret.String)
	if len(lines) > maxChanges {
		return append(lines[:maxChanges:maxChanges], fmt.Sprintf("and %d more changes", len(lines)-maxChanges))
	}
	return lines
}

func (p *Policy) settings() [][2]string {
	proxy := "none"
	if p.Proxy != nil {
		proxy = p.Proxy.String()
	}
	return [][2]string{
		{"mode", p.Mode.Value.String()}, {"strict", fmt.Sprint(p.Strict.Value)}, {"proxy", proxy},
		{"inspect", fmt.Sprint(p.Inspect.Value)},
		{"managed_only", fmt.Sprint(p.ManagedOnly != nil)}, {"paused", fmt.Sprint(p.Paused())},
	}
}

func (s Setting[T]) value() T { return s.Value }

func appendDifference[T any, K comparable](lines []string, label string, before, after []T, identity func(T) K) []string {
	same := func(a, b T) bool { return identity(a) == identity(b) }
	// An edit changes one place, and what lies around it need not be indexed.
	for len(before) > 0 && len(after) > 0 && same(before[0], after[0]) {
		before, after = before[1:], after[1:]
	}
	for len(before) > 0 && len(after) > 0 && same(before[len(before)-1], after[len(after)-1]) {
		before, after = before[:len(before)-1], after[:len(after)-1]
	}
	for _, side := range []struct {
		sign        string
		these, less []T
	}{{"-", before, after}, {"+", after, before}} {
		known := make(map[K]bool, len(side.less))
		for _, item := range side.less {
			known[identity(item)] = true
		}
		for _, item := range side.these {
			if !known[identity(item)] {
				lines = append(lines, fmt.Sprintf("%s %s %v", side.sign, label, identity(item)))
			}
		}
	}
	return lines
}
