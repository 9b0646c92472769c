//go:build linux

package traffic

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// These make an inspecting guard hold as much as they can: each opens many requests at once, and
// starts another as soon as the guard ends one. They give how many requests the server answered.
const (
	// UnreadDownloads read the head of an endless response, and no more.
	UnreadDownloads Kind = "unread-downloads"
	// UnreadUploads send an endless body that the server does not read.
	UnreadUploads Kind = "unread-uploads"
	// SlowForms send 120 KB of a form, which a guard must read whole, and pause before its end.
	SlowForms Kind = "slow-forms"
	// LargeHeads ask for pages with 60 KB of header fields.
	LargeHeads Kind = "large-heads"
)

// hoardTime is how long a body goes unread.
const hoardTime = time.Second

type zeros struct{}

func (zeros) Read(into []byte) (int, error) { return len(into), nil }

type pause struct{}

func (pause) Read([]byte) (int, error) {
	time.Sleep(hoardTime)
	return 0, io.EOF
}

// hoard keeps Streams requests open on each socket, in HTTP/2. With no Streams it speaks HTTP/1.1.
func (j Job) hoard() (float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), j.Time)
	defer cancel()
	var answered atomic.Int64
	var hoarders sync.WaitGroup
	for range j.Sockets {
		transport := &http.Transport{ForceAttemptHTTP2: j.Streams > 0, MaxConnsPerHost: 1, DialTLSContext: j.dialForHoarding}
		transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
		defer transport.CloseIdleConnections()
		for range max(1, j.Streams) {
			hoarders.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
					answered.Add(j.hoardOne(ctx, transport))
				}
			})
		}
	}
	hoarders.Wait()
	return float64(answered.Load()), nil
}

func (j Job) dialForHoarding(ctx context.Context, _, _ string) (net.Conn, error) {
	protocol := "http/1.1"
	if j.Streams > 0 {
		protocol = "h2"
	}
	return (&tls.Dialer{Config: j.tlsConfig(protocol)}).DialContext(ctx, "tcp", j.To.String())
}

var padding, form = strings.Repeat("~", 60_000), strings.Repeat("note=nothing+to+see&", 6000)

// hoardOne returns 1 if the server answered.
func (j Job) hoardOne(ctx context.Context, transport http.RoundTripper) int64 {
	method, body := http.MethodGet, io.Reader(nil)
	switch j.Kind {
	case UnreadUploads:
		method, body = http.MethodPut, zeros{}
	case SlowForms:
		method, body = http.MethodPut, io.MultiReader(strings.NewReader(form), pause{})
	default:
	}
	request, _ := http.NewRequestWithContext(ctx, method, fmt.Sprintf("https://%s:%d/%s", j.Name, j.To.Port(), j.Kind), body)
	switch j.Kind {
	case LargeHeads:
		request.Header.Set("Padding", padding)
	case SlowForms:
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	default:
		request.Header.Set("Content-Type", "application/octet-stream")
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0
	}
	if j.Kind == UnreadDownloads {
		time.Sleep(hoardTime)
	}
	return 1
}

// HoardPort is where ServeSecure answers those requests in HTTP/1.1, and the next port in HTTP/2.
const HoardPort = 9444

func answerHoarder(w http.ResponseWriter, r *http.Request) {
	switch Kind(r.URL.Path[1:]) {
	case UnreadDownloads:
		_, _ = io.Copy(w, zeros{})
	case UnreadUploads:
		time.Sleep(hoardTime)
	default:
	}
}
