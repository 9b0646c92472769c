package provider

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// everySignIn has a file for each place that is read.
var everySignIn = map[string]string{
	".claude/.credentials.json":        claudeTokens,
	".claude.json":                     `{"primaryApiKey":"key-1"}`,
	".claude/settings.json":            "{\r\n// a comment\r\n" + `"env":{"CLAUDE_CODE_OAUTH_TOKEN":"key-2"}}`,
	".codex/auth.json":                 `{"OPENAI_API_KEY":"key-3","tokens":{"access_token":"` + chatGPTToken("w", "u", "1") + `"}}`,
	".gemini/google_accounts.json":     `{"active":"a@corp.test"}`,
	".gemini/.env":                     "export GOOGLE_CLOUD_PROJECT='p'\r\n",
	".config/gh/hosts.yml":             "github.com:\n    user: a\n    oauth_token: key-4\n",
	".copilot/config.json":             `{"logged_in_users":[{"login":"b"}]}`,
	".config/github-copilot/apps.json": `{"github.com:app":{"user":"c"}}`,
	".git-credentials":                 "https://me:key-5@github.com\n",
	".config/git/credentials":          "https://me:key-6@github.com\n",
	".gemini/oauth_creds.json":         `{"refresh_token":"key-7"}`,
}

func TestNoFileSignsInUntilItIsApproved(t *testing.T) {
	for name, content := range everySignIn {
		approvals := Approvals{filepath.Join(t.TempDir(), "accounts", "1000.json")}
		_, err := approvals.reviewSince(idleMark{}, nil)
		must(t, err)
		found := signInsIn(t, map[string]string{name: content})
		if r, err := approvals.reviewSince(idleMark{}, found); err != nil || len(r.Approved) > 0 || len(r.Waiting) == 0 {
			t.Errorf("%s, written after the first run, gives %v, %v", name, r, err)
		}
		_, err = approvals.Approve(found)
		must(t, err)
		if r, err := approvals.reviewSince(idleMark{}, found); err != nil || len(r.Approved) == 0 || len(r.Waiting) > 0 {
			t.Errorf("%s, once approved, gives %v, %v", name, r, err)
		}
	}
}

func TestApprovalsThatCannotBeKeptApproveNothing(t *testing.T) {
	found, folder := signInsIn(t, everySignIn), t.TempDir()
	for name, content := range map[string]string{"empty": "", "later": `{"format":2,"approved":[]}`} {
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	must(t, os.Symlink("missing/folder", filepath.Join(folder, "unwritable")))
	for _, name := range []string{"empty", "later", "unwritable/1000.json"} {
		if r, err := (Approvals{filepath.Join(folder, name)}).reviewSince(idleMark{}, found); err == nil || len(r.Approved) > 0 {
			t.Errorf("%s: got %v, %v", name, r.Approved, err)
		}
	}
}

func TestApprovalsOfTheFirstFormatOpen(t *testing.T) {
	approvals := Approvals{filepath.Join(t.TempDir(), "1000.json")}
	const stored = `{"format":1,"approved":["77a78ef8be4a71774911e8a946702a2250d41f99b0f0dd80258f92d823bb251b"]}`
	must(t, os.WriteFile(approvals.Path, []byte(stored), 0o600))
	r, err := approvals.reviewSince(idleMark{}, signInsIn(t, map[string]string{".claude.json": `{"oauthAccount":{"accountUuid":"me"}}`}))
	if err != nil || len(r.Approved) != 1 {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestAHostileFileStopsNoRun(t *testing.T) {
	found := signInsIn(t, map[string]string{
		".claude.json": strings.Repeat("[", 8<<20), ".claude/settings.json": strings.Repeat("[", 8<<20),
		".config/gh/hosts.yml": strings.Repeat("[", 8<<20), ".git-credentials": "https://me:key@github.com\n",
	})
	if len(found) != 1 {
		t.Errorf("found %v", found)
	}
}
