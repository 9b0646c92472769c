package tests

import (
	"net/http"
	"net/http/cgi"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// trustingClients has a script for each client, which asks the site in $1 for something. Nobody has
// told any of them about the guard.
var trustingClients = map[string]string{
	"curl":                   `curl -sS "$1"`,
	"curl with no variables": `env -i curl -sS "$1"`,
	"git":                    `git ls-remote "$1"`,
	"go":                     `goclient "$1"`,
	"node":                   `node -e 'fetch(process.argv[1])' "$1"`,
	"npm":                    `npm view --registry "$1" --fetch-retries 0 --no-update-notifier @a/b`,
	"python":                 `python3 -c 'import ssl, sys, urllib.request as r; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT; r.urlopen(sys.argv[1], context=c)' "$1"`,
	"pip":                    `python3 -m pip download --retries 0 --disable-pip-version-check --index-url "$1" a`,
	"gh":                     `GH_TOKEN=none gh api "$1"`,
	"java":                   `java -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp ` + lab.Dir + ` Fetch "$1"`,
	"chromium": `chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
		--disable-component-update --disable-sync --user-data-dir="$HOME/profile" --dump-dom "$1"`,
}

func TestClientsTrustTheGuardUnderRun(t *testing.T) {
	l := lab.New(t)
	l.Build("tests/goclient")
	l.Outside.Run("javac", "-J-XX:TieredStopAtLevel=1", "-d", lab.Dir, clientSource(t, "Fetch.java")).OK()
	l.Write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::"+lab.Home+":/bin/sh\n")
	for name, script := range trustingClients {
		host := strings.ReplaceAll(name, " ", "-") + ".test"
		l.World.Site(host)
		result := l.Egressd("run", "--inspect", "--allow", host, "--", "sh", "-c",
			"PATH=$PATH:"+lab.Dir+"; "+script+`; curl -sv "$1/control" 2>&1 | grep issuer`, "sh", "https://"+host)
		if result.Says(guardIssuer); len(requestsFor(l, host)) < 2 {
			t.Errorf("%s made no request: %s%s", name, result.Stdout, result.Stderr)
		}
	}
}

func TestRunKeepsTheCallersOwnRoots(t *testing.T) {
	l := lab.New(t)
	l.World.Site("own.test")
	world, err := os.ReadFile(lab.CAFile)
	must(t, err)
	l.Write(lab.CAFile, "")
	l.Write("/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::"+lab.Home+":/bin/sh\n")
	roots := l.Write("corporate.pem", strings.ReplaceAll(string(world), "\n", "\r\n"))
	fetch := func(caller *lab.Cgroup) lab.Result {
		return caller.Run("egressd", "run", "--allow", "own.test", "--allow", readOnlyDocs, "--", "sh", "-ec",
			`curl -fsS https://own.test/; node -e 'fetch("https://own.test/")'`)
	}
	fetch(l.Outside).Fails()
	fetch(l.Outside.With("NODE_EXTRA_CA_CERTS=" + roots)).OK()
	l.Write(lab.Home+"/.npmrc", "cafile = \""+roots+"\"\r\n")
	fetch(l.Outside).OK()
}

func TestRunShowsNoRealValueAnywhere(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	serveTokenEcho(l)
	fromFile := l.Write("secret.toml", secretFor(l, "api.test"))
	must(t, os.Chmod(lab.Dir+"/"+tokenFileName, 0o644))
	const search = `curl -fsS -H "Authorization: Bearer $TOKEN" https://api.test/echo
		env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /run/egressd-trust/* "$FILE" 2>/dev/null; true`
	caller := l.Outside.With("TOKEN="+realToken, "COPY=https://x:"+realToken+"@api.test")
	for file, flags := range map[string][]string{"": {"--secret", "TOKEN=api.test"}, lab.Dir + "/" + tokenFileName: {"--policy", fromFile}} {
		args := slices.Concat([]string{"egressd", "run", "--allow", "api.test"}, flags, []string{"--", "sh", "-c", search})
		result := caller.With("FILE="+file).Run(args...).OK().Says("real=true", "COPY=https://x:tok_")
		if strings.Contains(result.Stdout+result.Stderr, realToken) {
			t.Errorf("with %v, the command saw the value", flags)
		}
	}
	caller.Run("egressd", "run", "--allow", "api.test", "--", "sh", "-c", search).OK().Says("TOKEN=" + realToken) // the control
	l.Egressd("run", "--secret", "UNSET=api.test", "--", "true").Exits(125).Says("the secret UNSET")
}

func TestRunInsideAGuardTrustsIt(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	serveTokenEcho(l)
	guard := l.Attach(allow("api.test") + secretFor(l, "api.test"))
	l.Egressd("run", "--cgroup", guard.Name, "--", "sh", "-c", `curl -fsS -u "x:$TOKEN" https://api.test/echo`).OK().Says("real=true")
}

func TestGitHubsSSHRemotesWorkOverHTTPS(t *testing.T) {
	l := lab.New(t)
	l.World.Site("github.com")
	l.Outside.Shell("git init -q --bare -b main " + gitRoot + "/acme/app.git; git -C " + gitRoot + "/acme/app.git config http.receivepack true").OK()
	backend := &cgi.Handler{
		Path: strings.TrimSpace(l.Outside.Run("git", "--exec-path").OK().Stdout) + "/git-http-backend",
		Env:  []string{"GIT_PROJECT_ROOT=" + gitRoot, "GIT_HTTP_EXPORT_ALL=1"},
	}
	l.World.Web.HandleFunc("/acme/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != realToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			http.Error(w, "sign in", http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	})
	l.Outside.With("GH_TOKEN="+realToken).Run("egressd", "run", "--inspect", "--preset", "github", "--repo", "acme/app", "--", "sh", "-ec", `
		cd `+lab.Home+`; git clone -q git@github.com:acme/app.git; cd app
		git -c user.name=Lab -c user.email=lab@example.com commit -q --allow-empty -m Pushed
		git push -q ssh://git@github.com/acme/app.git HEAD:main`).OK()
	l.Outside.Run("git", "-C", gitRoot+"/acme/app.git", "log", "main").OK().Says("Pushed")
}

func TestRunInsideAGuardBringsItsUsersLogin(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.anthropic.com")
	l.Write(lab.Home+"/.claude/.credentials.json", `{"claudeAiOauth": {"accessToken": "`+realToken+`"}}`)
	guard := l.Attach("inspect = true\n" + list("presets", "claude"))
	request := []string{"curl", "-sS", "--fail-with-body", "-H", "Authorization: Bearer " + realToken, "https://api.anthropic.com/api/oauth/profile"}
	l.Outside.With("CLAUDE_CONFIG_DIR=" + lab.Home + "/.claude").Run(append([]string{"egressd", "run", "--cgroup", guard.Name, "--"}, request...)...).OK().Says("hello from")
	trusting(guard).As(lab.Nobody - 1).Run(request...).Fails().Says("(credential: ") // another user of the slice
}
