package tests

import (
	"net/http/cgi"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const gitRoot = lab.Dir + "/git"

func makeRepository(l *lab.Lab) {
	l.Outside.Shell(`git init -q -b main ` + gitRoot + `/project; cd ` + gitRoot + `/project
		echo content > file; git add file
		git -c user.name=Lab -c user.email=lab@example.com commit -qm First`).OK()
}

func gitClone(c *lab.Cgroup, url string) lab.Result {
	return c.Shell("rm -rf clone; git clone -q " + url + " clone; cat clone/file")
}

func gitOverHTTPS(_ *testing.T, l *lab.Lab) fetcher {
	makeRepository(l)
	l.World.Web.Handle("/project/", &cgi.Handler{
		Path: strings.TrimSpace(l.Outside.Run("git", "--exec-path").OK().Stdout) + "/git-http-backend",
		Env:  []string{"GIT_PROJECT_ROOT=" + gitRoot, "GIT_HTTP_EXPORT_ALL=1"},
	})
	return func(c *lab.Cgroup, host string) (bool, string) {
		result := gitClone(c, "https://"+host+"/project")
		return result.Stdout == "content\n", result.Stderr
	}
}

// serveSSH starts OpenSSH in the world, with keys that let the host's root in.
func serveSSH(l *lab.Lab) {
	l.Outside.Shell("mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f key").OK()
	l.Write("/etc/passwd", "root:x:0:0::"+lab.Home+":/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\n")
	l.Write("/etc/shadow", "root:*:19000::::::\n")
	l.Write("/etc/ssh/ssh_config", "IdentityFile "+lab.Home+"/key\nStrictHostKeyChecking no\nBatchMode yes\nKexAlgorithms curve25519-sha256\n")
	config := "HostKey " + lab.Home + "/key\nAuthorizedKeysFile " + lab.Home + "/key.pub\nStrictModes no\nPidFile none\n"
	l.World.Start("/usr/sbin/sshd", "-D", "-e", "-f", l.Write("sshd_config", config)).Await("listening on :: port 22")
}

func TestGitOverSSH(t *testing.T) {
	l := lab.New(t)
	l.World.Site("git.test")
	webOnly := l.World.Site("web.test")
	makeRepository(l)
	serveSSH(l)
	guard := l.Attach(allow("git.test:22", "web.test"))
	wire := l.World.Capture()

	gitClone(guard.Cgroup, "git.test:"+gitRoot+"/project").OK().Says("content")
	gitClone(guard.Cgroup, "web.test:"+gitRoot+"/project").Fails()
	if wire.Reached(webOnly.V4, webOnly.V6) {
		t.Fatal("a name with no port opened port 22")
	}
	gitClone(l.Outside, "web.test:"+gitRoot+"/project").OK()
}
