package h2

import (
	"sync"

	"golang.org/x/net/http2"
)

// All that a window lets a peer send must be held if the other side of the relay stops reading, and
// yet a transfer from afar is fast only with a large window. So each stream has a small one of its
// own, and borrows the rest once it is being read.
const (
	// connWindow never holds a peer back, so a stalled stream cannot starve the others.
	connWindow = 1 << 30
	// allowanceSize is what all streams together may borrow.
	allowanceSize = 8 << 20
	// firstLoan is the most that a stream borrows at first. It can add what it has delivered, so
	// quiet streams leave the allowance to busy ones.
	firstLoan = 96 << 10
	// shareOfRest limits a loan to a part of what the others have left, so that some always remains.
	// It applies once half of the allowance is lent, so a lone transfer can have that half.
	shareOfRest = 8
)

// Allowance is the memory that the streams on any number of connections share for their windows.
// The zero value is ready for use.
type Allowance struct {
	// Room, if set, returns how much memory can be spared at the moment. It must not block.
	Room func() int

	mu   sync.Mutex
	lent int
}

// renew replaces a loan with a fair one of at least needed bytes, and otherwise at most wanted.
func (a *Allowance) renew(loan, needed, wanted int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	size := allowanceSize
	if a.Room != nil {
		size = min(size, a.Room())
	}
	a.lent -= loan
	loan = max(needed, min(wanted, max(size/2-a.lent, (size-a.lent)/shareOfRest)))
	a.lent += loan
	return loan
}

// count notes received data, and keeps the connection's window open.
func (c *Conn) count(size int) {
	if c.received += size; c.received >= connWindow/2 {
		c.queueNumbers(http2.FrameWindowUpdate, 0, uint32(c.received))
		c.received = 0
	}
}

// isOverdrawn reports whether the peer has sent more than it may. It may go by the default window
// before it has seen our settings, and Go's client sometimes delivers such data after acknowledging them.
func (s *Stream) isOverdrawn() bool { return s.credit < s.conn.limits.ownWindow-defaultWindow }

// replenish grants what has been read of the stream's window, once that is a quarter of it.
func (s *Stream) replenish() {
	if s.credit+s.in.size <= s.window-s.window/4 {
		s.grant()
	}
}

func (s *Stream) loan() int { return s.window - s.conn.limits.ownWindow }

func (s *Stream) grant() {
	if s.readErr != nil {
		return
	}
	l, promised := s.conn.limits, s.credit+s.in.size
	wanted := int(min(firstLoan+s.received, int64(l.maxLoan)))
	s.window = l.ownWindow + s.conn.allowance.renew(s.loan(), max(0, promised-l.ownWindow), wanted)
	if grant := s.window - promised; grant > 0 {
		s.credit += grant
		s.conn.queueNumbers(http2.FrameWindowUpdate, s.id, uint32(grant))
	}
}
