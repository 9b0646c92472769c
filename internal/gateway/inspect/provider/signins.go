package provider

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"

	"github.com/egressd/egressd/policy"
)

// SignIn is one thing in the user's files or variables that opens an account at a service.
type SignIn struct {
	Service policy.Service
	kind    signInKind
	// value is a name, or the digest of a key or a token.
	value string
	// file is "" for a variable.
	file string
	fileTimes
}

// fileTimes say when a file last changed, and when its folder was made.
type fileTimes struct{ written, folderMade time.Time }

// signInKind is a part of each stored approval, so its values must not change.
type signInKind string

const (
	kindAccount signInKind = "account"
	kindProject signInKind = "project"
	kindKey     signInKind = "key"
	// kindToken is a credential that its client renews, and whose account the service can tell.
	kindToken signInKind = "token"
)

// String shows no credential. The agent may have chosen any of its text.
func (s SignIn) String() string {
	if s.kind == kindKey || s.kind == kindToken {
		return fmt.Sprintf("%s %s in %s", s.Service, s.kind, s.file)
	}
	return fmt.Sprintf("%s %s %.100q in %s", s.Service, s.kind, s.value, s.file)
}

// SignIns is a list with no repeats.
type SignIns []SignIn

// Logins returns the accounts that the sign-ins open.
func (all SignIns) Logins() Logins {
	logins := Logins{}
	for _, s := range all {
		login := logins[s.Service]
		switch s.kind {
		case kindAccount:
			login.Accounts = append(login.Accounts, s.value)
		case kindProject:
			login.Projects = append(login.Projects, s.value)
		case kindKey, kindToken:
			login.Digests = append(login.Digests, s.value)
		}
		logins[s.Service] = login
	}
	return logins
}

// needsApproval reports whether one of the sign-ins counts only once the user has approved it. The
// agent sets no variable of the caller's. A token changes daily, so where an account is named the
// account is approved instead, and the token is held to it when it is used.
func (all SignIns) needsApproval(s SignIn) bool {
	namesAccount := func(other SignIn) bool { return other.Service == s.Service && other.kind == kindAccount }
	return s.file != "" && (s.kind != kindToken || !slices.ContainsFunc(all, namesAccount))
}

// Limits on what is read, as the agent can write these files.
const (
	maxSettings = 1 << 20
	// maxClaudeState is far above the few megabytes to which Claude Code's state file grows.
	maxClaudeState = 64 << 20
	// maxBrackets bounds hujson's recursion, which has no limit of its own.
	maxBrackets = 10_000
	maxPerFile  = 32
)

// keyVariables hold keys that may stay with the agent: those that no preset makes a secret, as they
// are often for another server, and all of them where a host is opaque.
var keyVariables = map[policy.Service][]string{
	policy.Anthropic: append(policy.Anthropic.Variables(), "ANTHROPIC_AUTH_TOKEN"),
	policy.OpenAI:    policy.OpenAI.Variables(),
	policy.Google:    append(policy.Google.Variables(), "GOOGLE_API_KEY"),
	policy.GitHub:    policy.GitHub.Variables(),
}

// FindSignIns reads the caller's variables, and the settings of the agents and of gh. open must have
// the user's rights. It runs no program, as an earlier agent could have replaced one. checked
// holds the files that it could read, or that are missing.
func FindSignIns(home string, getenv func(string) string, open func(string, int, os.FileMode) (*os.File, error)) (_ SignIns, checked []string) {
	folder := func(variable, usual string) string { return cmp.Or(getenv(variable), filepath.Join(home, usual)) }
	config := folder("XDG_CONFIG_HOME", ".config")
	search := &signInSearch{open: open}
	search.claude(folder("CLAUDE_CONFIG_DIR", ".claude"), folder("CLAUDE_CONFIG_DIR", ""))
	search.codex(folder("CODEX_HOME", ".codex"))
	search.gemini(filepath.Join(folder("GEMINI_CLI_HOME", ""), ".gemini"))
	search.gh(cmp.Or(getenv("GH_CONFIG_DIR"), filepath.Join(config, "gh")))
	search.copilot(folder("COPILOT_HOME", ".copilot"), "config.json")
	search.copilot(config, "github-copilot/apps.json")
	search.git(home, ".git-credentials")
	search.git(config, "git/credentials")
	for _, service := range []policy.Service{policy.Anthropic, policy.OpenAI, policy.Google, policy.GitHub} {
		(&signInSource{search: search, service: service}).addVariables(getenv)
	}
	return search.found, search.checked
}

type signInSearch struct {
	open    func(string, int, os.FileMode) (*os.File, error)
	found   SignIns
	checked []string
}

// signInSource is one file of a service's, or with no path the caller's variables.
type signInSource struct {
	search  *signInSearch
	service policy.Service
	path    string
	times   fileTimes
	added   int
}

func (s *signInSearch) file(service policy.Service, folder, name string) *signInSource {
	return &signInSource{search: s, service: service, path: filepath.Join(folder, name)}
}

func (f *signInSource) add(kind signInKind, values ...string) {
	for _, value := range values {
		signIn := SignIn{f.service, kind, value, f.path, f.times}
		if kind == kindKey || kind == kindToken {
			signIn.value = digest(value)
		}
		if value != "" && f.added < maxPerFile && !slices.Contains(f.search.found, signIn) {
			f.search.found = append(f.search.found, signIn)
			f.added++
		}
	}
}

