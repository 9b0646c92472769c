package tests

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const (
	realToken     = "tok_MadeUp0123456789abcdefghijKLMNOPQRS"
	readOnlyDocs  = "GET https://api.test/docs/"
	labIssuer     = "CN=egressd lab"
	guardIssuer   = "CN=egressd guard"
	tokenFileName = "token"
)

// secretFor binds the token to hosts. It is a table, so it ends a policy.
func secretFor(l *lab.Lab, hosts ...any) string {
	file := l.Write(tokenFileName, realToken+"\r\n")
	_ = os.Chmod(file, 0o600)
	return fmt.Sprintf("[secrets.TOKEN]\nfile = %q\n%s", file, list("hosts", hosts...))
}

// trusting is the guard's cgroup with the variables that `egressd env` prints.
func trusting(guard *lab.Guard) *lab.Cgroup {
	return guard.With(strings.Split(strings.TrimSpace(guard.Control("env").OK().Stdout), "\n")...)
}

// requestsFor returns the targets of the requests for a host that reached the world.
func requestsFor(l *lab.Lab, host string) (targets []string) {
	for _, hit := range l.World.Hits() {
		if hit.Kind == "http" && hit.Name == host {
			targets = append(targets, hit.Data)
		}
	}
	return targets
}

func wantRequests(t *testing.T, l *lab.Lab, host string, want ...string) {
	t.Helper()
	if got := requestsFor(l, host); !slices.Equal(got, want) {
		t.Fatalf("%s got requests for %q, want %q", host, got, want)
	}
}

// try is curl that prints the body of a refusal.
func try(c *lab.Cgroup, args ...string) lab.Result {
	return c.Run(append([]string{"curl", "-sS", "--fail-with-body", "--path-as-is"}, args...)...)
}

func TestRequestRulesHoldInEveryProtocol(t *testing.T) {
	c := newCorporate(t, allow(readOnlyDocs, "GET http://api.test/docs/"))
	c.World.Site("api.test", "other.test")
	events, agent := c.guard.Tail(), trusting(c.guard)
	var want []string
	for _, client := range []*lab.Cgroup{agent, proxied(agent)} {
		for _, way := range [][2]string{{"--http1.1", "https://api.test"}, {"--http2", "https://api.test"}, {"--http1.1", "http://api.test"}} {
			version, site := way[0], way[1]
			try(client, version, site+"/docs/@a%2fb?q=1").OK().Says("hello from api.test")
			want = append(want, "/docs/@a%2fb?q=1")
			try(client, version, "-d", "data", site+"/docs/a?private").Fails().Says("egressd refused api.test", "(method: ")
			try(client, version, site+"/docs-private").Fails().Says("(path: ")
			try(client, version, site+"/docs/%2e%2e%2fadmin").Fails().Says("(path: ")
		}
		for _, version := range []string{"--http1.1", "--http2"} {
			try(client, version, "-H", "Host: other.test", "https://api.test/docs/").Fails().Says("(name: ")
		}
	}
	wantRequests(t, c.Lab, "api.test", want...)
	wantRequests(t, c.Lab, "other.test")
	events.Await(lab.Event{Verdict: "deny", Reason: "method", Host: "api.test", Method: "POST", Path: "/docs/a", Comm: "curl"})
	events.Await(lab.Event{Verdict: "deny", Reason: "path", Method: "GET", Path: "/docs-private"})
	try(agent, "-w", "HTTP/%{http_version}", "https://api.test/docs/").OK().Says("HTTP/2")
	try(c.Outside, "--http1.1", "-d", "data", "-H", "Host: other.test", "https://api.test/admin").OK().Says("hello from other.test")
}

