package provider

import (
	"regexp"
	"slices"
	"strings"

	"github.com/egressd/egressd/policy"
)

// modelAPI is what a scan must know of one vendor's requests. All keys are folded.
type modelAPI struct {
	// inert keys hold what the provider does not act on: schemas, the arguments of the agent's own
	// tools, and the records of past turns.
	inert map[string]bool
	// records are the types of object whose URL was fetched before, and is not fetched again.
	records map[string]bool
	// projectKeys name the cloud project that a request is logged to.
	projectKeys map[string]bool
	// hasSearchModels says that a model with "search" in its name searches without a tool.
	hasSearchModels bool
	// judge sees each object at its end. It refuses each tool that it does not know to stay off the network.
	judge func(*promptScan, *promptObject) error
}

// modelAPI returns the API that the request speaks, or nil if it is no request to a model.
func (x *exchange) modelAPI() *modelAPI {
	has := func(part string) bool { return strings.Contains(x.route, part) }
	switch {
	case x.service == "" || x.Host == "github.com" || strings.HasSuffix(x.Host, ".github.com") || x.Host == "oauth2.googleapis.com":
		return nil
	case x.service == policy.Google && !strings.HasPrefix(x.route, "/upload/"): // files, which only the user's own rule opens
		return &geminiAPI
	case has("/v1/messages"):
		return &anthropicAPI
	case has("/alpha/search"):
		return &codexSearchAPI
	case has("/ps/mcp"):
		return &connectorsAPI
	case has("/responses") || has("/completions"):
		return &openAIAPI
	}
	return nil
}

var anthropicAPI = modelAPI{
	inert:   words("input inputschema inputexamples schema citations metadata contextmanagement"),
	records: words("web_search_result web_fetch_result"),
	judge:   judgeAnthropic,
}

var (
	versioned = regexp.MustCompile(`_20\d{6}$`)
	// anthropicTools run on the client, or in a container with no network. An mcp_toolset only
	// picks among the tools of mcp_servers.
	anthropicTools = words("custom bash text_editor computer computer_toolset browser_toolset memory wait advisor code_execution",
		"tool_search_tool_regex tool_search_tool_bm25 mcp_toolset")
)

func judgeAnthropic(s *promptScan, o *promptObject) error {
	tool := versioned.ReplaceAllString(o.kind, "")
	switch {
	case o.under == "mcpservers":
		return requireServerURL(o)
	case o.under != "tools" && o.under != "definition" && tool == o.kind, tool == "", anthropicTools[tool]:
		return nil
	case tool == "web_search" && !o.domains:
		return s.search("the tool web_search")
	case tool == "web_search" || tool == "web_fetch" && o.domains:
		return nil
	case tool == "web_fetch":
		return refuse(policy.ReasonFetch, "the tool web_fetch would have the provider fetch from any host: give it allowed_domains that the policy allows")
	}
	return unknownTool(o.kind)
}

func requireServerURL(o *promptObject) error {
	if !o.hasURL || slices.Contains(o.keys, "connectorid") {
		return refuse(policy.ReasonFetch, "an MCP server must be given by a URL that the policy allows, and not as a connector")
	}
	return nil
}

func unknownTool(name string) error {
	return refuse(policy.ReasonFetch, "the provider would run the tool %.40q, which is not known to stay off the network", name)
}

var openAIAPI = modelAPI{
	inert: words("parameters outputschema inputschema schema jsonschema arguments action annotations results metadata clientmetadata",
		"internalchatmessagemetadatapassthrough toolchoice"),
	hasSearchModels: true,
	judge:           judgeOpenAI,
}

// openAITools run on the client, or reach the network only by a network_policy, which is checked.
var openAITools = words("function custom namespace tool_search apply_patch local_shell shell computer computer_use_preview",
	"code_interpreter file_search image_generation programmatic_tool_calling")

func judgeOpenAI(s *promptScan, o *promptObject) error {
	switch {
	case o.under == "websearchoptions":
		return s.search("web_search_options")
	case o.under == "networkpolicy" && o.kind != "disabled" && (o.kind != "allowlist" || !o.domains):
		return refuse(policy.ReasonFetch, "a container's network_policy must be disabled, or list domains that the policy allows")
	case o.under != "tools" || o.kind == "" || openAITools[o.kind]:
		return nil
	case o.kind == "mcp":
		return requireServerURL(o)
	case o.kind == "web_search":
		return requireConfined(o.cached || o.filtered)
	}
	return unknownTool(o.kind)
}

// requireConfined refuses OpenAI's live search, which also opens any page that the model names,
// unless it is kept to the provider's own copy of the web or to allowed domains.
func requireConfined(confined bool) error {
	if !confined {
		return refuse(policy.ReasonFetch, "live web search would have the provider fetch from any host: start Codex with -c web_search=disabled")
	}
	return nil
}

// codexSearchAPI is Codex's search tool, where it is a request of its own.
var codexSearchAPI = modelAPI{
	inert: words("commands input"),
	judge: func(_ *promptScan, o *promptObject) error { return requireConfined(!o.topLevel || o.confinedSettings) },
}

// connectorsAPI is the MCP server behind ChatGPT's apps. Codex lists them at each start.
var connectorsAPI = modelAPI{
	inert: words("params result error"),
	judge: func(_ *promptScan, o *promptObject) error {
		if m := o.method; m == "initialize" || m == "ping" || strings.HasPrefix(m, "notifications/") || strings.HasSuffix(m, "/list") {
			return nil
		}
		return refuse(policy.ReasonFetch, "a ChatGPT app would have the provider act on another service, outside the policy")
	},
}

var geminiAPI = modelAPI{
	inert:       words("functiondeclarations args response responseschema responsejsonschema labels metrics"),
	projectKeys: words("project cloudaicompanionproject duetproject"),
	judge:       judgeGemini,
}

var (
	geminiTools    = words("functiondeclarations codeexecution computeruse filesearch")
	geminiSearches = words("googlesearch googlesearchretrieval googlemaps")
)

// judgeGemini goes by keys, as a tool there is a member and has no type.
func judgeGemini(s *promptScan, o *promptObject) error {
	for _, key := range o.keys {
		switch {
		case o.under != "tools" || geminiTools[key]:
		case geminiSearches[key]:
			if err := s.search("Google Search"); err != nil {
				return err
			}
		case key == "urlcontext":
			return refuse(policy.ReasonFetch, "the tool urlContext would have the provider fetch from any host")
		default:
			return unknownTool(key)
		}
	}
	return nil
}
