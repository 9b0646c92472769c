//go:build linux

package registry

import (
	"strings"
	"testing"
)

func TestARunIsNamedAfterItsFolder(t *testing.T) {
	for folder, want := range map[string]string{
		"/home/dev/app":               "app-3",
		"/home/dev/My Project (old)":  "My-Project-old",
		"/home/dev/.dotfiles":         "dotfiles",
		"/home/dev/größe":             "größe",
		"/srv/agent.slice":            "agent-slice",
		"/srv/agent.slice -- x":       "agent.slice----x",
		"/srv/--user\x1b[2J":          "user-2J",
		"/":                           "run",
		"/" + strings.Repeat("x", 99): strings.Repeat("x", maxNameLength),
	} {
		name := nameAfter(folder, []string{"app", "app-2"})
		if err := CheckRunName(name); name != want || err != nil {
			t.Errorf("a run in %q is named %q, want %q; %v", folder, name, want, err)
		}
	}
}
