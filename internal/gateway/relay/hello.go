package relay

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"

	"github.com/egressd/egressd/policy"
)

const (
	// maxHello counts the headers of the hello's records too.
	maxHello        = 16 << 10
	alertRecord     = 21
	handshakeRecord = 22
	recordHeader    = 5
	messageHeader   = 4

	errBadHello unreadable = "the TLS hello is malformed, is over 16 KiB, or does not name one host"
)

var errHelloRead = errors.New("the hello has been read")

// opensTLS counts an alert too: servers skip a warning and read the hello behind it.
func opensTLS(first byte) bool { return first == handshakeRecord || first == alertRecord }

// readHello waits for a whole ClientHello and returns the host that it names. It passes nothing.
func readHello(in *stream) (string, error) {
	records, err := gatherHello(in)
	if err != nil {
		return "", err
	}
	var name string
	_ = tls.Server(recording{from: bytes.NewReader(records)}, &tls.Config{
		MinVersion: tls.VersionTLS12, // never negotiated: the handshake stops at the hello
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).Handshake()
	if name == "" || !isPlainHost(name) {
		return "", errBadHello
	}
	return name, nil
}

// gatherHello returns the records of the first handshake message. crypto/tls could wait for them
// itself, but would hold several times the memory for each half-sent hello.
func gatherHello(in *stream) ([]byte, error) {
	var header []byte // of the message, which records may split
	for size, payload := 0, 0; ; {
		records, err := in.peek(size + recordHeader)
		if err != nil {
			return nil, err
		}
		length := int(binary.BigEndian.Uint16(records[size+3:]))
		if records[size] != handshakeRecord || length == 0 || size+recordHeader+length > maxHello {
			return nil, errBadHello
		}
		size, payload = size+recordHeader+length, payload+length
		if records, err = in.peek(size); err != nil {
			return nil, err
		}
		header = append(header, records[size-length:][:min(length, messageHeader-len(header))]...)
		if len(header) < messageHeader {
			continue
		}
		switch whole := messageHeader + int(binary.BigEndian.Uint32(header)&0xffffff); {
		case payload == whole:
			return records, nil
		case payload > whole, whole > maxHello:
			return nil, errBadHello
		}
	}
}

// recording is as much of a connection as a handshake uses before it has read the hello.
type recording struct {
	net.Conn
	from io.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.from.Read(p) }
func (recording) Write(p []byte) (int, error)  { return len(p), nil }

func sameHost(a, b string) bool {
	nameA, addrA, errA := policy.ParseHost(a)
	nameB, addrB, errB := policy.ParseHost(b)
	return errA == nil && errB == nil && nameA == nameB && addrA == addrB
}
