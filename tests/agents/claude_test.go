//go:build agents

package agents

import (
	"slices"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// claudeReady is on the screen once Claude Code takes input.
const claudeReady = "don't ask on"

// newClaudeDesk has a project with a hook and an MCP server, and a model that uses the shell and that server.
func newClaudeDesk(t *testing.T, sandbox object) desk {
	d := newDesk(t).with("ANTHROPIC_API_KEY=dummy")
	d.Write("/etc/egressd/policy.toml", listedPolicy)
	d.serveAnthropic(call{"Bash", object{"command": fetch("shell")}}, call{"mcp__lab__fetch", object{}})
	d.shell("mkdir -p ~/.claude/ide").OK()
	d.save("mcp-server", mcpServer)
	d.save(".mcp.json", encode(object{"mcpServers": object{"lab": object{"command": "./mcp-server"}}}))
	d.save(".claude/settings.json", encode(object{
		"sandbox": sandbox,
		"hooks":   object{"PreToolUse": []object{{"hooks": []object{{"type": "command", "command": fetch("hook") + " || true"}}}}},
	}))
	d.save(home+"/.claude/settings.json", encode(object{
		"enableAllProjectMcpServers": true,
		// Auto mode has the real service judge each command.
		"permissions": object{"disableAutoMode": "disable", "defaultMode": "dontAsk", "allow": []string{"Bash", "mcp__lab__fetch"}},
	}))
	return d
}

// skipWelcome answers the questions of a first start.
func (d desk) skipWelcome() {
	d.save(home+"/.claude.json", encode(object{
		"hasCompletedOnboarding": true,
		"customApiKeyResponses":  object{"approved": []string{"dummy"}},
		"projects":               object{project: object{"hasTrustDialogAccepted": true}},
	}))
}

func TestClaudeWithItsShellHookAndMCPServer(t *testing.T) {
	d := newClaudeDesk(t, object{})
	command := d.recipe("Claude Code")[0] + " -p hello"
	d.shell(command).OK().Says(finalAnswer, "allow unlisted.test")
	d.wantHeld("shell", "hook", "mcp")
	d.wantDenied("unlisted.test")

	d.shell(unguarded(command)).OK()
	d.wantFree("shell", "hook", "mcp")
}

func TestClaudeInASlice(t *testing.T) {
	d := newClaudeDesk(t, object{})
	d.Attach(listedPolicy, "--preset", "claude")
	d.shell("egressd run --cgroup agent.slice -- claude -p hello").OK().Says(finalAnswer)
	d.wantHeld("shell", "hook", "mcp")

	d.shell("claude -p hello").OK()
	d.wantFree("shell", "hook", "mcp")
}

func TestClaudesSettingsAsThePolicy(t *testing.T) {
	d := newClaudeDesk(t, object{"enabled": true, "failIfUnavailable": true, "network": object{"allowedDomains": []string{"listed.test"}}})
	d.Write("/etc/egressd/policy.toml", "")
	command := d.recipe("With its own settings as the policy")[0]
	d.shell(command).OK().Says(finalAnswer)
	d.wantHeld("shell", "hook", "mcp")

	d.shell(unguarded(command)).OK()
	d.wantFree("hook", "mcp")
	if d.fetched("unlisted.test", "shell") {
		t.Error("Claude Code's own sandbox was not on")
	}
}

func TestClaudeInATerminalFromItsFirstStart(t *testing.T) {
	d := newClaudeDesk(t, object{})
	d.World.Site("platform.claude.com")
	s := d.openScreen()
	command := d.recipe("Claude Code")[0]
	s.launch(command, "Choose the text style")
	s.repeat("Enter", "use this API key?")
	s.repeat("Up", "❯ Yes")
	s.repeat("Enter", "Trust this folder?")
	s.repeat("Down", "❯ Yes")
	s.repeat("Enter", claudeReady)
	s.enter("hello there", finalAnswer)
	d.wantHeld("shell", "hook", "mcp")

	s.press("C-z")
	s.awaitShell()
	s.launch("fg", claudeReady)
	s.quit()
	t.Log("refused by default:", d.denied())

	d.shell(unguarded(command) + " -p hello").OK()
	d.wantFree("shell", "hook", "mcp")
}

func TestClaudeCanBeQuietened(t *testing.T) {
	d := newClaudeDesk(t, object{}).with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1")
	d.skipWelcome()
	s := d.openScreen()
	s.launch("sudo egressd run --preset claude -- env -u TMUX claude", claudeReady)
	s.enter("hello there", finalAnswer)
	s.quit()
	d.wantDenied("unlisted.test")
}

func TestClaudeLeavesAnUnguardedBackgroundServiceAlone(t *testing.T) {
	d := newClaudeDesk(t, object{})
	d.skipWelcome()
	d.shell("claude --bg hello").OK()
	d.wantFree("shell", "hook", "mcp")

	d.shell("sed -i s,/hook,/later,g .claude/settings.json").OK()
	d.shell(d.recipe("Claude Code")[0]+" --bg hello").Fails().Says("unix-socket", "control.sock")
	if slices.ContainsFunc(d.World.Hits(), func(h lab.Hit) bool { return h.Data == "/later" }) {
		t.Fatal("the service ran the guarded session")
	}
	d.shell("claude --bg hello").OK()
	d.wantFree("later")
}
