package tests

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// A fetcher reports whether a real client got what https://host/ serves.
type fetcher func(c *lab.Cgroup, host string) (got bool, output string)

// printing makes a fetcher of a command that prints the page at the URL after its arguments.
func printing(args ...string) fetcher {
	return func(c *lab.Cgroup, host string) (bool, string) {
		result := c.Run(append(args, "https://"+host+"/")...)
		return strings.Contains(result.Stdout, "hello from "+host), result.Stdout + result.Stderr
	}
}

var realClients = map[string]func(*testing.T, *lab.Lab) fetcher{
	"curl":              func(*testing.T, *lab.Lab) fetcher { return printing("curl", "-sS", "--noproxy", "*") },
	"curl with TLS 1.2": func(*testing.T, *lab.Lab) fetcher { return printing("curl", "-sS", "--tls-max", "1.2") },
	"go":                func(_ *testing.T, l *lab.Lab) fetcher { return printing(l.Build("tests/goclient")) },
	"python": func(*testing.T, *lab.Lab) fetcher {
		return printing("python3", "-c", "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read())")
	},
	"node": func(*testing.T, *lab.Lab) fetcher {
		return printing("node", "-e", "fetch(process.argv[1]).then(reply => reply.text()).then(console.log)")
	},
	"java":     java,
	"chromium": chromium,
	"git":      gitOverHTTPS,
}

func java(t *testing.T, l *lab.Lab) fetcher {
	const store = lab.Dir + "/trust.p12"
	l.Outside.Run("javac", "-J-XX:TieredStopAtLevel=1", "-d", lab.Dir, clientSource(t, "Fetch.java")).OK()
	l.Outside.Run("keytool", "-importcert", "-noprompt", "-file", lab.CAFile, "-keystore", store, "-storepass", "changeit").OK()
	return printing("java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", lab.Dir,
		"-Djavax.net.ssl.trustStore="+store, "-Djavax.net.ssl.trustStorePassword=changeit", "Fetch")
}

func chromium(*testing.T, *lab.Lab) fetcher {
	key := sha256.Sum256(lab.PublicKey())
	profiles := 0
	return func(c *lab.Cgroup, host string) (bool, string) {
		profiles++
		// The lab's commands run as root, and Chromium's own sandbox will not.
		return printing("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run",
			"--disable-background-networking", "--disable-component-update", "--disable-sync",
			fmt.Sprintf("--user-data-dir=%s/profile%d", lab.Home, profiles),
			"--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(key[:]), "--dump-dom")(c, host)
	}
}

// Each client must get the listed site over every kind of link, and never the other
// tenant of its address. The hosts file leads the client there without a lookup.
func TestRealClients(t *testing.T) {
	for name, prepare := range realClients {
		t.Run(name, func(t *testing.T) {
			l := lab.New(t)
			cdn := l.World.Site("www.listed.test")
			l.Write("/etc/hosts", fmt.Sprintf("127.0.0.1 localhost lab\n%v tenant.test\n", cdn.V4))
			fetch := prepare(t, l)
			guard := l.Attach(allow("*.listed.test"))
			events := guard.Tail()
			try := func(link string) {
				if got, output := fetch(guard.Cgroup, cdn.Name); !got {
					t.Fatalf("%s: the listed site failed: %s", link, output)
				}
				if got, _ := fetch(guard.Cgroup, "tenant.test"); got || l.World.Saw("tenant.test") {
					t.Fatalf("%s: the other tenant was reached", link)
				}
			}

			try("with offload")
			events.Await(lab.Event{Verdict: "deny", Reason: "name", Host: "tenant.test", Addr: cdn.V4.String(), Port: 443})
			l.DisableOffload()
			for _, mtu := range []int{1500, 1280, 576} {
				l.SetMTU(mtu)
				try(fmt.Sprint("MTU ", mtu))
			}
			lostAny := l.World.Lose(443, 4)
			try("with loss")
			if !lostAny() {
				t.Error("no packet was lost")
			}
			if got, output := fetch(l.Outside, "tenant.test"); !got {
				t.Errorf("the control failed: %s", output)
			}
		})
	}
}

func TestCurlOverBothFamilies(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	unlisted := l.World.Site("unlisted.test")
	guard := l.Attach(allow("listed.test"))
	wire := l.World.Capture()
	forbidden := []string{"unlisted.test", unlisted.V4.String(), "[" + unlisted.V6.String() + "]"}
	agent := guard.As(lab.Nobody)

	for _, scheme := range []string{"https://", "http://"} {
		for _, family := range []string{"-4", "-6"} {
			curl(agent, "--noproxy", "*", family, scheme+"listed.test").OK().Says("hello from listed.test")
		}
		for _, host := range forbidden {
			curl(agent, "--noproxy", "*", scheme+host).Fails()
		}
	}
	wantUnasked(t, l, "unlisted")
	if wire.Reached(unlisted.V4, unlisted.V6) {
		t.Fatal("a packet reached the unlisted host")
	}
	for _, host := range forbidden {
		curl(l.Outside, "https://"+host, "http://"+host).OK()
	}
}

func TestLargeTransfersOverTLSAreIntact(t *testing.T) {
	l := lab.New(t)
	l.World.Site("listed.test")
	wantIntactTransfers(t, l.Attach(allow("listed.test")), "https://listed.test")
}

func wantIntactTransfers(t *testing.T, guard *lab.Guard, site string) {
	t.Helper()
	const size = 8 << 20
	digest, err := lab.Digest(lab.Pattern(size))
	must(t, err)
	curl(guard.Cgroup, "-o", "body", fmt.Sprintf("%s/bytes/%d", site, size)).OK()
	guard.Run("sha256sum", "body").OK().Says(digest)
	curl(guard.Cgroup, "-T", "body", site+"/digest").OK().Says(digest)
	guard.Shell("curl -fsS -T - " + site + "/digest < body").OK().Says(digest) // Of unknown length.
}
