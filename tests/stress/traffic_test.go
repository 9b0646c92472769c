//go:build stress

package stress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/egressd/egressd/tests/lab"
)

const (
	// workPause leaves the processor to the fault under test.
	workPause = 5 * time.Millisecond
	// trespassPatience is short because, with no daemon, a refused hello hangs.
	trespassPatience = 50 * time.Millisecond
)

// keepWorking starts the allowed work that needs no daemon: streams that stay open, and new
// connections to an address that has been looked up.
func (s *scene) keepWorking() {
	s.t.Helper()
	listedHello := hello("listed.test")
	for _, stream := range []struct {
		network string
		port    int
	}{{"tcp4", echoPort}, {"tcp6", echoPort}, {"tcp4", streamPort}} {
		conn, err := s.guard.Dial(stream.network, fmt.Sprint("listed.test:", stream.port))
		must(s.t, err)
		if stream.port == echoPort {
			must(s.t, echo(conn, listedHello, lab.Patience))
		}
		s.keep(fmt.Sprint("the stream to ", conn.RemoteAddr()), workPause, func() error {
			return echo(conn, []byte("still here"), lab.Patience)
		})
	}
	s.keep("new connections", workPause, func() error {
		return visit(s.guard.Dialer(), "tcp", lab.At(s.listed.V4, echoPort), listedHello, lab.Patience)
	})
}

// hello returns a real TLS ClientHello. It offers protocols, which is how one carries the marker.
func hello(name string, protocols ...string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name, NextProtos: protocols}).Handshake() }()
	buffer := make([]byte, 16<<10)
	n, _ := server.Read(buffer) // A pipe hands over one write whole.
	return buffer[:n]
}

// echo makes one round trip to an echo server.
func echo(conn net.Conn, message []byte, patience time.Duration) error {
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	if _, err := conn.Write(message); err != nil {
		return err
	}
	reply := make([]byte, len(message))
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	if !bytes.Equal(reply, message) {
		return fmt.Errorf("sent %q and got %q back", message, reply)
	}
	return nil
}

// visit is echo on a connection of its own.
func visit(dialer *net.Dialer, network, address string, message []byte, patience time.Duration) error {
	dialer.Timeout = patience
	conn, err := dialer.Dial(network, address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return echo(conn, message, patience)
}

// upgrade turns a connection to the world's HTTPS server into one to an echo server.
func upgrade(t *testing.T, conn net.Conn, name string) net.Conn {
	t.Helper()
	secure := tls.Client(conn, lab.TLSConfig(name))
	_, err := fmt.Fprintf(secure, "GET /upgrade HTTP/1.1\r\nHost: %s\r\n\r\n", name)
	must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(secure), nil)
	must(t, err)
	must(t, reply.Body.Close())
	return secure
}