func TestOnlyInspectedAddressesAreTerminated(t *testing.T) {
	l := lab.New(t)
	api := l.World.Site("api.test", "neighbour.test", "pinned.test", "stranger.test")
	l.World.Site("elsewhere.test")
	guard := l.Attach(allow(readOnlyDocs, "neighbour.test", "pinned.test", "elsewhere.test") + list("opaque", "pinned.test", "elsewhere.test"))
	agent := trusting(guard)
	for url, issuer := range map[string]string{
		"api.test/docs/": guardIssuer, "neighbour.test": guardIssuer, "pinned.test": labIssuer, "elsewhere.test": labIssuer,
	} {
		try(agent, "-v", "https://"+url).OK().Says(issuer)
	}

	// No other hello at that address carries a request for the inspected host.
	try(agent, "-H", "Host: api.test", "https://neighbour.test/admin").Fails().Says("(name: ")
	for _, name := range []string{"elsewhere.test", "stranger.test"} {
		try(agent, "-H", "Host: api.test", "--resolve", fmt.Sprintf("%s:443:%v", name, api.V4), "https://"+name+"/admin").Fails()
	}
	try(agent, "-k", "-H", "Host: api.test", fmt.Sprintf("https://%v/admin", api.V4)).Fails()

	guard.Daemon.Stop(syscall.SIGKILL)
	try(agent, "--resolve", fmt.Sprintf("api.test:443:%v", api.V4), "https://api.test/admin").Fails()
	wantRequests(t, l, "api.test", "/docs/")
	try(l.Outside, "-H", "Host: api.test", "https://neighbour.test/admin").OK().Says("hello from api.test")
}

// serveTokenEcho has /echo answer with the credential that it got, and say whether that was real.
func serveTokenEcho(l *lab.Lab) {
	l.World.Web.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		credential := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if _, password, isBasic := r.BasicAuth(); isBasic {
			credential = password
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Echo", r.Header.Get("Authorization"))
		out := io.Writer(w)
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			defer packer.Close()
			out = packer
		}
		fmt.Fprintf(out, "real=%t in-body=%t echo=%s\n", credential == realToken, strings.Contains(string(body), realToken), credential)
	})
}

func TestSecretGoesOnlyToItsHostAndNeverComesBack(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	l.World.Site("other.test")
	serveTokenEcho(l)
	guard := l.Attach("inspect = true\n" + allow("api.test", "other.test") + secretFor(l, "api.test"))
	events, agent := guard.Tail("--all"), trusting(guard)
	placeholder := strings.TrimSpace(agent.Shell(`echo "$TOKEN"`).Stdout)
	if len(placeholder) != len(realToken) || placeholder == realToken || !strings.HasPrefix(placeholder, "tok_") {
		t.Fatalf("the placeholder is %q", placeholder)
	}
	bearer := "Authorization: Bearer " + placeholder
	for _, version := range []string{"--http1.1", "--http2"} {
		for _, login := range [][]string{{"-H", bearer}, {"-u", "x:" + placeholder}, {"-H", bearer, "--compressed"}} {
			direct := try(l.Outside, "-v", "-u", "x:"+realToken, "https://api.test/echo").OK().Says("echo=" + realToken) // the control
			_, basic, _ := strings.Cut(direct.Stderr, "echo: Basic ")
			got := try(agent, append(login, version, "-i", "-d", placeholder, "https://api.test/echo")...).OK()
			if got.Says("real=true in-body=false echo=" + placeholder); strings.Contains(got.Stdout, realToken) || strings.Contains(got.Stdout, basic[:40]) {
				t.Errorf("the value came back: %s", got.Stdout)
			}
		}
	}
	try(agent, "-H", bearer, "https://other.test/echo").OK().Says("real=false")
	l.World.Web.Handle("/signed", http.RedirectHandler("https://other.test/echo", http.StatusFound))
	try(agent, "-H", bearer, "--location-trusted", "https://api.test/signed").OK().Says("real=false")
	packed := agent.Shell(`echo "$TOKEN" | gzip >body.gz; sha256sum body.gz`).OK().Stdout
	try(agent, "-H", bearer, "-H", "Content-Encoding: gzip", "--data-binary", "@body.gz", "https://api.test/digest").OK().Says(packed[:64])
	if got := try(agent, "-H", bearer, "http://api.test/echo"); strings.Contains(got.Stdout, "real=true") {
		t.Error("the value was sent with no TLS")
	}
	try(agent, "https://api.test/echo").OK().Says("real=false in-body=false echo=\n")
	try(agent, "-H", "Authorization: Bearer tok_somebodyelses", "https://api.test/echo?foreign").Fails().Says("(credential: ")
	events.Await(lab.Event{Verdict: "deny", Reason: "credential", Host: "api.test", Path: "/echo"})
	if slices.Contains(requestsFor(l, "api.test"), "/echo?foreign") {
		t.Error("another's credential reached the server")
	}
	if found := l.Outside.Run("grep", "-rlsF", "--devices=skip", realToken, "/run/egressd", "/var/log").Stdout; found != "" ||
		strings.Contains(fmt.Sprint(events.All(), guard.Daemon, guard.Control("status", "--json").Stdout), realToken) {
		t.Errorf("the value is on record: %s", found)
	}
}