func (f *signInSource) addVariables(getenv func(string) string) {
	for _, name := range keyVariables[f.service] {
		f.add(kindKey, getenv(name))
	}
	if f.service == policy.Google {
		f.add(kindProject, getenv("GOOGLE_CLOUD_PROJECT"), getenv("GOOGLE_CLOUD_PROJECT_ID"))
	}
}

// read returns nothing for what is missing or is no regular file. It never waits on a FIFO.
func (f *signInSource) read(limit int64) []byte {
	file, err := f.search.open(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) {
		f.search.checked = append(f.search.checked, f.path)
	}
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f.search.checked = append(f.search.checked, f.path)
	f.times.written = changeTime(info)
	if folder, err := f.search.open(filepath.Dir(f.path), os.O_RDONLY|syscall.O_DIRECTORY, 0); err == nil {
		f.times.folderMade = birthTime(folder)
		folder.Close()
	}
	content, _ := io.ReadAll(io.LimitReader(file, limit))
	return bytes.TrimPrefix(content, []byte("\uFEFF"))
}

// settings reads JSON that may have comments. A file that does not parse signs nobody in.
func (f *signInSource) settings() (settings any) {
	content := f.read(maxSettings)
	if bytes.Count(content, []byte("["))+bytes.Count(content, []byte("{")) > maxBrackets {
		return nil
	}
	content, _ = hujson.Standardize(content)
	_ = json.Unmarshal(content, &settings)
	return settings
}

func (s *signInSearch) claude(folder, stateFolder string) {
	f := s.file(policy.Anthropic, stateFolder, ".claude.json")
	var state struct {
		PrimaryAPIKey string
		OAuthAccount  struct{ AccountUUID string }
	}
	_ = json.Unmarshal(f.read(maxClaudeState), &state)
	f.add(kindAccount, state.OAuthAccount.AccountUUID)
	f.add(kindKey, state.PrimaryAPIKey)

	f = s.file(policy.Anthropic, folder, ".credentials.json")
	tokens := f.settings()
	f.add(kindToken, textAt(tokens, "claudeAiOauth", "accessToken"), textAt(tokens, "claudeAiOauth", "refreshToken"))

	f = s.file(policy.Anthropic, folder, "settings.json")
	settings := f.settings()
	f.add(kindKey, textAt(settings, "env", "ANTHROPIC_API_KEY"), textAt(settings, "env", "CLAUDE_CODE_OAUTH_TOKEN"))
}

func (s *signInSearch) codex(folder string) {
	f := s.file(policy.OpenAI, folder, "auth.json")
	auth := f.settings()
	token := textAt(auth, "tokens", "access_token")
	f.add(kindAccount, chatGPTAccount(token), chatGPTAccount(textAt(auth, "tokens", "id_token")))
	f.add(kindProject, textAt(auth, "tokens", "account_id"), textAt(claimsOf(token), openAIClaims, "chatgpt_account_id"))
	f.add(kindKey, textAt(auth, "OPENAI_API_KEY"))
	f.add(kindToken, token, textAt(auth, "tokens", "refresh_token"))
}

func (s *signInSearch) gemini(folder string) {
	f := s.file(policy.Google, folder, "google_accounts.json")
	f.add(kindAccount, strings.ToLower(textAt(f.settings(), "active")))

	f = s.file(policy.Google, folder, "oauth_creds.json")
	tokens := f.settings()
	f.add(kindAccount, textAt(claimsOf(textAt(tokens, "id_token")), "sub"))
	f.add(kindToken, textAt(tokens, "access_token"), textAt(tokens, "refresh_token"))

	f = s.file(policy.Google, folder, ".env")
	variables := map[string]string{}
	for line := range strings.Lines(string(f.read(maxSettings))) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		variables[strings.TrimSpace(name)] = strings.Trim(value, ` "'`)
	}
	f.addVariables(func(name string) string { return variables[name] })
}

// gh knows a token that is in the keyring by its user.
func (s *signInSearch) gh(folder string) {
	f := s.file(policy.GitHub, folder, "hosts.yml")
	var hosts map[string]any
	_ = yaml.Unmarshal(f.read(maxSettings), &hosts)
	f.add(kindAccount, strings.ToLower(textAt(hosts, "github.com", "user")))
	f.add(kindToken, textAt(hosts, "github.com", "oauth_token"))
}

func (s *signInSearch) copilot(folder, name string) {
	f := s.file(policy.GitHub, folder, name)
	var users []string
	eachText(f.settings(), "", func(key, text string) {
		if key == "login" || key == "user" {
			users = append(users, strings.ToLower(text))
		}
	})
	slices.Sort(users)
	f.add(kindAccount, users...)
}

func (s *signInSearch) git(folder, name string) {
	f := s.file(policy.GitHub, folder, name)
	for line := range strings.Lines(string(f.read(maxSettings))) {
		if stored, err := url.Parse(strings.TrimSpace(line)); err == nil && stored.Hostname() == "github.com" {
			password, _ := stored.User.Password()
			f.add(kindKey, password)
		}
	}
}
