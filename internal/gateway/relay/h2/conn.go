// Package h2 is HTTP/2 for a relay, in the roles of server and client. x/net/http2 parses the frames
// and compresses the heads. This package keeps the streams and their flow control.
//
// It differs from net/http in what a relay needs: heads stay lists of fields, the frames of many
// streams leave in one write, buffers exist only while they hold bytes, and all memory is declared.
//
// A connection has one goroutine that receives and one that sends. Its mutex guards its streams too,
// and is never held across I/O. A peer that floods the connection only makes the receiver wait.
package h2

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// MaxStreams is how many streams may be open on one connection.
	MaxStreams = 100

	// These are fixed by RFC 9113, or are its defaults, which this package never changes.
	maxFrame      = 16 << 10
	defaultWindow = 1<<16 - 1
	maxWindow     = math.MaxInt32
	tableSize     = 4 << 10

	// connCost is the memory of a connection: the sender's stack, and HPACK's two tables.
	connCost = 24 << 10
	// farewellPatience is how long a peer has to take the last frames of a connection.
	farewellPatience = time.Second
)

var (
	// ErrRefused says that the server has not acted on a request, so that it can be sent again.
	ErrRefused = errors.New("the server refused the stream")
	// ErrCut says that a stream was reset, or lost its connection.
	ErrCut = errors.New("the stream was cut")
	// ErrRetired is for a transport's Read to end a connection with a GOAWAY, which tells a client which
	// of its requests it can send again.
	ErrRetired error = http2.ConnectionError(http2.ErrCodeNo)
)

// ResetError is an ErrCut with the code that the peer gave.
type ResetError http2.ErrCode

func (e ResetError) Error() string { return "the peer reset the stream: " + http2.ErrCode(e).String() }

func (ResetError) Unwrap() error { return ErrCut }

// Memory is told of the bytes that are taken, and with a negative number of those given back.
// Hold must not block.
type Memory interface{ Hold(bytes int) }

// Transport is the connection under HTTP/2. Once a write has failed, reads must fail too.
type Transport interface {
	io.ReadWriteCloser
	Memory
	// Pause waits while memory is short.
	Pause()
}

// Conn is one end of a connection.
type Conn struct {
	transport Transport
	framer    *http2.Framer
	server    *server // nil in a client
	limits    limits
	allowance *Allowance
	settled   chan struct{} // closed once the peer's settings have come, or never will

	mu       sync.Mutex
	queued   sync.Cond // wakes the sender
	changed  sync.Cond // wakes whoever waits for room in out, for a window or for a handler to return
	ended    bool
	draining bool // no more streams may open

	streams  map[uint32]*Stream // those that are open in either direction
	reserved int                // a client's streams, including those that have not sent their head
	lastID   uint32

	out         buffer
	encoder     *hpack.Encoder
	block       headerBlock
	sendWindow  int
	peerWindow  int // what each stream may send at first
	peerStreams int

	received int    // since the connection's window was last renewed
	frames   uint64 // how many the peer has sent
}

// limits is what one role lets its peer send.
type limits struct {
	head int
	// ownWindow is what each stream may hold whatever the others do, and maxLoan what it may borrow.
	ownWindow, maxLoan int
}

func newConn(t Transport, l limits, allowance *Allowance, preface string, own http2.Setting) *Conn {
	c := &Conn{
		transport: t, framer: http2.NewFramer(nil, t), settled: make(chan struct{}), streams: map[uint32]*Stream{},
		out: buffer{memory: t}, sendWindow: defaultWindow, peerWindow: defaultWindow, peerStreams: MaxStreams,
		limits: l, allowance: allowance,
	}
	t.Hold(connCost)
	c.queued.L, c.changed.L, c.encoder = &c.mu, &c.mu, hpack.NewEncoder(&c.block)
	c.framer.ReadMetaHeaders, c.framer.MaxHeaderListSize = hpack.NewDecoder(tableSize, nil), uint32(l.head)
	c.framer.SetMaxReadFrameSize(maxFrame)
	c.framer.SetReuseFrames()

	var settings []byte
	for _, s := range []http2.Setting{
		own, {ID: http2.SettingInitialWindowSize, Val: uint32(l.ownWindow)}, {ID: http2.SettingMaxHeaderListSize, Val: uint32(l.head)},
	} {
		settings = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(settings, uint16(s.ID)), s.Val)
	}
	c.out.write([]byte(preface))
	c.queue(http2.FrameSettings, 0, 0, settings)
	c.queueNumbers(http2.FrameWindowUpdate, 0, connWindow)
	return c
}

// run carries the connection until it fails, and returns why.
func (c *Conn) run() error {
	var sending sync.WaitGroup
	sending.Go(c.send)
	err := c.receive()
	c.end(err)
	defer time.AfterFunc(farewellPatience, func() { _ = c.transport.Close() }).Stop()
	sending.Wait()
	return err
}

// end cuts every stream. The sender stops once it has told the peer of a fault.
func (c *Conn) end(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if code, isFault := errors.AsType[http2.ConnectionError](cause); isFault {
		last := c.lastID
		if c.server == nil {
			last = 0
		}
		c.queueNumbers(http2.FrameGoAway, 0, last, uint32(code))
	}
	c.ended, c.draining = true, true
	for _, s := range c.streams {
		s.fail(ErrCut)
	}
	c.settle()
	c.queued.Signal()
	c.changed.Broadcast()
}

func (c *Conn) isSettled() bool {
	select {
	case <-c.settled:
		return true
	default:
		return false
	}
}

func (c *Conn) settle() {
	if !c.isSettled() {
		close(c.settled)
	}
}
