//go:build agents

package agents

import (
	"net/http"
	"slices"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// Each script asks the site in $SITE for something. The clients that Debian has are in the main tests.
var trustingClients = map[string]string{
	"bun":      `bun -e 'await fetch(process.env.SITE)'`,
	"uv":       `echo a | uv pip compile --no-cache --python /usr/bin/python3 --index-url "$SITE" -`,
	"requests": `python3 -c 'import os, requests; requests.get(os.environ["SITE"])'`,
	"cargo":    `git init -q; cargo init -q --name a; echo "b = { git = \"$SITE/b\" }" >>Cargo.toml; CARGO_NET_RETRY=0 cargo fetch`,
	"claude":   `ANTHROPIC_BASE_URL=$SITE ANTHROPIC_API_KEY=made-up claude -p hello </dev/null`,
	"codex":    `CODEX_API_KEY=made-up codex exec --skip-git-repo-check -c "openai_base_url='$SITE'" hello </dev/null`,
	"gemini": `mkdir ~/.gemini; echo '{"security": {"auth": {"selectedType": "gemini-api-key"}}}' >~/.gemini/settings.json
		GOOGLE_GEMINI_BASE_URL=$SITE GEMINI_API_KEY=made-up GEMINI_CLI_TRUST_WORKSPACE=true gemini -p hello </dev/null`,
}

func TestMoreClientsTrustTheGuardUnderRun(t *testing.T) {
	for name, script := range trustingClients {
		t.Run(name, func(t *testing.T) {
			d := newDesk(t)
			d.World.Web.HandleFunc("listed.test/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadRequest) })
			d.save("client", script+"\ncurl -sv \"$SITE/control\" 2>&1 | grep issuer")
			result := d.with("SITE=https://listed.test").shell("sudo egressd run --inspect --allow listed.test -- sh ./client")
			result.Says("CN=egressd guard")
			if !slices.ContainsFunc(d.World.Hits(), func(hit lab.Hit) bool { return hit.Kind == "http" && hit.Data != "/control" }) {
				t.Errorf("no request arrived: %s%s", result.Stdout, result.Stderr)
			}
		})
	}
}
