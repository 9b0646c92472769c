//go:build agents

package agents

import (
	"strings"
	"testing"
)

const (
	codexReady = "Ask Codex to do anything"
	codexExec  = "sudo egressd run --preset codex -- codex exec hello"
)

// newCodexDesk has Codex signed in with a dummy key, and a model that uses the shell and an MCP server.
func newCodexDesk(t *testing.T, tuned bool) (desk, *model) {
	d := newDesk(t)
	d.Write("/etc/egressd/policy.toml", listedPolicy)
	m := d.serveOpenAI(call{"exec_command", object{"cmd": fetch("shell")}}, call{"mcp__lab.fetch", object{}})
	d.save("mcp-server", mcpServer)
	config := "projects.'" + project + "'.trust_level = 'trusted'\nmcp_servers.lab = {command = './mcp-server', required = true}\n"
	if tuned {
		config += d.recipe("Codex")[1]
	}
	d.save(home+"/.codex/config.toml", config)
	d.shell("git init -q; echo dummy | codex login --with-api-key").OK()
	return d, m
}

func TestCodexWithItsDefaults(t *testing.T) {
	d, m := newCodexDesk(t, false)
	d.shell(codexExec).OK().Says(finalAnswer)
	d.wantHeld("mcp")
	if d.fetched("listed.test", "shell") || !strings.Contains(m.told(), "Could not resolve host: listed.test") {
		t.Errorf("want the shell to run, with no network, in Codex's own sandbox; got %s", m.told())
	}
	d.wantDenied("ab.chatgpt.com", "api.github.com", "github.com", "unlisted.test")

	d.shell(unguarded(codexExec)).OK()
	d.wantFree("mcp")
}

func TestCodexWithTheRecipesSettings(t *testing.T) {
	d, _ := newCodexDesk(t, true)
	d.shell(codexExec).OK().Says(finalAnswer)
	d.wantHeld("shell", "mcp")
	d.wantDenied("unlisted.test")

	d.shell(unguarded(codexExec)).OK()
	d.wantFree("shell", "mcp")
}

func TestCodexInATerminalBesideAnUnguardedServer(t *testing.T) {
	d, _ := newCodexDesk(t, true)
	d.shell("codex app-server daemon start").OK()
	s := d.openScreen()
	s.launch(d.recipe("Codex")[0], codexReady)
	s.enter("hello there", finalAnswer)
	s.quit()
	d.wantHeld("shell", "mcp")

	s.launch("codex", codexReady)
	s.enter("hello again", finalAnswer)
	d.wantFree("shell", "mcp")
}
