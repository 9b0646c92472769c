package provider

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/egressd/egressd/policy"
)

var (
	gitRoute  = regexp.MustCompile(`^/([^/]+/[^/]+?)(?:\.git)?/(info/refs|info/lfs/objects/batch)$`)
	repoRoute = regexp.MustCompile(`^/repos/[^/]+/[^/]+$`)
	// lfsStores take the objects of every repository, at addresses that do not say whose they are.
	lfsStores = words("github-cloud.s3.amazonaws.com lfs.github.com")
)

// checkGitHub finds the writes that a method and a path do not show.
func (x *exchange) checkGitHub(ctx context.Context) error {
	// What the user's own rule opens is open.
	byPreset := x.ruling.Rule != nil && x.ruling.Rule.IsNarrowPreset()
	switch route := x.Host + x.route; {
	case lfsStores[x.Host] && byPreset && !x.Reads():
		return x.checkTicket()
	case x.service != policy.GitHub:
		return nil
	case x.Host == "github.com":
		return x.checkGit(ctx, byPreset)
	case route == "api.github.com/copilot_internal/v2/token":
		x.observe(func(body []byte) { x.judge.accounts.adoptTokens(policy.GitHub, body, "token") })
	case strings.HasSuffix(route, ".githubcopilot.com/models/session"):
		x.observe(func(body []byte) { x.judge.accounts.adoptTokens(policy.GitHub, body, "session_token") })
	case route == "api.github.com/graphql" && byPreset:
		return x.checkGraphQL(ctx)
	case x.Host == "api.github.com" && repoRoute.MatchString(x.route) && x.Method == http.MethodPatch && byPreset:
		return unreadable(policy.ReasonPath, x.readObject(ctx, x.checkSettings))
	}
	return nil
}

func notInRepos(repository string) error {
	return refuse(policy.ReasonPath, "%.200q is not in repos, so it can only be read: add it with --repo, or to repos in the policy", repository)
}

func (x *exchange) checkGit(ctx context.Context, byPreset bool) error {
	parts := gitRoute.FindStringSubmatch(x.route)
	if parts == nil {
		return nil
	}
	repository, writes := parts[1], false
	if parts[2] == "info/refs" {
		// The push itself would be refused, but git shows the reason only for this, its first request.
		writes = x.Query == "service=git-receive-pack"
	} else {
		err := x.readObject(ctx, func(batch map[string]any) error {
			writes = x.Query != "" || batch["operation"] != "download"
			return nil
		})
		if err != nil {
			return unreadable(policy.ReasonPath, err)
		}
		x.observe(func(body []byte) { x.judge.accounts.adoptTickets(body, writes) })
	}
	push := x.Target
	push.Method, push.Path = http.MethodPost, x.Path[:strings.LastIndex(x.Path, "/info/")+1]+"git-receive-pack"
	if writes && byPreset && x.policy.Decide(push).Verdict != policy.Allow {
		return notInRepos(repository)
	}
	return nil
}

// adoptTickets notes the addresses to which GitHub, in answer to an LFS batch, wants objects
// uploaded, and the credentials that it gave out for them.
func (a *accounts) adoptTickets(answer []byte, upload bool) {
	var batch struct {
		Objects []struct {
			Actions map[string]struct {
				Href   string
				Header map[string]string
			}
		}
	}
	_ = json.Unmarshal(answer, &batch) // an answer that does not parse opens nothing
	for _, object := range batch.Objects {
		for _, action := range object.Actions {
			if href, err := url.Parse(action.Href); err == nil && upload {
				a.takeAsOwn(ticket(href.Hostname(), href.EscapedPath(), href.RawQuery))
			}
			for _, credential := range credentialsIn(action.Header["Authorization"], policy.GitHub) {
				a.adopt(policy.GitHub, credential)
			}
		}
	}
}

func ticket(host, path, query string) string {
	return factKey(policy.GitHub, "upload", host+path+"?"+query)
}

func (x *exchange) checkTicket() error {
	if !x.judge.accounts.isOwn(ticket(x.Host, x.Path, x.Query)) {
		return refuse(policy.ReasonPath, "GitHub did not ask for this upload in answer to a push to one of repos")
	}
	return nil
}

// harmlessSetting matches the settings of a repository that do not say who can read it.
var harmlessSetting = regexp.MustCompile(`^(description|homepage|default_branch|delete_branch_on_merge|has_(issues|projects|wiki|discussions)|` +
	`allow_(squash_merge|merge_commit|rebase_merge|auto_merge|update_branch)|(squash_)?merge_commit_(title|message))$`)

func (x *exchange) checkSettings(settings map[string]any) error {
	for name := range policy.Parameters(x.Query) {
		settings[name] = nil
	}
	for name := range settings {
		if !harmlessSetting.MatchString(name) {
			return refuse(policy.ReasonPath, "the setting %.40q could open the repository to others, so the agent may not change it", name)
		}
	}
	return nil
}
