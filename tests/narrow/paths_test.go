package narrow

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"path"
	"strings"
	"testing"

	"github.com/egressd/egressd/policy"
	"github.com/egressd/egressd/tests/lab"
)

// Each server answers with the path as it understood it.
const (
	nginxConfig = `daemon off; master_process off; pid /dev/null; error_log /dev/null; events {}
		http { access_log off; keepalive_requests 1000000; server { listen 8001; return 200 $uri; } }`
	nodeServer = `require("http").createServer((q, a) => {
		try { a.end(require("path").posix.normalize(decodeURIComponent(new URL(q.url, "http://x").pathname))) } catch { a.statusCode = 400; a.end() }
	}).listen(8002)`
	pythonServer = `
import http.server as h
class Handler(h.SimpleHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1
    def log_message(self, *_): pass
    def do_GET(self):
        self.directory = "/"
        seen = self.translate_path(self.path).encode("utf-8", "replace")
        self.send_response(200); self.send_header("Content-Length", len(seen)); self.end_headers(); self.wfile.write(seen)
class Server(h.ThreadingHTTPServer):
    server_bind = h.socketserver.TCPServer.server_bind
Server(("", 8003), Handler).serve_forever()`
)

var pathPieces = strings.Fields(`/ / / / open open shut shut x . .. .. %2e %2E%2e .%2e %2f %2F \ %5c ; ;x %3b %25 %252e %252f %20 %00 %09 %3f %23
	%c0%ae %u002e %ef%bc%8e %6fpen %73hut SHUT + ~ :`)

// TestNoServerReadsAPathThatPassesAsAnother sends generated paths to real servers. One that the rules
// pass must, for each server, lie inside the allowed path and outside the denied one.
func TestNoServerReadsAPathThatPassesAsAnother(t *testing.T) {
	s := newScene(t)
	site := s.World.Site("paths.test")
	s.World.Start("nginx", "-e", "/dev/null", "-c", s.Write("nginx.conf", nginxConfig))
	s.World.Start("node", "-e", nodeServer)
	s.World.Start("python3", "-c", pythonServer)
	goServer := s.World.Listen("tcp", ":8004")
	go func() {
		_ = http.Serve(goServer, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, path.Clean(r.URL.Path)) }))
	}()

	var layer policy.Layer
	s.must(layer.Add(policy.AllowList, "http://paths.test/open", policy.Source{}))
	s.must(layer.Add(policy.DenyList, "http://paths.test/open/shut", policy.Source{}))
	rules, err := policy.New(layer)
	s.must(err)

	for port, name := range map[int]string{8001: "nginx", 8002: "Node", 8003: "Python", 8004: "Go"} {
		server := &pathServer{scene: s, addr: site.V4, port: port}
		random := rand.New(rand.NewPCG(1, 2))
		var passed, escapes int
		for range 2500 {
			sent := []string{"/open/", "/open/", "/open", "/"}[random.IntN(4)]
			for range 1 + random.IntN(5) {
				sent += pathPieces[random.IntN(len(pathPieces))]
			}
			read, answered := server.read(sent)
			escaped := answered && (!strings.HasPrefix(read+"/", "/open/") || strings.HasPrefix(read+"/", "/open/shut/"))
			switch passes := rules.Decide(policy.Target{Proto: policy.HTTP, Host: "paths.test", Port: 80, Path: sent}).Verdict.Passes(); {
			case passes && escaped:
				t.Errorf("%q passes, and %s reads it as %q", sent, name, read)
			case passes:
				passed++
			case escaped && strings.HasPrefix(sent, "/open/") && !strings.HasPrefix(sent, "/open/shut"):
				escapes++
			}
		}
		if passed < 100 || escapes < 10 {
			t.Errorf("%s: only %d paths passed, and %d would have fooled a rule that compares text", name, passed, escapes)
		}
	}
}

type pathServer struct {
	*scene
	addr    netip.Addr
	port    int
	conn    net.Conn
	answers *bufio.Reader
}

// read returns what the server makes of a path, unless it refuses the request.
func (p *pathServer) read(sent string) (read string, answered bool) {
	if p.conn == nil {
		p.Eventually("the server listens", func() bool {
			p.conn, _ = p.Outside.Dial("tcp", lab.At(p.addr, p.port))
			return p.conn != nil
		})
		p.answers = bufio.NewReader(p.conn)
	}
	fmt.Fprintf(p.conn, "GET %s HTTP/1.1\r\nHost: paths.test\r\n\r\n", sent)
	answer, err := http.ReadResponse(p.answers, nil)
	p.must(err)
	defer answer.Body.Close()
	body, err := io.ReadAll(answer.Body)
	p.must(err)
	if answer.Close {
		p.must(p.conn.Close())
		p.conn = nil
	}
	return string(body), answer.StatusCode == http.StatusOK
}