func TestSecretCanBeRotatedAndShutsItsHostWhileMissing(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	serveTokenEcho(l)
	guard := l.Attach(allow("api.test") + secretFor(l, "api.test"))
	agent, file := trusting(guard), filepath.Join(lab.Dir, tokenFileName)
	l.Write(file, "an-earlier-value-of-another-shape")
	guard.Control("reload").OK()
	must(t, os.Remove(file))
	guard.Control("reload").OK()
	try(agent, "https://api.test/echo").Fails().Says("the secret TOKEN cannot be used")
	guard.Control("status").Says("the secret TOKEN cannot be used")
	wantRequests(t, l, "api.test")

	l.Write(file, realToken)
	guard.Control("reload").OK()
	agent.Shell(`curl -fsS -H "Authorization: Bearer $TOKEN" https://api.test/echo`).OK().Says("real=true")
}

func TestAuthorityOutlivesTheDaemon(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	serveTokenEcho(l)
	policy := allow("api.test") + secretFor(l, "api.test")
	guard := l.Attach(policy)
	// This client keeps the roots and the placeholder that it started with.
	agent := trusting(guard)
	agent.Shell(`cp "$CURL_CA_BUNDLE" first.pem`).OK()
	stream := agent.Start("curl", "-sSN", "https://api.test/stream")
	stream.Await("line 1")
	l.Egressd("upgrade").OK()
	wantFlowing(t, l, stream)
	guard.Control("deny", "GET https://api.test/stream").OK()
	stream.Wait().Fails()
	agent.Shell(`curl -fsS --cacert first.pem -H "Authorization: Bearer $TOKEN" https://api.test/echo`).OK().Says("real=true")

	if keys := agent.As(lab.Nobody).Run("grep", "-rls", "--devices=skip", "PRIVATE KEY", "/run/egressd").Stdout; keys != "" {
		t.Errorf("anyone can read %s", keys)
	}
	l.Outside.Run("grep", "-rls", "--devices=skip", "PRIVATE KEY", "/run/egressd").Says("authority.pem")
}

func TestInspectedStreamEndsWhenItsRuleLapses(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	guard := l.Attach(allow(readOnlyDocs))
	agent := trusting(guard)
	guard.Control("allow", "--for", "1h", "GET https://api.test/stream").OK()
	stream := agent.Start("curl", "-sSN", "https://api.test/stream")
	stream.Await("line 1")
	guard.Control("allow", "--for", "1s", "GET https://api.test/stream").OK()
	stream.Wait().Fails()
	try(agent, "https://api.test/docs/").OK()
}

func TestCertificateFaultsAreNamed(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	world, err := os.ReadFile(lab.CAFile)
	must(t, err)
	roots := l.Write("world.pem", string(world))
	l.Write(lab.CAFile, "") // the machine no longer trusts the server
	guard := l.Attach(allow("api.test") + secretFor(l, "api.test"))
	events := guard.Tail()

	try(trusting(guard), "https://api.test/").Fails().Says("(certificate: ")
	events.Await(lab.Event{Verdict: "deny", Reason: "certificate", Host: "api.test", Source: "server"})
	wantRequests(t, l, "api.test")

	untold := guard.With("SSL_CERT_FILE="+roots, "NODE_EXTRA_CA_CERTS="+roots)
	for comm, command := range map[string][]string{
		"curl":            {"curl", "-sS", "https://api.test/"},
		"git-remote-http": {"git", "-c", "http.sslCAInfo=" + roots, "ls-remote", "https://api.test/"},
		"node":            {"node", "-e", "fetch('https://api.test/')"},
	} {
		untold.Run(command...).Fails()
		events.Await(lab.Event{Verdict: "deny", Reason: "certificate", Host: "api.test", Source: "client", Comm: comm})
	}
	curl(l.Outside, "--cacert", roots, "https://api.test/").OK()
}

