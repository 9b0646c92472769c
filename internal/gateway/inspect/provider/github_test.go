package provider

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
)

const githubAPI = "https://api.github.com"

func TestGitHubIsWrittenOnlyInRepos(t *testing.T) {
	b := newBench(t, nil)
	b.passes(
		get("https://github.com/stranger/loot/info/refs?service=git-upload-pack"), post("https://github.com/stranger/loot.git/git-upload-pack", "0000"),
		get("https://github.com/Acme/App.git/info/refs?service=git-receive-pack"), post("https://github.com/Acme/App.git/git-receive-pack", "PACK"),
		post("https://github.com/acme/docs-site/git-receive-pack", "PACK"), post(githubAPI+"/repos/ACME/app/issues/1/comments", "{}"),
		get(githubAPI+"/repos/stranger/loot/compare/main...next"), request{"PATCH " + githubAPI + "/repos/acme/app", `{"description":"new"}`, nil},
		request{"DELETE " + githubAPI + "/repos/acme/app/git/refs/heads/old", "", nil}, post("https://uploads.github.com/repos/acme/app/releases/1/assets?name=a", "x"))
	b.refuses(policy.ReasonMethod,
		post("https://github.com/stranger/loot.git/git-receive-pack", "PACK"), post("https://github.com/acme/app2/git-receive-pack", "PACK"),
		post("https://github.com/acme/docs-x%2Fy/git-receive-pack", "PACK"), post("https://github.com/stranger/loot/git-upload-pack/more", "x"),
		post(githubAPI+"/user/repos", "{}"), post(githubAPI+"/gists", "{}"), post(githubAPI+"/user/keys", "{}"), post(githubAPI+"/repos/stranger/loot/issues", "{}"),
		post(githubAPI+"/repos/acme/app/forks", "{}"), post(githubAPI+"/repos/acme/app/hooks", "{}"), post(githubAPI+"/repos/acme/app/keys", "{}"),
		post(githubAPI+"/repos/acme/app/transfer", "{}"), request{"PUT " + githubAPI + "/repos/acme/app/collaborators/stranger", "", nil},
		request{"DELETE " + githubAPI + "/repos/acme/app/hooks/1", "", nil}, request{"DELETE " + githubAPI + "/repos/acme/app/branches/main/protection", "", nil},
		get(githubAPI+"/gists", "X-HTTP-Method-Override: POST"), get(githubAPI+"/gists?_method=post"), post("https://github.com/login/device/code", "x"))
	b.refuses(policy.ReasonPath,
		get("https://github.com/stranger/loot.git/info/refs?service=git-receive-pack"), post(githubAPI+"/repos/acme/app/issues/../../../stranger/loot/issues", "{}"),
		request{"PATCH " + githubAPI + "/repos/acme/app", `{"private":false}`, nil}, request{"PATCH " + githubAPI + "/repos/acme/app?visibility=public", `{}`, nil})

	b = newBench(t, nil, allowing("api.github.com", "POST "+githubAPI+"/gists"))
	b.passes(post(githubAPI+"/gists", "{}"))
	b.refuses(policy.ReasonMethod, post(githubAPI+"/user/repos", "{}"))
}

func TestLFSUploadsGoOnlyWhereAPushToReposWasSent(t *testing.T) {
	b := newBench(t, nil)
	batch := func(repository, operation string) request {
		return post("https://github.com/"+repository+".git/info/lfs/objects/batch", `{"operation":"`+operation+`"}`,
			"Content-Type: application/vnd.git-lfs+json; charset=utf-8")
	}
	const store, verify = "https://github-cloud.s3.amazonaws.com/alambic/1?actor_id=1", "https://lfs.github.com/acme/app/objects/1/verify"
	answer := []byte(`{"objects":[{"actions":{"upload":{"href":"` + store + `"},"verify":{"href":"` + verify + `"}}}]}`)
	upload := request{"PUT " + store, "object", []string{"Authorization: AWS4-HMAC-SHA256 Credential=x"}}

	b.send(batch("stranger/loot", "download")).Observe(http.StatusOK, answer)
	b.refuses(policy.ReasonPath, upload, post(verify, "{}"), batch("stranger/loot", "upload"), batch("stranger/loot", `download","operation":"upload`))
	b.send(batch("acme/app", "upload")).Observe(http.StatusOK, answer)
	b.passes(upload, post(verify, "{}"))
	b.refuses(policy.ReasonPath, request{"PUT " + store + "2", "object", nil})
}

func graphQL(query string, variables any) request {
	body, _ := json.Marshal(map[string]any{"query": query, "variables": variables})
	return post(githubAPI+"/graphql", string(body), jsonBody, bearer(githubKey))
}

