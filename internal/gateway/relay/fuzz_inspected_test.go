package relay

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/egressd/egressd/internal/gateway/inspect"
)

// FuzzRequestBody wants the body that is examined to be the one that net/http reads, both from the
// client's bytes and from those that are forwarded.
func FuzzRequestBody(f *testing.F) {
	f.Add(chunked + "1;a=b\r\nx\r\n02\r\nyz\r\n0\r\nA: b\r\n\r\n" + get)
	f.Add(post + "Content-Length: 3\r\n\r\nabc" + get)
	f.Fuzz(func(t *testing.T, data string) {
		in, out := recorded(data)
		var head requestHead
		if head.read(in) != nil || head.kind == connect {
			return
		}
		text := bytes.Clone(head.text(in))
		head.take(in)
		head.edited, head.examined = text, &requestBody{bodyReader: bodyReader{in: in, body: head.body}}
		ours, err := io.ReadAll(head.examined)
		if head.examined.replacement = bytes.NewReader(ours); err != nil {
			return
		}
		must(t, head.forward(in))
		for _, sent := range []string{strings.TrimLeft(data, crlf), out.String()} {
			request, err := http.ReadRequest(bufio.NewReaderSize(strings.NewReader(sent), maxHead))
			if err != nil {
				continue // FuzzRequest has the heads
			}
			if theirs, err := io.ReadAll(request.Body); err == nil && !bytes.Equal(theirs, ours) {
				t.Fatalf("the relay reads %q, net/http %q", ours, theirs)
			}
		}
	})
}

func fuzzSecrets(f *testing.F) *inspect.Secrets {
	secret, err := inspect.NewSecret("guard", "TOKEN", realToken)
	must(f, err)
	return inspect.NewSecrets([]inspect.Secret{secret})
}

// FuzzFilteredResponse wants no client to find the secret in a response, however it is framed.
func FuzzFilteredResponse(f *testing.F) {
	filter := &Clearance{Secrets: fuzzSecrets(f), DropCookies: true}
	f.Add("HTTP/1.1 200 OK\r\nSet-Cookie: a\r\nTransfer-Encoding: chunked\r\n\r\n9\r\n", "\r\n1e\r\n", "\r\n0\r\nA: b\r\n\r\n")
	f.Add("HTTP/1.1 103 Hint\r\nLink: ", "", "\r\n\r\n"+ok)
	f.Add("HTTP/1.0 200 OK\r\n\r\n", "", "")
	f.Fuzz(func(t *testing.T, before, between, after string) {
		in, out := recorded(before + realToken[:9] + between + realToken[9:] + after)
		_, _ = forwardResponse(in, exchange{filter: filter})
		_ = in.flush()
		seen := out.String()
		if response, err := http.ReadResponse(bufio.NewReader(out), nil); err == nil {
			body, _ := io.ReadAll(response.Body)
			seen += string(body)
			response.Body.Close()
		}
		if strings.Contains(seen, realToken) {
			t.Fatalf("the client got %q", seen)
		}
	})
}

// FuzzServerFrames wants the same of a WebSocket's messages.
func FuzzServerFrames(f *testing.F) {
	secrets := fuzzSecrets(f)
	f.Add("\x01\x09", "\x89\x01p\x80\x1e", "\x88\x00")
	f.Add("\x81\x7e\x00\x27", "", "")
	f.Fuzz(func(t *testing.T, before, between, after string) {
		in, out := recorded(before + realToken[:9] + between + realToken[9:] + after)
		_ = scrubUpgraded(in, secrets, true)
		var message []byte
		for sent := replay(out.Bytes(), io.Discard); ; {
			first, headerSize, length, err := peekFrame(sent)
			if err != nil {
				return
			}
			sent.skip(headerSize)
			if first&controlBit == 0 && first&opcodeBits != 0 {
				message = nil
			}
			payload, _ := io.ReadAll(io.LimitReader(sent, length))
			if first&controlBit == 0 {
				message = append(message, payload...)
			}
			if bytes.Contains(message, []byte(realToken)) || bytes.Contains(payload, []byte(realToken)) {
				t.Fatalf("the client got %q", message)
			}
			if first&(finalBit|controlBit) == finalBit {
				message = nil
			}
		}
	})
}
