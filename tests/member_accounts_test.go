package tests

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// accountsLab plays Anthropic. A token is "sk-ant-oat01-OWNER-SERIAL".
type accountsLab struct {
	memberLab
	t        *testing.T
	mu       sync.Mutex
	uploaded []string // the credential of each upload
}

func newAccountsLab(t *testing.T) *accountsLab {
	a := &accountsLab{memberLab: newMemberLab(t), t: t}
	a.Write(machinePolicy, "inspect = true\n"+list("presets", "claude"))
	a.World.Site("api.anthropic.com")
	credential := func(r *http.Request) string {
		return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer sk-ant-oat01-") + r.Header.Get("X-Api-Key")
	}
	a.World.Web.HandleFunc("api.anthropic.com/api/oauth/profile", func(w http.ResponseWriter, r *http.Request) {
		owner, _, _ := strings.Cut(credential(r), "-")
		fmt.Fprintf(w, `{"account":{"uuid":%q}}`, owner)
	})
	a.World.Web.HandleFunc("api.anthropic.com/v1/files", func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // or HTTP/2 may reset the stream
		a.mu.Lock()
		defer a.mu.Unlock()
		a.uploaded = append(a.uploaded, credential(r))
	})
	return a
}

func (a *accountsLab) wantUploads(credentials ...string) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if !slices.Equal(a.uploaded, credentials) {
		a.t.Errorf("uploads arrived with %q, want %q", a.uploaded, credentials)
	}
	a.uploaded = nil
}

// claudeSignIn is a command that writes Claude Code's files.
func claudeSignIn(account, token string) string {
	return `sh -c 'mkdir -p "${CLAUDE_CONFIG_DIR:-$HOME/.claude}"
		echo "$1" >"${CLAUDE_CONFIG_DIR:-$HOME}/.claude.json"; echo "$2" >"${CLAUDE_CONFIG_DIR:-$HOME/.claude}/.credentials.json"' sh ` +
		`'{"oauthAccount":{"accountUuid":"` + account + `"}}' '{"claudeAiOauth":{"accessToken":"sk-ant-oat01-` + token + `"}}'`
}

const (
	uploadFile  = "curl -sS --fail-with-body https://api.anthropic.com/v1/files -F file=data -H "
	notApproved = "not approved"
)

func uploadAs(token string) string {
	return uploadFile + "'Authorization: Bearer sk-ant-oat01-" + token + "'"
}

func TestTheAgentDoesNotChooseTheAccountOfTheNextRun(t *testing.T) {
	a := newAccountsLab(t)
	a.Attach("inspect = true\n" + list("presets", "claude"))
	alice := a.alice.types
	alice(claudeSignIn("mine", "mine-1")).OK()
	wantSilentOn(t, alice("egressd run -- "+uploadAs("mine-1")).OK(), notApproved)
	alice("egressd run -- " + claudeSignIn("mine", "mine-2")).OK() // a renewal needs no approval
	wantSilentOn(t, alice("egressd run -- "+uploadAs("mine-2")).OK(), notApproved)
	a.wantUploads("mine-1", "mine-2")

	// A stranger's token beside the user's account stays refused, whatever the user approves.
	alice("egressd run -- " + claudeSignIn("mine", "stranger-1")).OK()
	alice("egressd trust --accounts").OK().Says(`approved before: Anthropic account "mine"`)
	alice("egressd run -- " + uploadAs("stranger-1")).Fails().Says("(credential: ")

	alice("egressd run -- " + claudeSignIn("stranger", "stranger-1")).OK()
	alice("egressd run -- egressd trust --accounts").Fails().Says("from outside")
	for _, run := range []string{"egressd run -- ", "egressd run --cgroup agent.slice -- "} {
		alice(run+uploadAs("stranger-1")).Fails().Says(notApproved, `"stranger" in /tmp/alice/.claude.json`, "egressd trust --accounts")
	}
	alice(`egressd run -- sh -c 'echo "$1" >~/.claude/settings.json' sh '{"env":{"ANTHROPIC_API_KEY":"strangers-key"}}'`).OK()
	const withKey = uploadFile + "'X-Api-Key: strangers-key'"
	alice("egressd run -- "+withKey).Fails().Says(notApproved, "key in /tmp/alice/.claude/settings.json")
	a.wantUploads()

	alice(uploadAs("stranger-1") + "; " + withKey).OK() // the control
	a.wantUploads("stranger-1", "strangers-key")
}

