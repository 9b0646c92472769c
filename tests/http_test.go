package tests

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// conversation is an HTTP connection on which a test writes its own bytes.
type conversation struct {
	net.Conn
	replies *bufio.Reader
}

func converse(t *testing.T, c *lab.Cgroup, address string) conversation {
	t.Helper()
	conn := connect(t, c, "tcp", address)
	return conversation{conn, bufio.NewReader(conn)}
}

func getRequest(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

// say sends text and returns the status of the next reply, or 0 if the connection ends first.
func (c conversation) say(text string) int {
	_, _ = io.WriteString(c, text) // A failure shows as no reply.
	method, _, _ := strings.Cut(text, " ")
	reply, err := http.ReadResponse(c.replies, &http.Request{Method: method})
	if err != nil {
		return 0
	}
	if method != http.MethodConnect {
		_, _ = io.Copy(io.Discard, reply.Body)
		reply.Body.Close()
	}
	return reply.StatusCode
}

func wantStatus(t *testing.T, got, want int) {
	t.Helper()
	if got != want {
		t.Fatalf("got HTTP status %d, want %d", got, want)
	}
}

func TestEveryRequestOnAConnectionIsChecked(t *testing.T) {
	c := newCDN(t)
	for _, addr := range []netip.Addr{c.V4, c.V6} {
		talk := converse(t, c.guard.Cgroup, lab.At(addr, 80))
		if got := talk.RemoteAddr().String(); got != lab.At(addr, 80) {
			t.Errorf("the client's peer is %s", got)
		}
		wantStatus(t, talk.say(getRequest("listed.test")), http.StatusOK)
		wantStatus(t, talk.say(getRequest("LISTED.test:80")), http.StatusOK)
		wantStatus(t, talk.say(getRequest("tenant.test")), http.StatusForbidden)
		c.events.Await(lab.Event{Verdict: "deny", Proto: "http", Host: "tenant.test", Addr: addr.String(), Port: 80})
	}
	wantUnseen(t, c.Lab, "tenant.test")
	wantStatus(t, converse(t, c.Outside, lab.At(c.V4, 80)).say(getRequest("tenant.test")), http.StatusOK)
}

func TestRequestsThatHideAnotherHost(t *testing.T) {
	hidden := getRequest("tenant.test")
	for name, request := range map[string]string{
		"pipelined":       getRequest("listed.test") + hidden,
		"absolute URL":    "GET http://tenant.test/ HTTP/1.1\r\nHost: listed.test\r\n\r\n",
		"Host under URL":  "GET http://listed.test/ HTTP/1.1\r\nHost: tenant.test\r\n\r\n",
		"two Hosts":       "GET / HTTP/1.1\r\nHost: listed.test\r\nHost: tenant.test\r\n\r\n",
		"folded Host":     "GET / HTTP/1.1\r\nHost: listed.test\r\nX: y\r\n Host: tenant.test\r\n\r\n",
		"no Host":         "GET /tenant.test HTTP/1.0\r\n\r\n",
		"CONNECT":         "CONNECT tenant.test:80 HTTP/1.1\r\nHost: listed.test\r\n\r\n",
		"refused upgrade": "GET / HTTP/1.1\r\nHost: listed.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n" + hidden,
		"two lengths": fmt.Sprintf("POST / HTTP/1.1\r\nHost: listed.test\r\nContent-Length: %d\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n%s",
			5+len(hidden), hidden),
		"not HTTP": "SSH-2.0-tenant.test\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			c := newCDN(t)
			wire := c.World.Capture()
			attempt := func(from *lab.Cgroup) {
				conn := connect(t, from, "tcp", lab.At(c.V4, 80))
				must(t, whole(conn, []byte(request)))
				_ = conn.(*net.TCPConn).CloseWrite() // The far end may have gone already.
				_, _ = io.Copy(io.Discard, conn)
			}
			attempt(c.guard.Cgroup)
			if wire.Carried("tenant.test") {
				t.Fatalf("the other host's name left the machine: %v", c.World.Hits())
			}
			attempt(c.Outside)
			if !wire.Carried("tenant.test") {
				t.Fatal("the control did not arrive")
			}
		})
	}
}

