package h2

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"
)

// start sends a request, and waits in the background for the head of its response.
func start(t *testing.T, p *peer, c *Conn) *Stream {
	t.Helper()
	s := c.Reserve(t.Context(), p.transport)
	if s == nil || s.WriteHead([]Field{{Name: ":method", Value: "GET"}}, false) != nil {
		t.Fatal("the request was not sent")
	}
	go func() { _, _ = s.ReadResponse() }()
	synctest.Wait()
	return s
}

func TestOnlyAnEndedResponseIsComplete(t *testing.T) {
	for name, c := range map[string]struct {
		then func(*peer)
		want error
	}{
		"reset":           {func(p *peer) { _ = p.WriteRSTStream(1, http2.ErrCodeNo) }, ErrCut},
		"refused late":    {func(p *peer) { _ = p.WriteRSTStream(1, http2.ErrCodeRefusedStream) }, ErrCut},
		"ignored late":    {func(p *peer) { _ = p.WriteGoAway(0, http2.ErrCodeInternal, nil) }, ErrCut},
		"cancelled":       {func(p *peer) { _ = p.WriteRSTStream(1, http2.ErrCodeCancel) }, ResetError(http2.ErrCodeCancel)},
		"closed":          {func(p *peer) { p.conn.Close() }, ErrCut},
		"ended and reset": {func(p *peer) { _ = p.WriteData(1, true, nil); _ = p.WriteRSTStream(1, http2.ErrCodeNo) }, nil},
		"trailers":        {func(p *peer) { _ = p.head(1, true, "a", "b"); p.conn.Close() }, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, conn := newServer(t, &Allowance{})
			s := start(t, p, conn)
			defer s.Close()
			_ = p.head(1, false, ":status", "103")
			_ = p.head(1, false, ":status", "200")
			p.body(1, 5)
			c.then(p)
			synctest.Wait()
			response, _ := s.ReadResponse()
			if body, err := io.ReadAll(s); response.Status != 200 || len(body) != 5 || !errors.Is(err, c.want) {
				t.Errorf("%s: got %d, %d bytes and %v", name, response.Status, len(body), err)
			}
		})
	}
}

func TestClientKeepsToTheServersLimitAndItsGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, c := newServer(t, &Allowance{}, http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 2})
		first, second := start(t, p, c), start(t, p, c)
		if c.Reserve(t.Context(), p.transport) != nil {
			t.Error("a third stream was reserved")
		}
		_ = p.WriteGoAway(1, http2.ErrCodeNo, nil)
		_ = p.head(1, true, ":status", "204")
		if response, err := first.ReadResponse(); err != nil || !response.Ended {
			t.Errorf("the first got %v, %v", response, err)
		}
		if _, err := second.ReadResponse(); !errors.Is(err, ErrRefused) {
			t.Errorf("the second got %v", err)
		}
		if second.Close(); c.Reserve(t.Context(), p.transport) != nil {
			t.Error("a stream was reserved after GOAWAY")
		}
	})
}

func TestSilentConnectionGetsNoMoreRequests(t *testing.T) {
	for _, isSilent := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			p, c := newServer(t, &Allowance{})
			s := start(t, p, c)
			if !isSilent {
				_ = p.WritePing(false, [8]byte{})
				synctest.Wait()
			}
			s.Close()
			if _, usable := c.State(); usable == isSilent {
				t.Errorf("silent: %v, usable: %v", isSilent, usable)
			}
		})
	}
}

func TestResponsesShareTheAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var allowance Allowance
		ownWindow := clientLimits.ownWindow
		p, c := newServer(t, &allowance)
		var streams []*Stream
		total := 0
		for i := range uint32(MaxStreams) {
			s, id, sent := start(t, p, c), 2*i+1, 0
			window := func() int { return ownWindow + p.sum(http2.FrameWindowUpdate, id) - sent }
			_ = p.head(id, false, ":status", "200")
			for range 8 {
				size := window()
				p.body(id, size)
				_, _ = io.CopyN(io.Discard, s, int64(size))
				sent += size
			}
			if i == 0 && window() < 3<<20 || window() < ownWindow/2 {
				t.Fatalf("response %d has a window of %d", i, window())
			}
			streams, total = append(streams, s), total+window()
		}
		for _, s := range streams {
			s.Close()
		}
		if total > allowanceSize+MaxStreams*ownWindow || allowance.lent != 0 {
			t.Errorf("the windows added up to %d, and %d is still lent", total, allowance.lent)
		}
	})
}
