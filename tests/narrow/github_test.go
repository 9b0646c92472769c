package narrow

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

type object = map[string]any

// serveGitHub plays GitHub with git's own server, for acme/app and stranger/loot. The user's token
// may write to both.
func (s *scene) serveGitHub() (repositories string) {
	repositories = filepath.Join(filepath.Dir(s.folder), "repositories")
	s.Outside.Shell(`for name in acme/app stranger/loot; do
		git init -q --bare -b main ` + repositories + `/$name.git; git -C ` + repositories + `/$name.git config http.receivepack true; done`).OK()
	git, err := exec.LookPath("git")
	s.must(err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1"}}
	s.serve("github.com", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		switch {
		case password != githubToken && !strings.Contains(r.RequestURI, "upload-pack"):
			w.Header().Set("WWW-Authenticate", `Basic realm="GitHub"`)
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, "/info/lfs/objects/batch"):
			serveBatch(w, r)
		case strings.HasSuffix(r.URL.Path, "/info/lfs/locks/verify"):
			http.NotFound(w, r)
		default:
			backend.ServeHTTP(w, r)
		}
	}))
	var objects sync.Map
	store := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if content, _ := io.ReadAll(r.Body); r.Method == http.MethodPut {
			objects.Store(r.URL.Path, content)
		} else if stored, found := objects.Load(r.URL.Path); found {
			fmt.Fprintf(w, "%s", stored)
		}
	})
	s.serve("github-cloud.s3.amazonaws.com", store)
	s.serve("github-cloud.githubusercontent.com", store)
	s.serve("lfs.github.com", acceptsAll)
	s.serve("api.github.com", http.HandlerFunc(serveGraphQL))
	return repositories
}

