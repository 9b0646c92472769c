package relay

import (
	"io"

	"github.com/egressd/egressd/internal/gateway/relay/h2"
)

// serveHTTP2 serves a client whose handshake is done.
func (s *session) serveHTTP2() error {
	if err := h2.ReadPreface(s.client); err != nil {
		if isDeparture(err) {
			s.reportSilence()
		}
		return err
	}
	s.liftLimit()
	m := newMultiplexer(s)
	s.mu.Lock()
	s.multiplexer = m
	s.mu.Unlock()
	err := h2.Serve(heardLink{s.client, s}, &s.relay.allowance, s.serveStream)
	m.release()
	if h2.IsFault(err) {
		return errHangUp // a reset could overtake the frame that names the fault
	}
	return io.EOF
}

// heardLink is a client's link whose traffic marks its session as busy.
type heardLink struct {
	*link
	session *session
}

func (h heardLink) Read(into []byte) (int, error) {
	n, err := h.link.Read(into)
	if h.session.heard(); err != nil && h.session.retired.Load() {
		err = h2.ErrRetired
	}
	return n, err
}

func (h heardLink) Write(data []byte) (int, error) {
	h.session.heard()
	return h.link.Write(data)
}
