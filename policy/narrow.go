package policy

import (
	"slices"
	"strings"
)

// Service is a vendor whose hosts share accounts and credentials.
type Service string

// The services that the narrow presets know.
const (
	Anthropic Service = "Anthropic"
	OpenAI    Service = "OpenAI"
	Google    Service = "Google"
	GitHub    Service = "GitHub"
)

// presetForm says how the path of a narrow preset's rule differs from that of a user's.
type presetForm uint8

const (
	narrowPreset presetForm = 1 << iota
	exactPath               // nothing below the path
	anyCase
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
			below("POST|PUT|PATCH https://api.github.com/repos/REPO/", "issues/ pulls/ git/ contents/ commits/ comments/",
				"releases/ labels/ milestones/ statuses/ check-runs/ check-suites/ merges merge-upstream branches/*/rename topics",
				"actions/runs/ actions/jobs/ actions/workflows/ dispatches"),
			[]string{
				"DELETE https://api.github.com/repos/REPO/", "PATCH https://api.github.com/repos/REPO",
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

// presetRules returns a preset's rules in the form that this policy gives it, and notes its secrets.
// An opaque host keeps its wide form.
func (p *Policy) presetRules(preset Preset) (rules []Rule) {
	if !p.Inspect.Value {
		return preset.Rules()
	}
	if preset.Name == "dev" {
		for _, each := range toolPresets {
			rules = append(rules, p.presetRules(each)...)
		}
		return rules
	}
	isOpaque := func(rule Rule) bool { return p.IsOpaque(rule.Pattern.Base, HTTPSPort) }
	p.addService(preset)
	wide := slices.DeleteFunc(preset.Rules(), func(rule Rule) bool { return !isOpaque(rule) })
	return append(wide, slices.DeleteFunc(preset.NarrowRules(p.Repos), isOpaque)...)
}

// NarrowRules returns the allow rules that the preset has under inspect = true.
func (p Preset) NarrowRules(repos []Setting[Repo]) (rules []Rule) {
	form := narrowForms[p.Name]
	texts := slices.Clone(form.writes)
	for _, repo := range repos {
		for _, text := range form.repoWrites {
			texts = append(texts, strings.Replace(text, "REPO", string(repo.Value), 1))
		}
	}
	for _, wide := range p.Rules() {
		if wide.HasPorts() {
			continue // ssh would go round the rest
		}
		texts = append(texts, "GET https://"+wide.Pattern.Base+"/")
		if form.service == "" { // apt, and old settings of other tools, fetch over plain HTTP
			texts = append(texts, "GET http://"+wide.Pattern.Base+"/")
		}
	}
	for _, text := range texts {
		rule := p.rule(text)
		rule.preset = narrowPreset
		if !strings.HasSuffix(text, "/") {
			rule.preset |= exactPath
		}
		if p.Name == "github" {
			rule.preset |= anyCase
		}
		rules = append(rules, rule)
	}
	return rules
}

func (p *Policy) addService(preset Preset) {
	form := narrowForms[preset.Name]
	var hosts []Rule
	for _, host := range form.signedIn {
		if !p.IsOpaque(host, HTTPSPort) {
			p.services[host] = form.service
			hosts = append(hosts, preset.rule(host))
		}
	}
	// An opaque host could only be sent the placeholder, so the agent then needs the key itself.
	if len(hosts) < len(form.signedIn) {
		return
	}
	for _, name := range form.variables {
		i := slices.IndexFunc(p.secrets, func(known Secret) bool { return known.Name == name })
		if i < 0 {
			p.secrets = append(p.secrets, Secret{Name: name, Hosts: hosts, Optional: true, Source: hosts[0].Source})
		} else if p.secrets[i].Optional {
			p.secrets[i].Hosts = slices.Concat(p.secrets[i].Hosts, hosts)
		}
	}
}

// ServiceAt returns the service whose narrow preset holds a folded name to the user's own account,
// or "".
func (p *Policy) ServiceAt(name string) Service { return p.services[name] }

// Narrows reports whether a preset's narrow form is in force for a folded name.
func (p *Policy) Narrows(name string) bool { return p.firstFor(name, Rule.IsNarrowPreset) != nil }

// IsNarrowPreset reports whether the rule is part of a preset's narrow form.
func (r Rule) IsNarrowPreset() bool { return r.preset != 0 }

// holdsPath reports whether the rule opens a request's decoded segments.
func (r *Rule) holdsPath(segments []string) bool {
	if r.preset&exactPath != 0 && len(segments) != strings.Count(r.URLPath, "/") {
		return false
	}
	if r.preset&anyCase != 0 {
		segments = slices.Clone(segments[:min(len(segments), strings.Count(r.URLPath, "/"))])
		for i := range segments {
			segments[i] = lowerASCII(segments[i])
		}
	}
	return pathHolds(r.URLPath, segments)
}

// RegistryRules returns the rules that open a package registry for downloads only. origin is its
// rule with a scheme, and path where it is served, if not at the root. An npm registry also gets
// the POSTs with which an install audits its packages.
func RegistryRules(origin Rule, path string, npm bool) []string {
	base := strings.TrimSuffix(origin.String()+path, "/")
	rules := []string{"GET " + origin.String() + "/"}
	if npm {
		rules = append(rules, "POST "+base+"/-/npm/v1/security")
	}
	return rules
}
