package provider

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"

	"github.com/egressd/egressd/policy"
)

// Logins says how the user is signed in to each service. It holds no credential.
type Logins map[policy.Service]Login

// Login is the user's sign-in to one service.
type Login struct {
	// Accounts identifies the user, in the form in which the service says whose a token is.
	Accounts []string `json:"accounts,omitempty"`
	// Projects holds the workspaces and cloud projects that the user has chosen.
	Projects []string `json:"projects,omitempty"`
	// Digests holds the SHA-256 of each key and token that the user's tools had stored.
	Digests []string `json:"digests,omitempty"`
}

func digest(credential string) string {
	sum := sha256.Sum256([]byte(credential))
	return hex.EncodeToString(sum[:])
}

func (l *Login) addCredentials(credentials ...string) {
	for _, credential := range credentials {
		if credential != "" {
			l.Digests = append(l.Digests, digest(credential))
		}
	}
}

func appendSet(list []string, texts ...string) []string {
	for _, text := range texts {
		if text != "" {
			list = append(list, text)
		}
	}
	return list
}

// FindLogins reads the settings of the agents and of gh. It must run with the user's rights, before
// the agent starts. It runs no program, as an earlier agent could have replaced one.
func FindLogins(home string, getenv func(string) string) Logins {
	folder := func(variable, usual string) string { return cmp.Or(getenv(variable), filepath.Join(home, usual)) }
	config := folder("XDG_CONFIG_HOME", ".config")
	logins := Logins{
		policy.Anthropic: claudeLogin(folder("CLAUDE_CONFIG_DIR", ".claude"), folder("CLAUDE_CONFIG_DIR", "")),
		policy.OpenAI:    codexLogin(folder("CODEX_HOME", ".codex")),
		policy.Google:    geminiLogin(filepath.Join(folder("GEMINI_CLI_HOME", ""), ".gemini"), getenv),
		policy.GitHub:    githubLogin(cmp.Or(getenv("GH_CONFIG_DIR"), filepath.Join(config, "gh")), folder("COPILOT_HOME", ".copilot"), home, config),
	}
	for service, login := range logins {
		for _, name := range keyVariables[service] {
			login.addCredentials(getenv(name))
		}
		logins[service] = login
	}
	return logins
}

// keyVariables hold keys that may stay with the agent: those that no preset makes a secret, as they
// are often for another server, and all of them where a host is opaque.
var keyVariables = map[policy.Service][]string{
	policy.Anthropic: append(policy.Anthropic.Variables(), "ANTHROPIC_AUTH_TOKEN"),
	policy.OpenAI:    policy.OpenAI.Variables(),
	policy.Google:    append(policy.Google.Variables(), "GOOGLE_API_KEY"),
	policy.GitHub:    policy.GitHub.Variables(),
}

func claudeLogin(folder, stateFolder string) (login Login) {
	tokens, state := readSettings(folder, ".credentials.json"), readSettings(stateFolder, ".claude.json")
	settings := readSettings(folder, "settings.json")
	login.addCredentials(textAt(tokens, "claudeAiOauth", "accessToken"), textAt(tokens, "claudeAiOauth", "refreshToken"),
		textAt(state, "primaryApiKey"), textAt(settings, "env", "ANTHROPIC_API_KEY"), textAt(settings, "env", "CLAUDE_CODE_OAUTH_TOKEN"))
	login.Accounts = appendSet(nil, textAt(state, "oauthAccount", "accountUuid"))
	return login
}

func codexLogin(folder string) (login Login) {
	auth := readSettings(folder, "auth.json")
	token := textAt(auth, "tokens", "access_token")
	login.addCredentials(textAt(auth, "OPENAI_API_KEY"), token, textAt(auth, "tokens", "refresh_token"))
	login.Accounts = appendSet(nil, chatGPTAccount(token), chatGPTAccount(textAt(auth, "tokens", "id_token")))
	login.Projects = appendSet(nil, textAt(auth, "tokens", "account_id"), textAt(claimsOf(token), openAIClaims, "chatgpt_account_id"))
	return login
}

func geminiLogin(folder string, getenv func(string) string) (login Login) {
	tokens, variables := readSettings(folder, "oauth_creds.json"), map[string]string{}
	for line := range strings.Lines(string(readSmallFile(folder, ".env"))) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		variables[strings.TrimSpace(name)] = strings.Trim(value, ` "'`)
	}
	login.addCredentials(textAt(tokens, "access_token"), textAt(tokens, "refresh_token"), variables["GEMINI_API_KEY"], variables["GOOGLE_API_KEY"])
	login.Accounts = appendSet(nil, textAt(claimsOf(textAt(tokens, "id_token")), "sub"),
		strings.ToLower(textAt(readSettings(folder, "google_accounts.json"), "active")))
	for _, name := range []string{"GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"} {
		login.Projects = appendSet(login.Projects, getenv(name), variables[name])
	}
	return login
}

func githubLogin(gh, copilot, home, config string) (login Login) {
	var hosts map[string]any
	_ = yaml.Unmarshal(readSmallFile(gh, "hosts.yml"), &hosts) // a file that does not parse signs nobody in
	// A token in the keyring is not in the file, and is known by its user.
	login.addCredentials(textAt(hosts, "github.com", "oauth_token"))
	login.Accounts = appendSet(nil, strings.ToLower(textAt(hosts, "github.com", "user")))
	for _, settings := range []any{readSettings(copilot, "config.json"), readSettings(config, "github-copilot/apps.json")} {
		eachText(settings, "", func(key, text string) {
			if key == "login" || key == "user" {
				login.Accounts = appendSet(login.Accounts, strings.ToLower(text))
			}
		})
	}
	for line := range strings.Lines(string(readSmallFile(home, ".git-credentials")) + "\n" + string(readSmallFile(config, "git/credentials"))) {
		if stored, err := url.Parse(strings.TrimSpace(line)); err == nil && stored.Hostname() == "github.com" {
			password, _ := stored.User.Password()
			login.addCredentials(password)
		}
	}
	return login
}

// maxSettings is far above the few megabytes to which Claude Code's state file grows.
const maxSettings = 64 << 20

// readSmallFile returns nothing for what is missing or is no regular file. It never waits on a FIFO.
func readSmallFile(folder, name string) []byte {
	file, err := os.OpenFile(filepath.Join(folder, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := io.ReadAll(io.LimitReader(file, maxSettings))
	return []byte(strings.TrimPrefix(string(content), "\uFEFF"))
}

func readSettings(folder, name string) (settings any) {
	content, _ := hujson.Standardize(readSmallFile(folder, name))
	_ = json.Unmarshal(content, &settings) // a file that does not parse signs nobody in
	return settings
}

// claimsOf returns the claims of a JSON Web Token, or nil. It does not check the signature.
func claimsOf(token string) (claims map[string]any) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil
	}
	for i, part := range parts {
		text, err := base64.RawURLEncoding.DecodeString(part)
		if err == nil && i < 2 {
			claims, err = parseObject(string(text))
		}
		if err != nil {
			return nil
		}
	}
	return claims
}

const openAIClaims = "https://api.openai.com/auth"

// chatGPTAccount returns the workspace and the user that a token is for, or "". A token whose
// claims were forged opens no account at all, as OpenAI checks the signature.
func chatGPTAccount(token string) string {
	claims := claimsOf(token)
	workspace := textAt(claims, openAIClaims, "chatgpt_account_id")
	if workspace == "" {
		return ""
	}
	return workspace + "/" + textAt(claims, openAIClaims, "chatgpt_user_id")
}
