//go:build agents

package agents

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/websocket"
)

func TestSandboxRuntimeNests(t *testing.T) {
	d := newDesk(t)
	settings := func(allowed ...string) {
		d.save(home+"/.srt-settings.json", encode(object{
			"network":    object{"allowedDomains": allowed, "deniedDomains": []string{}},
			"filesystem": object{"allowWrite": []string{"."}, "denyRead": []string{}, "denyWrite": []string{}},
		}))
	}
	d.save("package.json", encode(object{"scripts": object{"test": "touch ~/outside; " + fetch("srt")}}))
	settings("listed.test")
	d.shell(d.recipe("sandbox-runtime")[0]).Fails().Says("Read-only file system", "hello from listed.test", "response 403")
	settings("listed.test", "unlisted.test")
	d.shell("sudo egressd run --allow listed.test -- srt npm test").Fails().Says("hello from listed.test", "response 502")
	d.wantHeld("srt")

	d.shell("srt npm test").OK()
	d.wantFree("srt")
}

func TestCIJob(t *testing.T) {
	d := newDesk(t).with("ANTHROPIC_API_KEY=dummy")
	d.serveAnthropic(call{"Bash", object{"command": "./run-tests"}})
	d.save("ci/egressd.toml", "presets = ['claude']\n"+listedPolicy)
	job := d.recipe("A CI job")[0]
	d.save("run-tests", "curl -sS https://listed.test/clean")
	d.shell(job).OK().Says(finalAnswer)
	d.save("run-tests", fetch("ci"))
	d.shell(job).Exits(1).Says(finalAnswer, "unlisted.test")
	d.shell("cat egress.jsonl").OK().Says(`"host":"unlisted.test"`, `"host":"listed.test"`)
	d.wantHeld("clean", "ci")

	d.shell("./run-tests").OK()
	d.wantFree("ci")
}

// serveEditor plays an editor's extension: an MCP server on a WebSocket, which a lock file announces.
func (d desk) serveEditor() (port int, links *atomic.Int32) {
	links = new(atomic.Int32)
	listener := d.Outside.Listen("tcp", "127.0.0.1:0")
	server := websocket.Server{Handler: func(conn *websocket.Conn) {
		for {
			var request struct {
				ID     any
				Method string
				Params object
			}
			if websocket.JSON.Receive(conn, &request) != nil {
				return
			}
			if request.Method == "notifications/initialized" {
				links.Add(1)
			}
			if request.ID != nil {
				_ = websocket.JSON.Send(conn, object{"jsonrpc": "2.0", "id": request.ID, "result": object{
					"protocolVersion": request.Params["protocolVersion"], "capabilities": object{},
					"serverInfo": object{"name": "editor", "version": "1"},
				}})
			}
		}
	}}
	go func() { _ = http.Serve(listener, server) }() // until the lab closes the listener
	port = listener.Addr().(*net.TCPAddr).Port
	editor := d.dev.Start("sleep", "600")
	d.save(fmt.Sprintf("%s/.claude/ide/%d.lock", home, port), encode(object{
		"pid": editor.PID, "workspaceFolders": []string{project}, "ideName": "Editor", "transport": "ws", "authToken": "dummy",
	}))
	return port, links
}

func TestEditorLink(t *testing.T) {
	d := newClaudeDesk(t, object{})
	d.skipWelcome()
	port, links := d.serveEditor()
	s := d.with(fmt.Sprint("CLAUDE_CODE_SSE_PORT=", port)).openScreen()
	s.launch(d.recipe("Claude Code")[0], claudeReady)
	d.Eventually("the refusal", func() bool { return slices.Contains(d.denied(), "127.0.0.1") })
	s.quit()
	if links.Load() != 0 {
		t.Fatal("the editor was reached without a rule")
	}

	// The unguarded one comes last, to show that the others left the editor's lock file alone.
	for i, command := range []string{d.recipe("An editor's link on a loopback port")[0], "claude"} {
		s.launch(command, claudeReady)
		d.Eventually("the link of "+command, func() bool { return int(links.Load()) > i })
		s.quit()
	}
}

func TestDesktopKeyring(t *testing.T) {
	d := newDesk(t).with(fmt.Sprintf("DBUS_SESSION_BUS_ADDRESS=unix:path=/run/user/%d/bus", uid))
	d.start(`exec dbus-daemon --session --address "$DBUS_SESSION_BUS_ADDRESS" --print-address`).Await("guid=")
	d.start("printf dummy | gnome-keyring-daemon --foreground --unlock --components secrets")
	const listNames = "dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.List"
	d.Eventually("the keyring", func() bool { return strings.Contains(d.shell(listNames+"Names").Stdout, "secrets") })
	d.shell("printf dummy-token | secret-tool store --label token service github").OK()
	d.shell("secret-tool lookup service github").OK().Says("dummy-token")
	d.shell("sudo egressd run -- secret-tool lookup service github").Fails()

	d.Write("/etc/egressd/policy.toml", "")
	recipes := d.recipe("Credentials in the desktop keyring")
	d.save("agent", "#!/bin/sh\necho got $GH_TOKEN")
	d.shell(recipes[0]).OK().Says("got dummy-token")

	const other = "org.gnome.keyring"
	d.save("agent", "#!/bin/sh\nsecret-tool lookup service github && "+listNames+"Names")
	d.shell("./agent").OK().Says(other)
	if seen := d.shell(recipes[1]).OK().Says("dummy-token").Stdout; strings.Contains(seen, other) {
		t.Errorf("the filtered bus shows more than the secrets:\n%s", seen)
	}
}

func TestCloudCredentialsComeThroughTheEnvironment(t *testing.T) {
	d := newDesk(t)
	const service = "bedrock-runtime.eu-west-1.amazonaws.com"
	d.World.Site(service)
	d.save(home+"/bin/aws", "#!/bin/sh\necho export AWS_SESSION_TOKEN=dummy-token")
	d.save("agent", "#!/bin/sh\ncurl -fsS https://bedrock-runtime.$AWS_REGION.amazonaws.com/$AWS_SESSION_TOKEN")
	d.shell(d.recipe("Cloud credentials from the metadata service")[0]).OK()
	if !d.fetched(service, "dummy-token") {
		t.Errorf("the service got no credentials: %v", d.World.Hits())
	}
}
