package h2

import (
	"bytes"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// metered is a transport that adds up the memory declared to it.
type metered struct {
	net.Conn
	held atomic.Int64
}

func (m *metered) Hold(bytes int) { m.held.Add(int64(bytes)) }

func (*metered) Pause() {}

// seen is what a test needs of a frame.
type seen struct {
	kind   http2.FrameType
	stream uint32
	number uint32 // the error code, the increment, or the length of the data
}

// peer plays the other end of a connection, frame by frame. It must run inside synctest.Test.
type peer struct {
	*http2.Framer
	conn      net.Conn
	transport *metered
	block     bytes.Buffer
	encoder   *hpack.Encoder

	mu     sync.Mutex
	frames []seen
}

func newPeer(t *testing.T) *peer {
	near, far := net.Pipe()
	p := &peer{Framer: http2.NewFramer(near, near), conn: near, transport: &metered{Conn: far}}
	p.AllowIllegalWrites, p.encoder = true, hpack.NewEncoder(&p.block)
	t.Cleanup(func() { near.Close() })
	return p
}

// deafClient is a peer that reads nothing.
func deafClient(t *testing.T, handler Handler) *peer {
	p := newPeer(t)
	go func() {
		_ = Serve(p.transport, &Allowance{}, handler)
		p.transport.Close()
	}()
	_ = p.WriteSettings()
	return p
}

func newClient(t *testing.T, handler Handler) *peer {
	p := deafClient(t, handler)
	go p.listen()
	return p
}

func newServer(t *testing.T, allowance *Allowance, settings ...http2.Setting) (*peer, *Conn) {
	p := newPeer(t)
	c := NewClient(p.transport, allowance)
	if err := ReadPreface(p.conn); err != nil {
		t.Fatal(err)
	}
	go p.listen()
	_ = p.WriteSettings(settings...)
	synctest.Wait()
	return p, c
}

func (p *peer) listen() {
	for {
		frame, err := p.ReadFrame()
		if err != nil {
			return
		}
		s := seen{kind: frame.Header().Type, stream: frame.Header().StreamID}
		switch f := frame.(type) {
		case *http2.GoAwayFrame:
			s.number = uint32(f.ErrCode)
		case *http2.RSTStreamFrame:
			s.number = uint32(f.ErrCode)
		case *http2.WindowUpdateFrame:
			s.number = f.Increment
		case *http2.DataFrame:
			s.number = f.Length
		}
		p.mu.Lock()
		p.frames = append(p.frames, s)
		p.mu.Unlock()
	}
}

func (p *peer) all() []seen {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.frames)
}

// sum adds up the numbers of one kind of frame on a stream.
func (p *peer) sum(kind http2.FrameType, stream uint32) (sum int) {
	for _, s := range p.all() {
		if s.kind == kind && s.stream == stream {
			sum += int(s.number)
		}
	}
	return sum
}

// encode takes names and values in turn.
func (p *peer) encode(fields ...string) []byte {
	p.block.Reset()
	for pair := range slices.Chunk(fields, 2) {
		_ = p.encoder.WriteField(Field{Name: pair[0], Value: pair[1]})
	}
	return p.block.Bytes()
}

func (p *peer) head(id uint32, end bool, fields ...string) error {
	return p.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndStream: end, EndHeaders: true, BlockFragment: p.encode(fields...)})
}

func (p *peer) request(id uint32, end bool, fields ...string) error {
	return p.head(id, end, append([]string{":method", "POST", ":scheme", "https", ":path", "/"}, fields...)...)
}

// body sends size bytes in frames of the largest size.
func (p *peer) body(id uint32, size int) {
	for frame := range slices.Chunk(make([]byte, size), maxFrame) {
		_ = p.WriteData(id, false, frame)
	}
}

func stall(s *Stream, _ *Request) { <-s.Context().Done() }
