package h2

import (
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/http2"
)

func reset(code http2.ErrCode) seen  { return seen{http2.FrameRSTStream, 1, uint32(code)} }
func goAway(code http2.ErrCode) seen { return seen{http2.FrameGoAway, 0, uint32(code)} }

func TestClientFaults(t *testing.T) {
	malformed := func(fields ...string) func(*peer) { return func(p *peer) { _ = p.request(1, true, fields...) } }
	open := func(then func(*peer), fields ...string) func(*peer) {
		return func(p *peer) { _ = p.request(1, false, fields...); then(p) }
	}
	for name, c := range map[string]struct {
		send func(*peer)
		want seen
	}{
		"no path":             {func(p *peer) { _ = p.head(1, true, ":method", "GET", ":scheme", "https") }, reset(http2.ErrCodeProtocol)},
		"two paths":           {malformed(":path", "/other"), reset(http2.ErrCodeProtocol)},
		"line break in value": {malformed("a", "b\r\nhost: other"), reset(http2.ErrCodeProtocol)},
		"transfer-encoding":   {malformed("transfer-encoding", "chunked"), reset(http2.ErrCodeProtocol)},
		"upgrade":             {malformed("upgrade", "websocket"), reset(http2.ErrCodeProtocol)},
		"length with no body": {malformed("content-length", "5"), reset(http2.ErrCodeProtocol)},
		"two lengths":         {malformed("content-length", "0", "content-length", "0"), reset(http2.ErrCodeProtocol)},
		"long body":           {open(func(p *peer) { p.body(1, 6) }, "content-length", "5"), reset(http2.ErrCodeProtocol)},
		"short body":          {open(func(p *peer) { _ = p.WriteData(1, true, nil) }, "content-length", "5"), reset(http2.ErrCodeProtocol)},
		"endless trailers":    {open(func(p *peer) { _ = p.head(1, false, "a", "b") }), reset(http2.ErrCodeProtocol)},
		"data after the end":  {func(p *peer) { _ = p.request(1, true); p.body(1, 1) }, reset(http2.ErrCodeStreamClosed)},
		"past the window":     {open(func(p *peer) { p.body(1, defaultWindow+1) }), reset(http2.ErrCodeFlowControl)},
		"window overflow":     {open(func(p *peer) { _ = p.WriteWindowUpdate(1, maxWindow) }), reset(http2.ErrCodeFlowControl)},
		"even stream":         {func(p *peer) { _ = p.request(2, true) }, goAway(http2.ErrCodeProtocol)},
		"earlier stream":      {func(p *peer) { _ = p.request(3, true); _ = p.request(1, true) }, goAway(http2.ErrCodeProtocol)},
		"data on no stream":   {func(p *peer) { p.body(1, 1) }, goAway(http2.ErrCodeProtocol)},
		"large frame":         {open(func(p *peer) { _ = p.WriteData(1, false, make([]byte, maxFrame+1)) }), goAway(http2.ErrCodeFrameSize)},
		"endless head": {func(p *peer) {
			err := p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: p.encode(":method", "GET")})
			for i := 0; i < 100 && err == nil; i++ {
				err = p.WriteContinuation(1, false, p.encode("a", strings.Repeat("~", 10_000)))
			}
		}, goAway(http2.ErrCodeProtocol)},
		"too many streams": {func(p *peer) {
			for i := range uint32(MaxStreams + 1) {
				_ = p.request(2*i+1, true)
			}
		}, seen{http2.FrameRSTStream, 2*MaxStreams + 1, uint32(http2.ErrCodeRefusedStream)}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newClient(t, stall)
				if c.send(p); !slices.Contains(p.all(), c.want) {
					t.Errorf("got %v, want %v", p.all(), c.want)
				}
			})
		})
	}
}

func TestResetsBuyNoExtraHandlers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running, served atomic.Int32
		p := newClient(t, func(s *Stream, r *Request) {
			if running.Add(1) > MaxStreams {
				t.Error("too many handlers run at once")
			}
			stall(s, r)
			time.Sleep(time.Second)
			running.Add(-1)
			served.Add(1)
		})
		for id := uint32(1); id < 2000; id += 2 {
			_ = p.request(id, true)
			_ = p.WriteRSTStream(id, http2.ErrCodeCancel)
		}
		if time.Sleep(time.Minute); served.Load() != 1000 || p.transport.held.Load() > connCost+100 {
			t.Errorf("%d were served, and %d bytes are held", served.Load(), p.transport.held.Load())
		}
	})
}

