package policy

import (
	"slices"
	"strings"
)

// narrowForm is what a preset opens under inspect = true, besides reading from its hosts.
type narrowForm struct {
	service Service
	// signedIn lists the hosts on which only the user's own account passes, and variables the
	// secrets for them.
	signedIn, variables []string
	// writes are rules. A path covers what is below it only if it ends with "/".
	writes []string
	// repoWrites are rules too, for each of repos in the place of REPO.
	repoWrites []string
}

var (
	githubVariables = []string{"GH_TOKEN", "GITHUB_TOKEN"}
	copilotHosts    = []string{
		"api.githubcopilot.com", "api.individual.githubcopilot.com", "api.business.githubcopilot.com", "api.enterprise.githubcopilot.com",
	}
)

// narrowForms leaves out whatever mints a key, and whatever makes a service act later or elsewhere.
var narrowForms = map[string]narrowForm{
	"docker": {writes: []string{"POST https://auth.docker.io/token"}},
	"claude": {
		service:   Anthropic,
		signedIn:  []string{"api.anthropic.com", "platform.claude.com", "claude.ai", "claude.com"},
		variables: []string{"ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"},
		writes: slices.Concat(
			below("POST https://api.anthropic.com/", "v1/messages v1/messages/count_tokens v1/messages/batches v1/files",
				"api/eval/ api/eval-authed/ api/event_logging/ api/claude_code/metrics api/oauth/account/grove_notice_viewed"),
			[]string{"DELETE https://api.anthropic.com/v1/files/", "POST https://platform.claude.com/v1/oauth/token"}),
	},
	"codex": {
		service:   OpenAI,
		signedIn:  []string{"api.openai.com", "chatgpt.com", "auth.openai.com"},
		variables: []string{"OPENAI_API_KEY", "CODEX_API_KEY"},
		writes: slices.Concat(
			below("POST https://api.openai.com/v1/", "responses/ chat/completions embeddings files alpha/search"),
			below("POST https://chatgpt.com/backend-api/", "codex/responses/ codex/alpha/search codex/analytics-events/",
				"wham/usage/ wham/statsig/ ps/mcp"),
			[]string{
				"https://api.openai.com/v1/responses", "https://chatgpt.com/backend-api/codex/responses", // WebSockets
				"POST https://auth.openai.com/oauth/token",
			}),
	},
	"gemini": {
		service:   Google,
		signedIn:  []string{"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com"},
		variables: []string{"GEMINI_API_KEY"},
		writes: slices.Concat(
			below("POST https://generativelanguage.googleapis.com/v1*/models/*:",
				"generateContent streamGenerateContent countTokens embedContent batchEmbedContents"),
			below("POST https://cloudcode-pa.googleapis.com/v1internal:", "generateContent streamGenerateContent countTokens",
				"loadCodeAssist onboardUser retrieveUserQuota listExperiments fetchAdminControls recordCodeAssistMetrics"),
			below("POST https://oauth2.googleapis.com/", "token tokeninfo")),
	},
	"copilot": {
		service:   GitHub,
		signedIn:  append([]string{"github.com", "api.github.com"}, copilotHosts...),
		variables: append([]string{"COPILOT_GITHUB_TOKEN"}, githubVariables...),
		writes:    copilotWrites(),
	},
	"github": {
		service:   GitHub,
		signedIn:  []string{"github.com", "api.github.com", "uploads.github.com", "codeload.github.com", "raw.githubusercontent.com"},
		variables: githubVariables,
		// The gateway reads the bodies of these, and lets only those uploads through that GitHub
		// asked for in answer to a push.
		writes: []string{
			"POST https://github.com/*/*/git-upload-pack", "POST https://github.com/*/*/info/lfs/objects/batch",
			"POST https://api.github.com/graphql",
			"GET|PUT https://github-cloud.s3.amazonaws.com/", "POST https://lfs.github.com/",
		},
		repoWrites: slices.Concat(
			below("POST https://github.com/", "REPO/git-receive-pack REPO.git/git-receive-pack"),
			below("POST|PUT https://github.com/", "REPO/info/lfs/ REPO.git/info/lfs/"),
			below("POST|PUT|PATCH|DELETE https://api.github.com/repos/REPO/", "issues/ pulls/ git/ contents/ commits/ comments/",
				"releases/ labels/ milestones/ statuses/ check-runs/ check-suites/ merges merge-upstream branches/*/rename topics",
				"actions/runs/ actions/jobs/ actions/workflows/ dispatches"),
			below("DELETE https://api.github.com/repos/REPO/", "actions/caches/ actions/artifacts/"),
			[]string{
				"PATCH|DELETE https://api.github.com/repos/REPO",
				"POST https://uploads.github.com/repos/REPO/releases/",
			}),
	},
}

func copilotWrites() (rules []string) {
	for _, host := range copilotHosts {
		rules = append(rules, "https://"+host+"/responses")
		rules = append(rules, below("POST https://"+host+"/", "chat/completions v1/messages embeddings models/session mcp/readonly")...)
	}
	return rules
}

// below puts start before each word of lists.
func below(start string, lists ...string) (rules []string) {
	for word := range strings.FieldsSeq(strings.Join(lists, " ")) {
		rules = append(rules, start+word)
	}
	return rules
}
