package tests

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// serveRegistries gives the world an npm package, a Go module and a git repository.
func serveRegistries(t *testing.T, l *lab.Lab) {
	t.Helper()
	for _, name := range []string{"npm.test", "tarballs.test", "goproxy.test", "git.test"} {
		l.World.Site(name)
	}
	gitOverHTTPS(t, l)
	l.Write("www/pad", `{"name":"pad","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":
		{"name":"pad","version":"1.0.0","dist":{"tarball":"https://tarballs.test/www/files/pad.tgz"}}}}`)
	l.Write("source/package/package.json", `{"name":"pad","version":"1.0.0"}`)
	l.Write("source/example.com/m@v1.0.0/go.mod", "module example.com/m\n")
	l.Write("www/example.com/m/@v/v1.0.0.mod", "module example.com/m\n")
	l.Write("www/example.com/m/@v/v1.0.0.info", `{"Version":"v1.0.0"}`)
	l.Outside.Shell(`cd ` + lab.Dir + `/source; mkdir ../www/files; tar czf ../www/files/pad.tgz package
		python3 -c 'import zipfile; zipfile.ZipFile("../www/example.com/m/@v/v1.0.0.zip", "w").write("example.com/m@v1.0.0/go.mod")'`).OK()
	l.World.Web.Handle("/www/", http.FileServer(http.Dir(lab.Dir)))
}

func TestWhatWasAuditedPassesUnderTheSuggestedPolicy(t *testing.T) {
	l := lab.New(t)
	serveRegistries(t, l)
	_, unlisted := echoPair(l)
	goTool, err := exec.LookPath("go")
	must(t, err)
	work := `export HOME=$(mktemp -d); cd; echo {} > package.json
		npm install --registry https://npm.test/www/ --no-audit --no-update-notifier --fetch-retries 0 pad
		GOPROXY=https://goproxy.test/www GOSUMDB=off ` + goTool + ` mod download example.com/m@v1.0.0
		git clone -q https://git.test/project
		echo ping | nc -N listed.test 7`
	guard := l.Attach(`mode = "audit"`)
	guard.Shell(work).OK()

	var suggested string
	l.Eventually("the last connection to be on record", func() bool {
		suggested = guard.Control("suggest").OK().Stdout
		return strings.Contains(suggested, "listed.test:7")
	})
	guard.Reload(suggested).OK()
	guard.Control("status").OK().Says("lock")
	guard.Shell(work).OK()
	wantRefused(t, l, guard.Cgroup, "tcp", unlisted.V4, echoPort)
}

// namelessTLS is a client that, like Node's for a Redis server, sends no name in its hello.
const namelessTLS = `node -e 'require("tls").connect({host: "db.test", port: 6380, rejectUnauthorized: false}, () => process.exit(0))'`

// uploadBySendfile opens a connection as an FTP client opens one for data.
const uploadBySendfile = `python3 -c 'import socket
s = socket.create_connection(("listed.test", 7), 5)
s.sendfile(open("/etc/passwd", "rb"))
assert s.recv(4) == b"root"'`

func TestWorkThatShowsNoNamePassesUnderTheSuggestedPolicy(t *testing.T) {
	l := lab.New(t)
	echoPair(l)
	l.World.Site("db.test")
	l.World.ServeTLS(6380)
	const comments = "# The team's list.\nmode = \"audit\"\nallow = [\n  \"gitlab.com\", # takes uploads\n]"
	guard := l.Attach(comments)
	guard.Shell(namelessTLS + " && " + uploadBySendfile).OK()

	var suggested string
	l.Eventually("the last connection to be on record", func() bool {
		suggested = guard.Control("suggest").OK().Says("# The team's list.\n", `"gitlab.com", # takes uploads`).Stdout
		return strings.Contains(suggested, "tcp://listed.test:7")
	})
	guard.Reload(suggested).OK()
	guard.Control("status").OK().Says("lock")
	guard.Shell(namelessTLS + " && " + uploadBySendfile).OK()
}

func TestTheRemedyForAConnectionWithNoNameWorks(t *testing.T) {
	l := lab.New(t)
	echoPair(l)
	l.World.Site("db.test")
	l.World.ServeTLS(6380)
	guard := l.Attach(allow("db.test:6380", "listed.test:5-9"))
	for work, remedy := range map[string]string{namelessTLS: "allow tcp://db.test:6380", uploadBySendfile: "allow tcp://listed.test:5-9"} {
		guard.Shell(work).Fails()
		guard.Daemon.Await("sudo egressd " + remedy)
		l.Egressd(strings.Fields(remedy)...).OK()
		guard.Shell(work).OK()
	}
}

func TestSuggestOverItsOwnFileLosesNoRule(t *testing.T) {
	l := lab.New(t)
	guard := l.Attach(list("deny", "bad.test"))
	curl(guard.Cgroup, "https://wanted.test").Fails()
	l.Outside.Shell("egressd suggest >"+guard.File+" && cat "+guard.File).OK().Says(`"bad.test"`, `"wanted.test"`)
}

func TestSuggestForAProject(t *testing.T) {
	l := lab.New(t)
	l.Write("/etc/egressd/policy.toml", allow("machine.test"))
	l.Write("app/egressd.toml", "# Ours.\n"+allow("project.test"))
	l.Egressd("run", "--", "curl", "https://elsewhere.test").Fails()
	text := l.Outside.Shell(`cd `+lab.Dir+`/app; egressd trust >&2; egressd run -- curl https://wanted.test || true
		egressd suggest --project >egressd.toml; cat egressd.toml`).Says("# Ours.", `"project.test"`, `"wanted.test"`).Stdout
	if strings.Contains(text, "machine.test") || strings.Contains(text, "elsewhere.test") {
		t.Errorf("more than the project's is in\n%s", text)
	}
	l.Attach("")
	l.Outside.Shell("cd " + lab.Dir + "/app; egressd explain project.test machine.test").OK()
	l.Egressd("explain", "project.test").Exits(1)
}
