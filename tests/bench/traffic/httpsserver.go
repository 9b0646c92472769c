//go:build linux

package traffic

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// SecurePort is where ServeSecure listens.
const SecurePort = 9443

// Token is the made-up credential that ServeSecure wants.
const Token = "tok_MadeUpForTheBenchmark0123456789abcde"

var (
	securePage     = bytes.Repeat([]byte("0123456789abcdef"), 64)
	secureResponse = fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n%s", len(securePage), securePage)
)

// ServeSecure serves HTTP/1.1 in TLS with the certificate and key in a PEM file, and writes a line
// to ready once it listens.
func ServeSecure(certificateFile string, ready io.Writer) error {
	certificate, err := tls.LoadX509KeyPair(certificateFile, certificateFile)
	if err != nil {
		return err
	}
	listener, err := tls.Listen("tcp", netip.AddrPortFrom(Server, SecurePort).String(),
		&tls.Config{Certificates: []tls.Certificate{certificate}, DynamicRecordSizingDisabled: true})
	if err != nil {
		return err
	}
	for i, protocol := range []string{"http/1.1", "h2"} {
		hoarders, err := tls.Listen("tcp", netip.AddrPortFrom(Server, HoardPort+uint16(i)).String(),
			&tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{protocol}})
		if err != nil {
			return err
		}
		server := &http.Server{Handler: http.HandlerFunc(answerHoarder), ErrorLog: log.New(io.Discard, "", 0)}
		go func() { _ = server.Serve(hoarders) }()
	}
	_, _ = rand.NewChaCha8([32]byte{}).Read(buffer)
	_, _ = fmt.Fprintln(ready, "listening")
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for in := bufio.NewReader(conn); answerSecure(conn, in) == nil; { //nolint:revive // the condition does the work
			}
		}()
	}
}

func answerSecure(conn net.Conn, in *bufio.Reader) error {
	line, err := in.ReadSlice('\n')
	download, events, signedIn := bytes.Contains(line, []byte("/download")), bytes.Contains(line, []byte("/events")), false
	for err == nil && len(line) > len("\r\n") {
		line, err = in.ReadSlice('\n')
		signedIn = signedIn || bytes.Contains(line, []byte(Token))
	}
	switch {
	case err != nil:
	case !signedIn:
		_, err = io.WriteString(conn, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
	case download:
		for _, err = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n"); err == nil; {
			_, err = conn.Write(buffer)
		}
	case events:
		_, err = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
		for ; err == nil; time.Sleep(time.Millisecond) {
			event := fmt.Sprintf("data: %d\n\n", time.Now().UnixNano())
			_, err = fmt.Fprintf(conn, "%x\r\n%s\r\n", len(event), event)
		}
	default:
		_, err = conn.Write(secureResponse)
	}
	return err
}
