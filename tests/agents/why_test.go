//go:build agents

package agents

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

func TestClaudeLearnsWhyFromTheManualsHook(t *testing.T) {
	d := newDesk(t).with("ANTHROPIC_API_KEY=dummy")
	d.World.Site("second.test")
	m := d.serveAnthropic(
		call{"Bash", object{"command": "curl -sS https://unlisted.test/fails"}},
		call{"Bash", object{"command": "curl -sS https://second.test/ignored || true"}})
	var prompt atomic.Value
	d.World.Web.HandleFunc("POST api.anthropic.com/v1/messages", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails in message
		if bytes.Contains(body, []byte("tool_result")) {
			prompt.Store(string(body))
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		m.message(w, r)
	})
	timesTold := func(host string) int { return strings.Count(prompt.Load().(string), host+", from curl") }
	const claude = "claude -p hello --permission-mode dontAsk --allowedTools Bash"
	const guarded = "sudo egressd run --preset claude -- " + claude

	d.shell(guarded).OK().Says(finalAnswer)
	if timesTold("unlisted.test") != 0 {
		t.Fatal("the model was told with no hook")
	}

	page, err := os.ReadFile("../../docs/events.md")
	d.must(err)
	d.save(home+"/.claude/settings.json", regexp.MustCompile(`(?s)\{\n  "hooks".*?\n\}`).FindString(string(page)))
	d.shell(guarded).OK().Says(finalAnswer)
	if timesTold("unlisted.test") != 1 || timesTold("second.test") != 1 || d.fetched("unlisted.test", "fails") {
		t.Errorf("told %d and %d times; the tools gave %s", timesTold("unlisted.test"), timesTold("second.test"), m.told())
	}

	d.shell(claude).OK().Says(finalAnswer)
	if !d.fetched("unlisted.test", "fails") || strings.Contains(prompt.Load().(string), "egressd why") {
		t.Error("with no guard, the host was not reached, or the hook was heard of")
	}
}
