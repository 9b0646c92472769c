//go:build linux

package trust

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/egressd/egressd/internal/config/document"
	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// setting is one value of a policy file, under its dotted key.
type setting struct{ key, value string }

// Describe lists every setting of a policy file that loads, a line each. If an earlier content
// was trusted, "+" marks what is new since then, and "-" what has gone.
func Describe(earlier, content []byte) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(mark string, s setting) {
		fmt.Fprintf(table, "%s %s\t%s%s\n", mark, printable.String(s.key), printable.String(s.value), presetHosts(s))
	}
	before, after := settingsOf(earlier), settingsOf(content)
	wasSet, isSet := setOf(before), setOf(after)
	for _, s := range after {
		if earlier != nil && !wasSet[s] {
			row("+", s)
		} else {
			row(" ", s)
		}
	}
	for _, s := range before {
		if !isSet[s] {
			row("-", s)
		}
	}
	_ = table.Flush() // a strings.Builder never fails
	return text.String()
}

// settingsOf walks the document rather than the policy, so that no kind of setting can go unshown.
func settingsOf(content []byte) []setting {
	return flatten("", foreign.Parse(FileName, content, foreign.Native).Root)
}

func flatten(key string, node *document.Node) (settings []setting) {
	switch {
	case node == nil:
		return nil
	case !node.Is(document.Table) && !node.Is(document.Array):
		return []setting{{key, node.Text}}
	}
	for _, member := range node.Members() {
		settings = append(settings, flatten(strings.TrimPrefix(key+"."+member.Key, "."), member)...)
	}
	for _, item := range node.Items() {
		settings = append(settings, flatten(key, item)...)
	}
	return settings
}

func setOf(settings []setting) map[setting]bool {
	set := make(map[setting]bool, len(settings))
	for _, s := range settings {
		set[s] = true
	}
	return set
}

// presetHosts spells out what a preset's name opens.
func presetHosts(s setting) string {
	preset, err := policy.FindPreset(s.value)
	if s.key != "presets" || err != nil {
		return ""
	}
	var hosts []string
	for _, host := range preset.Hosts {
		hosts = append(hosts, host.Rule)
	}
	return " (" + strings.Join(hosts, ", ") + ")"
}