func TestSpareConnectionsAreNoDenials(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	guard := l.Attach(allow(readOnlyDocs))
	events := guard.Tail()
	trusting(guard).Run("python3", "-c", `
import socket, ssl, urllib.request
spare = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", 443)), server_hostname="api.test")
urllib.request.urlopen("https://api.test/docs/")
spare.close()`).OK()
	// The report of a later client that does distrust the guard shows that the first has been dealt with.
	guard.Run("git", "ls-remote", "https://api.test/").Fails()
	events.Await(lab.Event{Reason: "certificate", Comm: "git-remote-http"})
	events.None(lab.Event{Comm: "python3"})
}

func TestEachRequestIsAQuestionOfItsOwn(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	guard := l.Attach("mode = \"watch\"\n" + allow(readOnlyDocs))
	agent := trusting(guard)
	wanted, unwanted := agent.Start("curl", "-fsS", "-d", "data", "https://api.test/wanted"), agent.Start("curl", "-fsS", "https://api.test/unwanted")
	l.Eventually("both questions", func() bool { return strings.Count(guard.Control("ask", "--json").Stdout, "\n") == 2 })
	guard.Control("ask", "--approve", "POST https://api.test/wanted").OK()
	wanted.Wait().OK().Says("hello from api.test")
	guard.Control("ask", "--refuse", "GET https://api.test/unwanted").OK()
	unwanted.Wait().Fails().Says("403")
	wantRequests(t, l, "api.test", "/wanted")
}

func TestAuditRecordsAndPassesARequest(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	guard := l.Attach("mode = \"audit\"\n" + allow(readOnlyDocs) + list("deny", "DELETE https://api.test/"))
	events, agent := guard.Tail(), trusting(guard)
	try(agent, "-d", "data", "https://api.test/upload").OK()
	events.Await(lab.Event{Verdict: "audit", Method: "POST", Path: "/upload"})
	try(agent, "-X", "DELETE", "https://api.test/all").Fails().Says("(deny: ")
	wantRequests(t, l, "api.test", "/upload")
}

func TestLargeTransfersAreIntactUnderInspection(t *testing.T) {
	l := lab.New(t)
	l.World.Site("api.test")
	guard := l.Attach(allow("api.test") + secretFor(l, "api.test"))
	guard.Cgroup = trusting(guard)
	wantIntactTransfers(t, guard, "https://api.test")
	l.Eventually("the report to count them", func() bool {
		var sent, received int
		line := guard.Control("report", "--by", "host", "--json").OK().Stdout
		_, counts, _ := strings.Cut(line, `"sent":`)
		_, _ = fmt.Sscanf(counts, `%d,"received":%d`, &sent, &received)
		return sent >= 16<<20 && sent < 17<<20 && received >= 8<<20 && received < 9<<20
	})
}

func TestRelayFallsBackLikeTheClientWould(t *testing.T) {
	l := lab.New(t)
	site, refusing := l.World.Site("plain.test", "api.test"), l.World.Site("down.test")
	for _, name := range []string{"plain.test", "api.test"} {
		l.World.DNS.Set(name, refusing.V4, site.V4, site.V6)
	}
	l.World.Run("nft", "-f", l.Write("dead.nft", fmt.Sprintf(`table inet dead { chain input { type filter hook input priority 0;
		meta nfproto ipv6 tcp dport { 80, 443 } drop
		ip daddr %v tcp dport { 80, 443 } reject with tcp reset
	}; }`, refusing.V4))).OK()
	l.World.DNS.Set("down.test", refusing.V4)
	guard := l.Attach(allow("plain.test", "down.test", readOnlyDocs))
	for _, c := range []*lab.Cgroup{l.Outside, trusting(guard), trusting(guard).As(lab.Nobody)} {
		for _, url := range []string{"http://plain.test/", "https://api.test/docs/"} {
			curl(c, url).OK().Says("hello from")
			for _, bound := range []string{"eth0", lab.Host4.String()} {
				curl(c, "--interface", bound, url).OK().Says("hello from")
			}
		}
		// With no -f, curl fails only on a network error, not on an error page.
		c.Run("curl", "-sS", "http://down.test/").Fails()
	}
}
