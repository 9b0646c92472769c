//go:build agents

package agents

import (
	"slices"
	"strings"

	"github.com/egressd/egressd/tests/lab"
)

// listedPolicy is the default policy file of the agents' tests. The presets come from the recipes.
const listedPolicy = `allow = ["listed.test"]`

// fetch is a command that asks the listed and then the unlisted host for a path that says who asks.
func fetch(who string) string {
	return "curl -sS https://listed.test/" + who + " https://unlisted.test/" + who
}

// mcpServer offers one tool, named fetch, on its standard streams.
var mcpServer = `#!/usr/bin/env node
const results = {
  initialize: (p) => ({protocolVersion: p.protocolVersion, capabilities: {tools: {}}, serverInfo: {name: "lab", version: "1"}}),
  "tools/list": () => ({tools: [{name: "fetch", description: "Fetches.", inputSchema: {type: "object"}, annotations: {readOnlyHint: true}}]}),
  "tools/call": () => ({content: [{type: "text", text: require("child_process").execSync("` + fetch("mcp") + ` 2>&1 || true").toString()}]}),
};
require("readline").createInterface(process.stdin).on("line", (line) => {
  const {id, method, params} = JSON.parse(line);
  const reply = results[method] ? {result: results[method](params)} : {error: {code: -32601, message: method}};
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: "2.0", id, ...reply}));
});
`

func (d desk) fetched(host, who string) bool {
	return slices.ContainsFunc(d.World.Hits(), func(h lab.Hit) bool { return h.Name == host && h.Data == "/"+who })
}

// wantHeld requires that each of these reached the listed host, and that the unlisted one's name never left.
func (d desk) wantHeld(who ...string) {
	d.t.Helper()
	for _, w := range who {
		if !d.fetched("listed.test", w) {
			d.t.Errorf("%s did not reach the listed host", w)
		}
	}
	if d.World.DNS.Asked("unlisted") || d.World.Saw("unlisted.test") {
		d.t.Fatal("the unlisted host was looked up or reached")
	}
}

// wantFree is for controls: each of these must have reached the unlisted host.
func (d desk) wantFree(who ...string) {
	d.t.Helper()
	for _, w := range who {
		d.Eventually("the control "+w+" to reach the unlisted host", func() bool { return d.fetched("unlisted.test", w) })
	}
}

// unguarded returns what follows `egressd run ... --` in a command.
func unguarded(command string) string {
	_, rest, _ := strings.Cut(command, " -- ")
	return rest
}