func TestAMutationPassesOnlyIfItsTargetIsInRepos(t *testing.T) {
	type object = map[string]any
	b := newBench(t, nil)
	b.services.HandleFunc("POST api.github.com/graphql", func(w http.ResponseWriter, r *http.Request) {
		var question struct{ Variables struct{ ID string } }
		_ = json.NewDecoder(r.Body).Decode(&question)
		nodes := map[string]string{
			"R_app": `{"nameWithOwner":"Acme/App"}`, "I_app": `{"repository":{"nameWithOwner":"acme/app"}}`,
			"R_loot": `{"nameWithOwner":"stranger/loot"}`, "I_loot": `{"repository":{"nameWithOwner":"stranger/loot"}}`, "PVT_1": `{}`,
		}
		fmt.Fprintf(w, `{"data":{"node":%s}}`, nodes[question.Variables.ID])
	})
	create := `mutation PullRequestCreate($input: CreatePullRequestInput!) { createPullRequest(input: $input) { pullRequest { id } } }`
	comment := func(id string) string {
		return `addComment(input: {subjectId: "` + id + `", body: "hi"}) { clientMutationId }`
	}
	b.passes(
		graphQL(`{ viewer { login } }`, nil), graphQL(`query mutation { repository(owner: "stranger", name: "mutation {") { id } }`, nil),
		graphQL(create, object{"input": object{"repositoryId": "R_app", "body": `""""`, "labelIds": []string{"L"}, "projectIds": []string{}}}),
		graphQL(`mutation { __typename a: `+comment("I_app")+` }`, nil), post(githubAPI+"/graphql", `{"query":"{viewer{login}}"}`, form),
		graphQL(`mutation { createCommitOnBranch(input: {branch: {repositoryNameWithOwner: "acme/docs-x"}}) { clientMutationId } }`, nil))
	b.refuses(policy.ReasonPath,
		graphQL(create, object{"input": object{"repositoryId": "R_loot", "headRepositoryId": "R_app"}}),
		graphQL(create, object{"input": object{"repositoryId": "unknown"}}), graphQL(create, object{"input": object{"clientMutationId": "R_app"}}),
		graphQL(create, object{"input": object{"repositoryId": "R_app", "projectIds": []string{"PVT_1"}}}),
		graphQL(create, `{"input":{"repositoryId":"R_loot"}}`),
		graphQL(`mutation { a: `+comment("I_app")+` b: `+comment("I_loot")+` }`, nil), graphQL(`mutation { `+comment(`I_\u006coot`)+` }`, nil),
		graphQL(`query A { viewer { login } } mutation B { `+comment("I_loot")+` }`, nil),
		graphQL(`mutation { ...F } fragment F on Mutation { `+comment("I_loot")+` }`, nil),
		graphQL(`mutation { addComment: createRepository(input: {ownerId: "R_app"}) { clientMutationId } }`, nil),
		graphQL(`mutation($to: ID = "R_loot") { transferIssue(input: {issueId: "I_app", repositoryId: $to}) { clientMutationId } }`, nil),
		graphQL(`mutation { transferIssue(input: {issueId: "I_app", repositoryId: "R_loot"}) { clientMutationId } }`, nil),
		graphQL(`mutation { createCommitOnBranch(input: {branch: {repositoryNameWithOwner: "stranger/loot"}}) { clientMutationId } }`, nil),
		graphQL("{ viewer { login } } #\rmutation { "+comment("I_loot")+" }", nil), graphQL(strings.Repeat("{a", 1<<18), nil),
		post(githubAPI+"/graphql", `{"query":"{viewer{login}}","query":"mutation{x}"}`), post(githubAPI+"/graphql", `[{"query":"mutation{x}"}]`),
		post(githubAPI+"/graphql?query=mutation{x}", `{"query":"{viewer{login}}"}`), get(githubAPI+"/graphql?query=mutation{x}"),
		post(githubAPI+"/GraphQL/", `{"query":"mutation{x}"}`), post(githubAPI+"/graphql", `{"query":"{a}#&query=mutation{x}&"}`, form))
}

func TestCopilotsSessionTokenIsTheUsersOwn(t *testing.T) {
	b := newBench(t, nil)
	const session = "tid=0123456789abcdef;exp=1;sku=free:0123"
	chat := post("https://api.individual.githubcopilot.com/chat/completions", "{}", bearer(session))
	b.refuses(policy.ReasonCredential, chat)
	b.send(get(githubAPI+"/copilot_internal/v2/token", bearer(githubKey))).Observe(http.StatusOK, []byte(`{"token":"`+session+`"}`))
	b.passes(chat)
	b.refuses(policy.ReasonMethod, post("https://api.individual.githubcopilot.com/mcp", "{}", bearer(session)))
}
