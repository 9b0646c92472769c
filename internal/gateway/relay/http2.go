package relay

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
)

var (
	// A client is on loopback, so small windows do not slow its uploads.
	http2Limits = &http.HTTP2Config{
		MaxConcurrentStreams: maxStreamsEach, MaxReadFrameSize: recordSize,
		MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 512 << 10,
	}
	// The library's log would quote what the agent sent.
	noLog = log.New(io.Discard, "", 0)
)

// serveHTTP2 has net/http serve the client, whose handshake is done.
func (s *session) serveHTTP2() error {
	first := make([]byte, 1)
	if _, err := s.client.tls.Read(first); err != nil {
		if isDeparture(err) {
			s.reportSilence()
		}
		return err
	}
	s.liftLimit()
	m := s.borrowMultiplexer()
	server := &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serveStream(w, r, m) }),
		BaseContext: func(net.Listener) context.Context { return s.ctx },
		Protocols:   &http.Protocols{}, HTTP2: http2Limits, MaxHeaderBytes: maxHead, ErrorLog: noLog,
		DisableGeneralOptionsHandler: true,
	}
	server.Protocols.SetUnencryptedHTTP2(true) // net/http does not see the TLS
	_ = server.Serve(newLoneListener(s.client.tls, first))
	s.inflight.endStreams()
	s.releaseMultiplexer()
	return io.EOF
}

// loneListener gives a server one connection, and ends when the server has closed it.
type loneListener struct{ conns chan net.Conn }

func newLoneListener(conn net.Conn, unread []byte) loneListener {
	l := loneListener{make(chan net.Conn, 1)}
	l.conns <- &loneConn{Conn: conn, unread: unread, closed: sync.OnceFunc(func() { close(l.conns) })}
	return l
}

func (l loneListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (loneListener) Close() error   { return nil }
func (loneListener) Addr() net.Addr { return &net.TCPAddr{} }

type loneConn struct {
	net.Conn
	unread []byte
	closed func()
}

func (c *loneConn) Read(into []byte) (int, error) {
	if n := copy(into, c.unread); n > 0 {
		c.unread = c.unread[n:]
		return n, nil
	}
	return c.Conn.Read(into)
}

func (c *loneConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