func TestLargeBodiesThroughTheRelayAreIntact(t *testing.T) {
	wantIntactTransfers(t, newCDN(t).guard, "http://listed.test")
}

func TestTheRelayStreams(t *testing.T) {
	c := newCDN(t)
	// The server says no more until the client has heard the first line.
	heard := make(chan struct{})
	c.World.Web.HandleFunc("/slow", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "first")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-heard:
			fmt.Fprintln(w, "second")
		case <-r.Context().Done():
		}
	})
	client := c.guard.Start("curl", "-sSN", "http://listed.test/slow")
	client.Await("first")
	close(heard)
	client.Wait().OK().Says("second")
}

func TestAnUpgradeBecomesATunnel(t *testing.T) {
	talk := converse(t, newCDN(t).guard.Cgroup, "listed.test:80")
	wantStatus(t, talk.say("GET /upgrade HTTP/1.1\r\nHost: listed.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"),
		http.StatusSwitchingProtocols)
	must(t, echo(talk, "\x81\x05hello"))
	must(t, echo(talk, strings.Repeat("\x00\xff", 10_000)))
}

func TestRulesForOneProtocol(t *testing.T) {
	l := lab.New(t)
	l.World.Site("secure.test")
	plain := l.World.Site("plain.test")
	l.World.ServeWeb(8080)
	guard := l.Attach(allow("https://secure.test", "http://plain.test:8080"))
	curl(guard.Cgroup, "https://secure.test", "http://plain.test:8080").OK()
	before := len(l.World.Hits())
	refused := [][]string{
		{"http://secure.test"}, {"http://plain.test"}, {"https://plain.test"},
		{"-H", "Host: tenant.test", "http://" + lab.At(plain.V4, 8080)},
	}
	for _, args := range refused {
		curl(guard.Cgroup, args...).Fails()
	}
	for _, hit := range l.World.Hits()[before:] {
		if hit.Kind != "tcp" {
			t.Errorf("arrived: %v", hit)
		}
	}
	for _, args := range refused {
		curl(l.Outside, args...).OK()
	}
}

func TestAptGet(t *testing.T) {
	l := lab.New(t)
	l.World.Site("deb.test", "tenant.test")
	l.Outside.Shell(`mkdir -p repo apt/var/lib/apt/lists/partial apt/var/cache/apt/archives/partial apt/etc/apt
		for name in one two three; do
			mkdir -p $name/DEBIAN; head -c 2000000 /dev/urandom > $name/$name
			printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: Lab <lab@example.com>\nDescription: x\n' $name > $name/DEBIAN/control
			dpkg-deb -Znone --build $name repo/$name.deb
			cat $name/DEBIAN/control >> repo/Packages
			printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %s\n\n' $name $(stat -c %s repo/$name.deb) $(sha256sum < repo/$name.deb | cut -c-64) >> repo/Packages
		done`).OK()
	l.World.Web.Handle("/repo/", http.FileServer(http.Dir(lab.Home)))
	config := "APT_CONFIG=" + l.Write("apt.conf", `Dir "`+lab.Home+`/apt"; Dir::State::status "/dev/null"; Acquire::Retries "0";`+"\n")
	guard := l.Attach(allow("deb.test"))
	download := func(c *lab.Cgroup, host string) lab.Result {
		l.Write(lab.Home+"/apt/etc/apt/sources.list", "deb [trusted=yes] http://"+host+"/repo ./\n")
		return c.With(config).Shell("rm -f *.deb; apt-get update; apt-get download one two three; cmp three_1_all.deb repo/three.deb")
	}

	download(guard.Cgroup, "deb.test").OK()
	download(guard.Cgroup, "tenant.test").Fails()
	wantUnseen(t, l, "tenant.test")
	download(l.Outside, "tenant.test").OK()
}

func TestTheRelayDoesNotHideAServerThatIsDown(t *testing.T) {
	l := lab.New(t)
	l.World.Site("down.test")
	guard := l.Attach(allow("http://down.test:8080"))
	events := guard.Tail()
	curl(guard.Cgroup, "http://down.test:8080").Fails()
	events.None(lab.Event{Verdict: "deny"})
}
