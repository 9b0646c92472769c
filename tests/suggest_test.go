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
