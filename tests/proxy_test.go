package tests

import (
	"net/http"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

const (
	proxyAddress = "proxy.corp.test:3128"
	proxySetting = `proxy = "` + proxyAddress + `"` + "\n"
)

// corporate is a lab whose world has a Squid on a private address. It lets anyone go anywhere.
type corporate struct {
	*lab.Lab
	guard *lab.Guard
}

func newCorporate(t *testing.T, policy string) corporate {
	t.Helper()
	l := lab.New(t)
	l.World.Site("listed.test", "tenant.test")
	l.World.DNS.Set("proxy.corp.test", lab.Private4)
	l.World.Start("squid", "-N", "-d", "1", "-f", l.Write("squid.conf", `http_port `+lab.At(lab.Private4, 3128)+`
		http_access allow all
		cache deny all
		cache_mem 0
		access_log none
		cache_log /dev/null
		pid_filename none
		pinger_enable off
		max_filedescriptors 1024
		visible_hostname proxy.corp.test
	`)).Await("Accepting HTTP Socket connections")
	l.Eventually("Squid to listen", func() bool {
		_, err := l.Outside.Dial("tcp", lab.At(lab.Private4, 3128))
		return err == nil
	})
	return corporate{Lab: l, guard: l.Attach(proxySetting + policy)}
}

func proxied(c *lab.Cgroup) *lab.Cgroup {
	return c.With("HTTPS_PROXY=http://"+proxyAddress, "http_proxy=http://"+proxyAddress)
}

func TestTheProxyIsHeldToThePolicy(t *testing.T) {
	c := newCorporate(t, allow("listed.test"))
	c.World.ServeTLS(8443)
	events := c.guard.Tail()
	wire := c.World.Capture()
	agent := proxied(c.guard.Cgroup)
	curl(agent, "https://listed.test", "http://listed.test").OK()
	agent.Run(c.Build("tests/goclient"), "https://listed.test").OK().Says("hello from listed.test")
	if !wire.Carried("CONNECT listed.test:443") {
		t.Fatal("the requests did not go through the proxy")
	}

	refused := map[string]lab.Event{
		"https://tenant.test":               {Reason: "unlisted", Host: "tenant.test", Port: 443},
		"http://tenant.test":                {Reason: "unlisted", Host: "tenant.test", Port: 80},
		"https://listed.test:8443":          {Reason: "port", Host: "listed.test", Port: 8443},
		"http://10.0.0.6":                   {Reason: "private"},
		"http://" + lab.LinkLocal4.String(): {Reason: "floor"},
	}
	for url, event := range refused {
		curl(agent, url).Fails().Says("403")
		events.Await(event)
	}
	for _, text := range []string{"tenant.test", ":8443", "10.0.0.6", lab.LinkLocal4.String()} {
		if wire.Carried(text) {
			t.Errorf("the proxy was asked for %s", text)
		}
	}
	for url := range refused {
		curl(proxied(c.Outside), url).OK()
	}
}

func TestATunnelMustOpenWithItsOwnName(t *testing.T) {
	c := newCorporate(t, allow("listed.test"))
	events := c.guard.Tail()
	attempt := func(from *lab.Cgroup, name string) error {
		talk := converse(t, from, proxyAddress)
		wantStatus(t, talk.say("CONNECT listed.test:443 HTTP/1.1\r\nHost: listed.test:443\r\n\r\n"), http.StatusOK)
		return handshake(talk, name)
	}
	must(t, attempt(c.guard.Cgroup, "listed.test"))
	wantEnded(t, attempt(c.guard.Cgroup, "tenant.test"))
	events.Await(lab.Event{Verdict: "deny", Reason: "name"})
	wantUnseen(t, c.Lab, "tenant.test")
	must(t, attempt(c.Outside, "tenant.test"))
}

func TestATunnelToPort80HasItsRequestsChecked(t *testing.T) {
	c := newCorporate(t, allow("listed.test"))
	args := []string{"--proxytunnel", "http://listed.test"}
	curl(proxied(c.guard.Cgroup), args...).OK()
	args = append(args, "-H", "Host: tenant.test")
	curl(proxied(c.guard.Cgroup), args...).Fails()
	wantUnseen(t, c.Lab, "tenant.test")
	curl(proxied(c.Outside), args...).OK().Says("hello from tenant.test")
}

func TestNamingAProxyOpensNothingElseOnItsHost(t *testing.T) {
	c := newCorporate(t, "")
	c.World.EchoTCP(echoPort)
	resolve(t, c.guard.Cgroup, "proxy.corp.test")
	wantRefused(t, c.Lab, c.guard.Cgroup, "tcp", lab.Private4, echoPort)
}

func TestAnExemptProxyIsStillChecked(t *testing.T) {
	c := newCorporate(t, allow("listed.test")+list("exempt", "10.0.0.0/8")+"strict = false")
	for _, address := range []string{proxyAddress, lab.At(lab.Private4, 3128)} {
		curl(c.guard.Cgroup, "--proxy", address, "https://listed.test").OK()
		curl(c.guard.Cgroup, "--proxy", address, "https://tenant.test").Fails()
	}
	wantUnseen(t, c.Lab, "tenant.test")
	curl(proxied(c.Outside), "https://tenant.test").OK()
}

func TestRemovingARuleEndsItsTunnel(t *testing.T) {
	c := newCorporate(t, allow("listed.test", "tenant.test"))
	kept := startStream(proxied(c.guard.Cgroup), "https://listed.test")
	removed := startStream(proxied(c.guard.Cgroup), "https://tenant.test")
	if changes := c.guard.Reload(proxySetting + allow("listed.test")).OK(); !strings.Contains(changes.Stdout, "tenant.test") {
		t.Errorf("reload printed %q", changes.Stdout)
	}
	removed.Wait().Fails()
	wantFlowing(t, c.Lab, kept)
}

func TestTheProxyIsNoWayThroughTheFloor(t *testing.T) {
	c := newCorporate(t, "")
	wire := c.World.Capture()
	for _, command := range [][]string{{"pause", "1m"}, {"resume"}, {"audit"}, {"off"}} {
		c.guard.Control(command[0], command[1:]...).OK()
		for _, host := range []string{lab.LinkLocal4.String(), "[::ffff:169.254.77.5]"} {
			curl(proxied(c.guard.Cgroup), "http://"+host).Fails().Says("403")
			curl(proxied(c.guard.Cgroup), "https://"+host).Fails().Says("403")
		}
	}
	if wire.Carried("169.254") || wire.Carried("a9fe") {
		t.Error("the proxy was asked for the floor")
	}
	curl(proxied(c.Outside), "http://"+lab.LinkLocal4.String()).OK()
}