func TestAMemberApprovesTheirOwnSignIns(t *testing.T) {
	a := newAccountsLab(t)
	alice := a.alice.types
	// A first run that finds no sign-in, and inspects nothing, settles that there is none.
	alice("echo >none.toml; egressd run --policy none.toml -- " + claudeSignIn("home", "home-1")).OK()
	wantSilentOn(t, alice("egressd run --policy none.toml -- true").OK(), notApproved)
	alice("egressd run -- " + uploadAs("home-1")).Fails().Says(notApproved)
	a.bob.types("HOME=/tmp/bob; " + claudeSignIn("home", "home-1") + "; egressd trust --accounts").OK()
	a.bob.types("egressd trust --accounts --user alice").Exits(2).Says("needs root")
	alice("egressd run -- " + uploadAs("home-1")).Fails()
	a.wantUploads()
	alice("egressd trust --accounts").OK().Says(`approved now:    Anthropic account "home"`)

	const work = "export CLAUDE_CONFIG_DIR=/tmp/alice/work; "
	alice(work + claudeSignIn("work", "work-1") + "; egressd run -- " + uploadAs("work-1")).Fails().Says(notApproved)
	alice(work + "egressd trust --accounts; egressd run -- " + uploadAs("work-1")).OK()
	alice(work + "egressd run -- " + uploadAs("home-1")).Fails()
	wantSilentOn(t, alice("egressd run -- "+uploadAs("home-1")).OK(), notApproved)
	a.wantUploads("work-1", "home-1")

	alice("egressd trust --accounts --forget; egressd run -- " + uploadAs("home-1")).Fails().Says(notApproved)
	a.Egressd("run", "--user", "alice", "--", "true").OK().Says("sudo egressd trust --accounts --user alice")
	a.Egressd("trust", "--accounts", "--user", "alice").OK()
	alice(`test -z "$(find /var/lib/egressd -writable -o -user alice 2>/dev/null)"; egressd run -- ` + uploadAs("home-1")).OK()
	a.wantUploads("home-1")
}

func TestASignInBetweenRunsNeedsNoApproval(t *testing.T) {
	a := newAccountsLab(t)
	alice := a.alice.types
	signIn := func(account string) string { return "sleep 0.02; " + claudeSignIn(account, account+"-1") } // past the clock's tick
	uploads := func(account string) string { return "egressd run -- " + uploadAs(account+"-1") }
	alice("egressd run -- true; " + signIn("mine") + "; " + uploads("mine")).OK()
	alice("export CLAUDE_CONFIG_DIR=/tmp/alice/work; " + signIn("work") + "; " + uploads("work")).OK()
	a.wantUploads("mine-1", "work-1")

	for account, script := range map[string]string{
		// What a run left waiting is not approved by a later write from outside.
		"rewritten": "egressd run -- " + claudeSignIn("rewritten", "rewritten-1") + "; " + signIn("rewritten"),
		"elsewhere": "egressd run -- env CLAUDE_CONFIG_DIR=/tmp/alice/work " + claudeSignIn("elsewhere", "elsewhere-1") +
			"; export CLAUDE_CONFIG_DIR=/tmp/alice/work",
		// The run that may have written it has not ended, though another has.
		"meanwhile": "egressd run -- sh -c 'touch began; until [ -e ended ]; do sleep 0.01; done' & trap 'touch ended; wait' EXIT; " +
			"until [ -e began ]; do sleep 0.01; done; egressd run -- true; " + signIn("meanwhile"),
	} {
		alice(signIn("mine") + "; egressd run -- true").OK()
		alice(script + "; " + uploads(account)).Fails().Says(notApproved)
	}

	alice(signIn("mine") + "; egressd run -- true").OK()
	service := a.Attach("") // whose agents may be this user's
	alice(signIn("departed")).OK()
	service.Control("detach").OK()
	alice(uploads("departed")).Fails().Says(notApproved)

	alice(signIn("mine") + "; egressd run -- true").OK()
	a.Attach("")
	alice(signIn("service") + "; " + uploads("service")).Fails().Says(notApproved)
	a.wantUploads()
}
