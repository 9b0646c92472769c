package relay

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"
)

// recorded returns a stream of data, and what has left it so far.
func recorded(data string) (*stream, *bytes.Buffer) {
	var out bytes.Buffer
	return replay([]byte(data), &out), &out
}

// FuzzRequest wants net/http to read all that is forwarded as the same requests, for the same hosts.
func FuzzRequest(f *testing.F) {
	for _, text := range ambiguousRequests {
		f.Add(text[:min(len(text), 999)] + get)
	}
	for _, steps := range conversations {
		f.Add(steps[0][:min(len(steps[0]), 999)] + get)
	}
	f.Add(chunked + "1;a=\"b\"\r\nx\r\n0\r\nA: b\r\n\r\n" + upgrade + connectGood)
	f.Add(post + "Upgrade: h2c\r\n\r\nCONNECT [::1]:1 HTTP/1.0\r\nHost: b\r\n\r\n")
	f.Fuzz(func(t *testing.T, data string) {
		in, out := recorded(data)
		for {
			var head requestHead
			if head.read(in) != nil || head.forward(in) != nil {
				return
			}
			compareRequest(t, &head, out)
		}
	})
}

func compareRequest(t *testing.T, head *requestHead, forwarded io.Reader) {
	reader := bufio.NewReaderSize(forwarded, maxHead)
	request, err := http.ReadRequest(reader)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	if err != nil {
		// Go is stricter about these, which do not bear on the host or the framing.
		for _, excuse := range []string{"invalid URL escape", "bad trailer key", "too much non-data"} {
			if strings.Contains(err.Error(), excuse) {
				_, _ = io.Copy(io.Discard, reader)
				return
			}
		}
		t.Fatalf("net/http cannot read what was forwarded: %v", err)
	}
	if rest, _ := io.ReadAll(reader); len(rest) > 0 {
		t.Fatalf("net/http reads %q as another request", rest)
	}
	theirs, err := parseAuthority(request.Host)
	if ours := head.authority(); err != nil || theirs.host != ours.host || theirs.port != 0 && theirs.port != ours.port {
		t.Fatalf("net/http reads host %q, the relay %v", request.Host, ours)
	}
	if path, _, _ := strings.Cut(request.RequestURI, "?"); head.method != request.Method && head.kind != connect ||
		head.target.host == "" && head.path != path || head.kind != connect && !strings.HasSuffix(path+"/", head.path+"/") && request.URL.Path != "" {
		t.Fatalf("net/http reads %s %q, the relay %s %q", request.Method, path, head.method, head.path)
	}
	if head.kind != connect && carriesRequests([]byte(request.Header.Get("Upgrade"))) {
		t.Fatalf("forwarded Upgrade: %s", request.Header.Get("Upgrade"))
	}
}

// FuzzResponse wants every byte delivered, and net/http to agree on where a response ends.
func FuzzResponse(f *testing.F) {
	for _, steps := range conversations {
		f.Add(steps[1][:min(len(steps[1]), 999)]+ok, false)
	}
	f.Add(ok+ok, true)
	f.Add("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nA: b\r\n\r\n"+switched, false)
	f.Fuzz(func(t *testing.T, data string, isHead bool) {
		to, request := exchange{}, &http.Request{Method: http.MethodGet}
		if isHead {
			to.kind, request.Method = headOnly, http.MethodHead
		}
		in, out := recorded(data)
		head, err := forwardResponse(in, to)
		_ = in.flush()
		if theirs, readable := responseLength(data, request); head.tunnel || err == nil && readable && theirs != out.Len() {
			t.Fatalf("tunnel %v after %d bytes; net/http reads %d", head.tunnel, out.Len(), theirs)
		}
		if _ = in.forward(untilClose); out.String() != data {
			t.Fatalf("delivered %q", out)
		}
	})
}

func responseLength(data string, request *http.Request) (length int, readable bool) {
	source := strings.NewReader(data)
	reader := bufio.NewReader(source)
	for {
		response, err := http.ReadResponse(reader, request)
		if err != nil {
			return 0, false
		}
		_, err = io.Copy(io.Discard, response.Body)
		if response.Body.Close(); err != nil || response.StatusCode >= http.StatusOK {
			return len(data) - source.Len() - reader.Buffered(), err == nil
		}
	}
}

// FuzzHello wants the name that a server finds when it reads the whole stream for itself.
func FuzzHello(f *testing.F) {
	f.Add(goHello("good.test", "h2"))
	f.Add(inRecords(helloWith(padding(9)+serverNames("good.test")), 3) + "\x17\x03\x03\x00\x01x")
	f.Add(inRecords(helloWith(serverNames("good.test", "evil.test")), 999))
	f.Fuzz(func(t *testing.T, data string) {
		in, out := recorded(data)
		ours, err := readHello(in)
		if out.Len() > 0 {
			t.Fatal("bytes left before the verdict")
		}
		var theirs string
		_ = tls.Server(recording{from: strings.NewReader(data)}, &tls.Config{
			GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				theirs = hello.ServerName
				return nil, io.EOF
			},
		}).Handshake()
		if err == nil && ours != theirs {
			t.Fatalf("the relay reads %q, crypto/tls %q", ours, theirs)
		}
	})
}
