package relay

import (
	"bytes"
	"time"
)

// readAhead is how far past the end of a TLS record one system call may read. A small record then
// takes one call, and so does each of a run of large ones.
const readAhead = 2 << 10

// wire is a link as crypto/tls sees it. It hands over one record at a time: given more, crypto/tls
// grows its buffer to three times a record's size, and never gives that back.
type wire struct {
	socket
	link *link

	ahead      bytes.Buffer // read, and not handed over yet
	headerSeen int          // of the current record
	left       int          // of its body

	polling bool    // TLS is reading for poll, and must not wait,
	fd      uintptr // on this descriptor

	// TLS keeps a buffer of the largest size that it has read into, and one for the records that
	// have brought no data yet, such as the parts of an endless handshake message.
	capacity, fruitless, peak int
}

// startTLS returns the connection to give to crypto/tls, which begins with the bytes in early.
func (l *link) startTLS(early []byte) *wire {
	l.wire = &wire{socket: l.conn, link: l}
	l.wire.ahead.Write(early)
	l.Hold(tlsCost + len(early))
	return l.wire
}

func (w *wire) Write(data []byte) (int, error) { return w.link.send(data) }

func (w *wire) Read(into []byte) (n int, err error) {
	if w.capacity = max(w.capacity, len(into)); w.fruitless > w.capacity && !w.polling {
		w.link.Pause()
	}
	if w.ahead.Len() > 0 {
		n = copy(into, w.ahead.Next(w.advance(w.ahead.Bytes()[:min(w.ahead.Len(), len(into))])))
	} else {
		var received int
		received, err = w.receive(into[:min(len(into), w.left+readAhead)])
		n = w.advance(into[:received])
		w.ahead.Write(into[n:received])
	}
	w.fruitless += n
	w.link.raise(&w.peak, w.capacity+w.ahead.Cap()+2*max(0, w.fruitless-w.capacity))
	return n, err
}

func (w *wire) receive(into []byte) (int, error) {
	if w.polling {
		return w.link.receive(w.fd, into)
	}
	n, err := w.socket.Read(into)
	w.link.meter.Load().add(0, int64(n))
	return n, err
}

// advance takes from data as much as belongs to the current record, and returns how much that is.
func (w *wire) advance(data []byte) (n int) {
	for ; w.headerSeen < recordHeader; n, w.headerSeen = n+1, w.headerSeen+1 {
		if n == len(data) {
			return n
		}
		w.left = (w.left<<8 | int(data[n])) & 0xffff // a header ends with the length
	}
	body := min(w.left, len(data)-n)
	if w.left -= body; w.left == 0 {
		w.headerSeen = 0
	}
	return n + body
}

// SetWriteDeadline does nothing. crypto/tls would give its closing alert five seconds, and a slow
// reader would then take a whole download for a cut one.
func (*wire) SetWriteDeadline(time.Time) error { return nil }