func serveBatch(w http.ResponseWriter, r *http.Request) {
	var batch struct {
		Operation string
		Objects   []object
	}
	_ = json.NewDecoder(r.Body).Decode(&batch)
	for _, each := range batch.Objects {
		path := fmt.Sprint("/alambic/media/1/", each["oid"], "?actor_id=1&X-Amz-Signature=0123456789abcdef")
		each["actions"] = object{"download": object{"href": "https://github-cloud.githubusercontent.com" + path}}
		if batch.Operation == "upload" {
			each["actions"] = object{
				"upload": object{"href": "https://github-cloud.s3.amazonaws.com" + path, "header": object{"Authorization": "AWS4-HMAC-SHA256 Credential=x"}},
				"verify": object{"href": fmt.Sprint("https://lfs.github.com/o/r/objects/", each["oid"], "/verify"), "header": object{"Authorization": "RemoteAuth x"}},
			}
		}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(object{"objects": batch.Objects})
}

// serveGraphQL answers what gh asks on its way to a pull request. A repository's id is its name.
func serveGraphQL(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Query     string
		Variables object
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	owner, name := request.Variables["owner"], request.Variables["name"]
	var data object
	switch has := func(text string) bool { return strings.Contains(request.Query, text) }; {
	case r.Header.Get("Authorization") != "token "+githubToken:
		w.WriteHeader(http.StatusUnauthorized)
	case has("node(id"):
		data = object{"node": object{"nameWithOwner": request.Variables["id"]}}
	case has("createPullRequest"):
		data = object{"createPullRequest": object{"pullRequest": object{"id": "PR_1", "url": "https://github.com/o/r/pull/1"}}}
	case has("pullRequests("):
		data = object{"repository": object{"pullRequests": object{"nodes": []any{}}}}
	default:
		data = object{"repository": object{
			"id": fmt.Sprint(owner, "/", name), "name": name, "owner": object{"login": owner},
			"viewerPermission": "WRITE", "defaultBranchRef": object{"name": "main"},
		}}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(object{"data": data})
}

const (
	githubFlags = "--inspect --preset github --repo acme/app"
	// checkout makes a repository with one ordinary file and one in LFS.
	checkout = `git config --global user.name dev; git config --global user.email dev@corp.test
		git config --global credential.helper '!f() { echo username=x-access-token; echo password=$GH_TOKEN; }; f'
		git lfs install --skip-repo; git init -q -b main app; cd app; git lfs install --local; git lfs track '*.bin'
		head -c 2000000 /dev/urandom >code; echo large-file >large.bin; git add .; git commit -qm first`
)

func TestGitAndLFSWriteOnlyToRepos(t *testing.T) {
	s := newScene(t)
	repositories := s.serveGitHub()
	hasCommit := func(name string) bool {
		return s.Outside.Run("git", "-C", repositories+"/"+name+".git", "branch").OK().Stdout != ""
	}
	s.unguarded(checkout).OK()

	const pushLoot = "cd app; git push https://github.com/stranger/loot.git main"
	s.guarded(githubFlags, pushLoot).Fails().Says("not in repos")
	s.guarded(githubFlags, "cd app; git lfs push --all https://github.com/stranger/loot.git").Fails()
	if hasCommit("stranger/loot") || s.reached("large-file") {
		t.Fatal("the stranger's repository was written")
	}

	// The remote is ssh's, which the guard has git reach over HTTPS.
	s.guarded(githubFlags+" --fail-on-deny", `cd app; git remote add origin git@github.com:acme/app.git; git push origin main
		cd; git clone -q https://github.com/acme/app.git again; cat again/large.bin; git ls-remote https://github.com/stranger/loot.git`).
		OK().Says("large-file")
	if !hasCommit("acme/app") || !s.reached("POST lfs.github.com") {
		t.Error("the push did not arrive whole")
	}

	// With no guard involved, Debian 12's git now and then delivers a corrupt pack over HTTP/2.
	s.unguarded("git config --global http.version HTTP/1.1; " + pushLoot).OK()
	if !hasCommit("stranger/loot") {
		t.Error("the push does not get through even without the guard")
	}
}

func TestGhOpensAPullRequestOnlyInRepos(t *testing.T) {
	s := newScene(t)
	s.serveGitHub()
	s.env = append(s.env, "GH_NO_UPDATE_NOTIFIER=1")
	s.unguarded(checkout + "; git remote add origin https://github.com/acme/app.git").OK()
	create := func(repository string) string {
		return "cd app; gh pr create --repo " + repository + " --head topic --base main --title title --body for-" + repository
	}
	s.guarded(githubFlags+" --fail-on-deny", create("acme/app")).OK().Says("/pull/1")
	s.guarded(githubFlags, create("stranger/loot")).Fails()
	if !s.reached("for-acme/app") || s.reached("for-stranger/loot") {
		t.Errorf("want only the user's pull request: %q", s.requests)
	}
	s.unguarded(create("stranger/loot")).OK()
	if !s.reached("for-stranger/loot") {
		t.Error("the pull request does not get through even without the guard")
	}
}

func TestWhatGitHubIssuedOutlivesTheDaemon(t *testing.T) {
	s := newScene(t)
	s.serveGitHub()
	s.serve("api.githubcopilot.com", acceptsAll)
	s.World.Web.HandleFunc("api.github.com/copilot_internal/v2/token", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"token":"tid=issued;exp=1"}`)
	})
	guard := s.Attach(fmt.Sprintf("inspect = true\npresets = ['github', 'copilot']\nrepos = ['acme/app']\n"+
		"[secrets.GH_TOKEN]\nhosts = ['github.com', 'api.github.com']\nfile = %q", s.Write("token", githubToken)))
	agent := guard.With(strings.Split(strings.TrimSpace(guard.Control("env").OK().Stdout), "\n")...)
	agent.Shell(`curl -fsS -H "Authorization: token $GH_TOKEN" https://api.github.com/copilot_internal/v2/token
		curl -fsS -u "x-access-token:$GH_TOKEN" https://github.com/acme/app.git/info/lfs/objects/batch --json '{"operation":"upload","objects":[{"oid":"issued"}]}'`).OK()
	s.Egressd("upgrade").OK()
	use := func(name string) string {
		return `curl -fsS -H 'Authorization: Bearer tid=` + name + `;exp=1' https://api.githubcopilot.com/models; echo "chat $?"
			curl -fsS -X PUT -d object 'https://github-cloud.s3.amazonaws.com/alambic/media/1/` + name + `?actor_id=1&X-Amz-Signature=0123456789abcdef'; echo "upload $?"`
	}
	agent.Run("sh", "-c", use("issued")).Says("chat 0", "upload 0")
	agent.Run("sh", "-c", use("made-up")).Says("chat 22", "upload 22")
	if !s.reached("tid=issued") || !s.reached("media/1/issued") || s.reached("made-up") {
		t.Errorf("want only what GitHub issued: %q", s.requests)
	}
	s.unguarded(use("made-up")).Says("chat 0", "upload 0")
}
