package tests

import (
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func TestADeniedTenantIsRefusedWhateverOpensItsAddress(t *testing.T) {
	for opening, rules := range map[string]string{
		"off mode": "mode = \"off\"\n", "audit mode": "mode = \"audit\"\n", "an address rule": allow("198.18.0.0/15", "neighbour.test"),
	} {
		t.Run(opening, func(t *testing.T) {
			l := lab.New(t)
			site := l.World.Site("neighbour.test", "tenant.test", "unseen.test", "x.below.test")
			guard := l.Attach(rules + list("deny", "tenant.test:443", "unseen.test:443", "*.below.test"))
			events := guard.Tail()
			curl(guard.Cgroup, "https://neighbour.test/").OK()
			curl(guard.Cgroup, "https://tenant.test/").Fails()
			for _, name := range []string{"tenant.test", "unseen.test", "x.below.test"} {
				wantEnded(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(site.V4, 443)), name))
				events.Await(lab.Event{Verdict: "deny", Reason: "deny", Proto: "tls", Host: name})
				wantUnseen(t, l, name)
				must(t, handshake(connect(t, l.Outside, "tcp", lab.At(site.V4, 443)), name))
			}
			curl(guard.Cgroup, "https://neighbour.test/").OK()
		})
	}
}

// servePostgresTLS answers a client's request for TLS as Postgres does, and then hands the
// connection to the world's TLS server, which records the hello.
func servePostgresTLS(l *lab.Lab, site lab.Site, port int) {
	listener := l.World.Listen("tcp", fmt.Sprint(":", port))
	serve := func(client net.Conn) {
		defer client.Close()
		const sslRequest = "\x00\x00\x00\x08\x04\xd2\x16\x2f"
		request := make([]byte, len(sslRequest))
		if _, err := io.ReadFull(client, request); err != nil || string(request) != sslRequest {
			return
		}
		server, err := net.Dial("tcp", lab.At(site.V4, 443))
		if err != nil {
			return
		}
		defer server.Close()
		_, _ = io.WriteString(client, "S")
		go func() { _, _ = io.Copy(server, client) }()
		_, _ = io.CopyN(client, server, 1) // the hello has been recorded by now, and psql may give up
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
}

func TestTheNameCheckCoversPostgres(t *testing.T) {
	l := lab.New(t)
	site := l.World.Site("db.test", "tenant.test")
	servePostgresTLS(l, site, 5432)
	guard := l.Attach(allow("db.test:5432"))
	events := guard.Tail()
	psql := func(from *lab.Cgroup, settings string) {
		from.Run("psql", "sslmode=require user=agent "+settings).Fails()
	}
	otherTenant := "host=tenant.test hostaddr=" + site.V4.String()

	if psql(guard.Cgroup, "host=db.test"); !l.World.Saw("db.test") {
		t.Fatal("the allowed database got no hello")
	}
	events.None(lab.Event{Verdict: "deny"})
	psql(guard.Cgroup, otherTenant)
	events.Await(lab.Event{Verdict: "deny", Reason: "name", Host: "tenant.test", Port: 5432, Comm: "psql"})
	wantUnseen(t, l, "tenant.test")
	if psql(l.Outside, otherTenant); !l.World.Saw("tenant.test") {
		t.Fatal("the control got no hello through")
	}
}

// An FTP upload's data connection opens with sendfile, and Node's tls.connect sends no name.
func TestWhatTheNameCheckCannotReadNamesItsHostAndCause(t *testing.T) {
	for reason, open := range map[string]func(net.Conn) error{
		"sendfile": func(conn net.Conn) error { return offer(conn, bySendfile, []byte("the content of a file")) },
		"name":     func(conn net.Conn) error { return offer(conn, whole, helloFor("")) },
	} {
		t.Run(reason, func(t *testing.T) {
			l := lab.New(t)
			l.World.Site("files.test")
			l.World.EchoTCP(50001)
			dial := func(guard *lab.Guard) net.Conn { return connect(t, guard.Cgroup, "tcp4", "files.test:50001") }
			guard := l.Attach("mode = \"audit\"")
			events := guard.Tail()
			must(t, open(dial(guard)))
			events.Await(lab.Event{Verdict: "audit", Reason: reason, Host: "files.test", Port: 50001})

			guard.Reload(allow("files.test:50000-50010")).OK()
			conn, wire := dial(guard), l.World.Capture()
			wantEnded(t, open(conn))
			events.Await(lab.Event{Verdict: "deny", Reason: reason, Host: "files.test", Port: 50001})
			if got := bytesTo(wire, 50001); got > 0 {
				t.Errorf("%d bytes arrived", got)
			}
			guard.Reload(allow("tcp://files.test:50000-50010")).OK()
			must(t, open(dial(guard)))
		})
	}
}

func TestAnInspectedAddressIsReachedOnlyThroughTheDaemon(t *testing.T) {
	l := lab.New(t)
	site, elsewhere := l.World.Site("api.test"), l.World.Site("elsewhere.test")
	l.World.EchoUDP(site.V4, 443)
	const everythingOpen = "mode = \"off\"\n"
	guard := l.Attach(everythingOpen + allow("198.18.0.0/15"))
	events := guard.Tail()
	earlier := connect(t, guard.Cgroup, "tcp4", "api.test:443")
	wantReached(t, guard.Cgroup, "udp", lab.At(site.V4, 443))

	guard.Reload(everythingOpen + allow("198.18.0.0/15", "GET https://api.test/docs")).OK()
	wantEnded(t, handshake(earlier, "api.test"))
	wantEnded(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(elsewhere.V4, 443)), "api.test"))
	events.Await(lab.Event{Verdict: "deny", Host: "api.test", Addr: elsewhere.V4.String()})
	guard.Control("pause", "1h").OK()
	wantRefused(t, l, guard.Cgroup, "udp", site.V4, 443)

	guard.Daemon.Stop(os.Kill)
	wire := l.World.Capture()
	if _, err := guard.Dial("tcp", lab.At(site.V4, 443)); err == nil || wire.ReachedPort(site.V4, 443) {
		t.Errorf("with the daemon dead, connect gives %v", err)
	}
	must(t, handshake(connect(t, guard.Cgroup, "tcp", lab.At(elsewhere.V4, 443)), "elsewhere.test"))
	wantUnseen(t, l, "api.test")
	must(t, handshake(connect(t, l.Outside, "tcp", lab.At(site.V4, 443)), "api.test"))
}
