package relay

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

func onHTTP2Routes(t *testing.T, test func(t *testing.T, r *inspected)) {
	for _, name := range []string{"HTTP/2", "HTTP/2 to HTTP/1.1"} {
		t.Run(name, func(t *testing.T) { test(t, newInspected(t, routes[name])) })
	}
}

func TestStreamKeepsItsMeaning(t *testing.T) {
	onHTTP2Routes(t, func(t *testing.T, r *inspected) {
		large := strings.Repeat("~", 40_000)
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Large", request.Header.Get("Large"))
			fmt.Fprint(w, request.Header["Cookie"], request.ContentLength)
		})
		if got := r.fetch(http.MethodPost, "/", nil, "Cookie", "a=1; b=2", "Large", large); got.body != "[a=1; b=2] 0" || got.header.Get("Large") != large {
			t.Errorf("got %d %q", got.status, got.body)
		}
		if got := r.fetch(http.MethodHead, "/", nil); got.status != http.StatusOK || got.body != "" {
			t.Errorf("HEAD got %+v", got)
		}
		r.wantCounts(1, 0)
	})
}

func TestEarlyAnswerEndsAnUpload(t *testing.T) {
	onHTTP2Routes(t, func(t *testing.T, r *inspected) {
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			w.Header().Set("Content-Length", "10")
			if flush(w, "too large\n"); request.ProtoMajor == 1 {
				_, _ = io.Copy(io.Discard, request.Body)
			}
		})
		for range 2 {
			if got := r.fetch(http.MethodPut, "/", lab.Pattern(1<<30)); got.body != "too large\n" {
				t.Errorf("got %+v", got)
			}
		}
	})
}

func TestCutUploadIsAnErrorAtTheServer(t *testing.T) {
	onHTTP2Routes(t, func(t *testing.T, r *inspected) {
		upload, feed := io.Pipe()
		outcome := make(chan error, 1)
		r.web.HandleFunc("/", func(_ http.ResponseWriter, request *http.Request) {
			feed.CloseWithError(io.ErrClosedPipe)
			_, err := io.ReadAll(request.Body)
			outcome <- err
		})
		_, _ = r.send(http.MethodPost, "/", upload) //nolint:bodyclose // it fails
		if <-outcome == nil {
			t.Error("the cut upload ended in good order")
		}
	})
}

func TestOnlyASafeStreamIsSentAgain(t *testing.T) {
	r := newInspected(t, routes["HTTP/2 to HTTP/1.1"])
	var dropped sync.Map
	r.web.HandleFunc("/drop", func(_ http.ResponseWriter, request *http.Request) {
		if _, again := dropped.LoadOrStore(request.Method, true); !again {
			panic(http.ErrAbortHandler)
		}
	})
	r.fetch(http.MethodGet, "/", nil)
	if got := r.fetch(http.MethodGet, "/drop", nil); got.status != http.StatusOK {
		t.Errorf("got %+v", got)
	}
	if _, err := r.send(http.MethodDelete, "/drop", nil); err == nil { //nolint:bodyclose // it must fail
		t.Error("a DELETE was sent twice")
	}
}

func TestNodeUploadsAndDownloadsOnManyStreams(t *testing.T) {
	const script = `
const client = require("http2").connect("https://good.test", {
  createConnection: () => require("tls").connect({host: "127.0.0.1", port: process.argv[2], servername: "good.test", ALPNProtocols: ["h2"], rejectUnauthorized: false}),
  maxSessionMemory: 100})
const body = require("crypto").randomBytes(200000)
Promise.all(Array.from({length: 150}, () => new Promise((resolve, reject) => {
  const parts = []
  client.request({":method": "POST", ":path": "/", ":authority": "good.test"}).on("data", part => parts.push(part)).on("error", reject)
    .on("end", () => resolve(Buffer.concat(parts).equals(body))).end(body)
}))).then(all => { console.log(all.filter(Boolean).length); client.close() })`
	onHTTP2Routes(t, func(t *testing.T, r *inspected) {
		r.web.HandleFunc("/", func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			_, _ = w.Write(body)
		})
		file := filepath.Join(t.TempDir(), "client.js")
		must(t, os.WriteFile(file, []byte(script), 0o600))
		_, port, _ := strings.Cut(r.front.Addr().String(), ":")
		if output, err := exec.Command("node", file, port).CombinedOutput(); string(output) != "150\n" {
			t.Errorf("got %s (%v)", output, err)
		}
	})
}
