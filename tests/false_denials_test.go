package tests

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// wantNoDenials ends the daemon, which reports whatever it was still holding back.
func wantNoDenials(t *testing.T, guard *lab.Guard) {
	t.Helper()
	guard.Daemon.Stop(syscall.SIGTERM).OK()
	if denials := guard.Daemon.Stdout(); denials != "" {
		t.Errorf("allowed work was reported:\n%s", denials)
	}
}

func TestServiceRecordsOfAListedNameResolve(t *testing.T) {
	l := lab.New(t)
	l.World.Site("db.test", "node1.db.test", "other.test")
	l.World.DNS.Add("_mongodb._tcp.db.test. 60 SRV 0 0 27017 node1.db.test.", "_mongodb._tcp.other.test. 60 SRV 0 0 27017 other.test.",
		"_secret._tcp.db.test. 60 SRV 0 0 1 db.test.")
	guard := l.Attach(allow("db.test", "node1.db.test:27017"))
	events := guard.Tail()
	guard.Run("dig", "+short", "SRV", "_mongodb._tcp.db.test").OK().Says("27017 node1.db.test.")

	for _, name := range []string{"_secret._tcp.db.test", "_http._tcp._http._tcp.db.test", "secret._http._tcp.db.test", "_mongodb._tcp.other.test"} {
		guard.Run("dig", "SRV", name).OK().Says("NXDOMAIN")
		if l.World.DNS.Asked(name) {
			t.Errorf("%s left the machine", name)
		}
		l.Outside.Run("dig", "SRV", name).OK()
		if !l.World.DNS.Asked(name) {
			t.Errorf("%s does not leave the machine even with no guard", name)
		}
	}
	events.Await(lab.Event{Verdict: "deny", Host: "_secret._tcp.db.test"})
	events.Await(lab.Event{Verdict: "deny", Host: "other.test"})
	events.None(lab.Event{Host: "_mongodb._tcp.db.test"})
}

// foreignSearchList is what a pod's resolv.conf has, and the machine's does not.
var foreignSearchList = []string{"LOCALDOMAIN=default.svc.cluster.local svc.cluster.local cluster.local", "RES_OPTIONS=ndots:5"}

func TestAForeignSearchListMakesNoFalseDenials(t *testing.T) {
	for _, mode := range []string{"lock", "watch", "audit"} {
		t.Run(mode, func(t *testing.T) {
			l := lab.New(t)
			site := l.World.Site("listed.test", "www.wild.test")
			l.World.DNS.Set("v4only.test", site.V4)
			guard := l.Attach(allow("listed.test", "*.wild.test", "v4only.test"), "--mode", mode)
			for range 2 { // the second time, the cache has the answers
				curl(guard.With(foreignSearchList...), "https://listed.test", "http://www.wild.test").OK()
				guard.With(foreignSearchList[0]).Run("getent", "hosts", "v4only.test").OK() // IPv6 first, and the list after
			}
			wantNoDenials(t, guard)
		})
	}
}

func TestANameThatOnlyStartsWithAListedOneIsReported(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test", "listed.test.evil.test")
	guard := l.Attach(allow("listed.test"))
	events := guard.Tail()
	curl(guard.Cgroup, "https://listed.test").OK()
	curl(guard.Cgroup, "https://listed.test.evil.test").Fails()
	curl(guard.Cgroup, "https://listed.test").OK()
	events.Await(lab.Event{Verdict: "deny", Host: "listed.test.evil.test"})
	if l.World.DNS.Asked("evil.test") {
		t.Error("the name left the machine")
	}
	curl(l.Outside, "https://listed.test.evil.test").OK()
}