func TestFloodFromADeafClientOnlyWaits(t *testing.T) {
	for name, send := range map[string]func(p *peer, id uint32) error{
		"pings":     func(p *peer, _ uint32) error { return p.WritePing(false, [8]byte{}) },
		"settings":  func(p *peer, _ uint32) error { return p.WriteSettings() },
		"malformed": func(p *peer, id uint32) error { return p.request(id, true, "upgrade", "x") },
	} {
		synctest.Test(t, func(t *testing.T) {
			p := deafClient(t, stall)
			_ = p.conn.SetWriteDeadline(time.Now().Add(time.Minute))
			for id := uint32(1); send(p, id) == nil; id += 2 {
				if held := p.transport.held.Load(); held > connCost+7*chunkSize {
					t.Fatalf("%s hold %d bytes", name, held)
				}
			}
		})
	}
}

func TestResponseKeepsToTheClientsWindows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newClient(t, func(s *Stream, _ *Request) {
			_ = s.WriteHead([]Field{{Name: ":status", Value: "200"}}, false)
			_, _ = s.Write(make([]byte, 100_000))
		})
		wantSent := func(want int) {
			t.Helper()
			if got := p.sum(http2.FrameData, 1); got != want {
				t.Fatalf("got %d bytes, want %d", got, want)
			}
		}
		_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 10})
		_ = p.request(1, true)
		wantSent(10)
		_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 5})
		_ = p.WriteWindowUpdate(1, 6)
		wantSent(11)
		_ = p.WriteWindowUpdate(1, 1<<20)
		wantSent(defaultWindow)
		_ = p.WriteWindowUpdate(0, 1<<20)
		if wantSent(100_000); !slices.Contains(p.all(), reset(http2.ErrCodeInternal)) {
			t.Error("a response with no end was not reset")
		}
	})
}

func TestStalledUploadsStarveNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var read atomic.Int64
		p := newClient(t, func(s *Stream, r *Request) {
			if len(r.Fields) == 0 {
				stall(s, r)
			}
			n, _ := s.WriteTo(io.Discard)
			read.Store(n)
		})
		_ = p.WriteSettingsAck()
		sent, last := 0, uint32(2*MaxStreams-1)
		for id := uint32(1); id < last; id += 2 {
			_ = p.request(id, false)
			p.body(id, defaultWindow) // as Go's client can, even after its acknowledgement
			sent += defaultWindow
		}
		_ = p.request(last, false, "read", "me")
		const frames, padded = 1000, 1 + 100 + 255
		for i := range frames {
			if serverLimits.ownWindow+p.sum(http2.FrameWindowUpdate, last) < (i+1)*padded || defaultWindow+p.sum(http2.FrameWindowUpdate, 0) < sent+(i+1)*padded {
				t.Fatalf("the window is shut after %d frames", i)
			}
			_ = p.WriteDataPadded(last, i == frames-1, make([]byte, 100), make([]byte, 255))
		}
		if wasReset := slices.Contains(p.all(), reset(http2.ErrCodeFlowControl)); wasReset || read.Load() != frames*100 {
			t.Errorf("%d bytes were read, and a reset came: %t", read.Load(), wasReset)
		}
	})
}

type recording struct {
	net.Conn
	io.Reader
}

func (r recording) Read(into []byte) (int, error) { return r.Reader.Read(into) }
func (recording) Write(data []byte) (int, error)  { return len(data), nil }
func (recording) Close() error                    { return nil }

// FuzzServe wants every connection to end, with no body longer than its request said.
func FuzzServe(f *testing.F) {
	f.Add("\x00\x00\x03\x01\x04\x00\x00\x00\x01\x83\x87\x84" + "\x00\x00\x02\x00\x01\x00\x00\x00\x01ab")
	f.Add("\x00\x00\x06\x01\x04\x00\x00\x00\x01\x83\x87\x84\x5c\x011" + "\x00\x00\x02\x00\x01\x00\x00\x00\x01ab")
	f.Fuzz(func(t *testing.T, frames string) {
		const settings = "\x00\x00\x00\x04\x00\x00\x00\x00\x00"
		_ = Serve(&metered{Conn: recording{Reader: strings.NewReader(settings + frames)}}, &Allowance{}, func(s *Stream, r *Request) {
			body, err := io.ReadAll(s)
			if size := int64(len(body)); r.Length >= 0 && (size > r.Length || size < r.Length && err == nil) {
				t.Errorf("got %d bytes of %d, and %v", size, r.Length, err)
			}
			_ = s.WriteHead(r.Fields, false)
			_, _ = s.Write(body)
			_ = s.End(nil)
		})
	})
}

func TestHandlerOutlivesItsConnectionOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var returned atomic.Bool
		p := newClient(t, func(s *Stream, request *Request) {
			_ = s.WriteHead([]Field{{Name: ":status", Value: "200"}}, true)
			stall(s, request)
			returned.Store(true)
		})
		_ = p.request(1, true)
		synctest.Wait()
		p.conn.Close()
		for _, want := range []bool{false, true} {
			if time.Sleep(lingerPatience * 2 / 3); returned.Load() != want {
				t.Errorf("returned: %v", !want)
			}
		}
	})
}