func TestPackageManagersLeaveNoDenials(t *testing.T) {
	l := lab.New(t)
	l.World.Site("mirror.test")
	l.World.Web.HandleFunc("/apt/", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/apt/./Packages" && r.URL.Path != "/apt/Packages" {
			http.NotFound(w, r)
			return
		}
		fmt.Fprint(w, "Package: made-up\nVersion: 1\nArchitecture: all\nFilename: made-up.deb\nSize: 1\n")
	})
	l.World.Web.HandleFunc("/npm/made-up", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"name":"made-up","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"made-up","version":"1.0.0"}}}`)
	})
	l.World.Web.HandleFunc("/pip/made-up/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `<!DOCTYPE html><html><body><a href="made_up-1.0-py3-none-any.whl">made_up-1.0-py3-none-any.whl</a></body></html>`)
	})
	l.World.Web.HandleFunc("/repo.git/info/refs", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, strings.Repeat("1", 40)+"\trefs/heads/main\n")
	})
	home := t.TempDir()
	must(t, os.MkdirAll(home+"/lists/partial", 0o755))
	must(t, os.WriteFile(home+"/sources.list", []byte("deb [trusted=yes] http://mirror.test/apt ./\n"), 0o644))
	aptConfig := l.Write("apt.conf", fmt.Sprintf(`Dir::Etc "%s"; Dir::State "%[1]s"; Dir::Cache "%[1]s"; APT::Sandbox::User "root";`, home))
	guard := l.Attach(allow("mirror.test"))
	for _, search := range [][]string{nil, foreignSearchList} {
		agent := guard.With(append(search, "HOME="+home, "APT_CONFIG="+aptConfig, "PIP_CONFIG_FILE=/dev/null")...)
		agent.Run("apt-get", "update", "--error-on=any").OK()
		agent.Run("npm", "view", "--registry", "http://mirror.test/npm/", "--no-update-notifier", "--prefer-online", "made-up", "version").OK().Says("1.0.0")
		agent.Run("/usr/bin/python3", "-m", "pip", "index", "versions", "--disable-pip-version-check", "--no-cache-dir",
			"--trusted-host", "mirror.test", "--index-url", "http://mirror.test/pip/", "made-up").OK().Says("1.0")
		agent.Run("git", "ls-remote", "http://mirror.test/repo.git").OK().Says("refs/heads/main")
		agent.Run("java", clientSource(t, "Fetch.java"), "http://mirror.test/").OK()
	}
	wantNoDenials(t, guard)
}

func TestAnExemptLocalNameResolvesThroughAvahi(t *testing.T) {
	l := lab.New(t)
	must(t, os.MkdirAll("/run/avahi-daemon", 0o755))
	t.Cleanup(func() { os.RemoveAll("/run/avahi-daemon") })
	// This stands in for Avahi's socket. The client side is the real nss-mdns.
	avahi, asked := l.Outside.Listen("unix", "/run/avahi-daemon/socket"), make(chan string, 64)
	go func() {
		for conn, err := avahi.Accept(); err == nil; conn, err = avahi.Accept() {
			line, _ := bufio.NewReader(conn).ReadString('\n')
			if asked <- line; strings.HasPrefix(line, "RESOLVE-HOSTNAME-IPV4 ") {
				fmt.Fprintf(conn, "+ 2 0 %s %s\n", strings.Fields(line)[1], lab.Private4)
			} else {
				fmt.Fprint(conn, "-15 Timeout reached\n")
			}
			conn.Close()
		}
	}()
	l.Write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files mdns4_minimal [NOTFOUND=return] dns\n")
	l.World.EchoTCP(echoPort)
	guard := l.Attach(list("exempt", "board.local:7"))
	events := guard.Tail()
	guard.Run("nc", "-z", "board.local", "7").OK()
	guard.Run("nc", "-z", "secret.local", "7").Fails()
	events.Await(lab.Event{Verdict: "deny", Host: "secret.local"})
	events.None(lab.Event{Host: "local"})
	for len(asked) > 0 {
		if line := <-asked; strings.Contains(line, "secret") {
			t.Errorf("Avahi was asked %q", line)
		}
	}
	l.Outside.Run("nc", "-z", "secret.local", "7").OK()
}

func TestARefusedNameIsNotReportedAgainWithASearchSuffix(t *testing.T) {
	l := lab.New(t)
	l.Write("/etc/resolv.conf", "nameserver "+lab.Resolver.String()+"\nsearch home.test\n")
	wantSilentOn(t, l.Egressd("run", "--", "curl", "https://a.example.com").Exits(6).Says("refused 1 attempt"), "home.test")
	for _, name := range []string{"a.example.com", "db.staging"} {
		wantSilentOn(t, l.Egressd("run", "--deny", name, "--", "curl", "https://"+name).Exits(6).Says("refused 1 attempt"), "home.test")
	}
	l.Egressd("run", "--", "curl", "https://db.staging").Exits(6).Says("allow db.staging.home.test") // it may be short for that
}
