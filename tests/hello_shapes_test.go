package tests

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/tests/lab"
)

// A delivery puts a hello on the wire in its own way.
type delivery func(conn net.Conn, hello []byte) error

// shapedConn hands its first write, which is the hello, to a delivery.
type shapedConn struct {
	net.Conn
	deliver delivery
}

func (c *shapedConn) Write(p []byte) (int, error) {
	if deliver := c.deliver; deliver != nil {
		c.deliver = nil
		return len(p), deliver(c.Conn, p)
	}
	return c.Conn.Write(p)
}

func inWritesOf(size int) delivery {
	return func(conn net.Conn, hello []byte) error {
		for piece := range slices.Chunk(hello, size) {
			// MSG_EOR keeps TCP from joining the pieces again.
			if err := send(conn, piece, unix.MSG_EOR); err != nil {
				return err
			}
		}
		return nil
	}
}

func send(conn net.Conn, data []byte, flags int) error {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		err = unix.Send(int(fd), data, flags|unix.MSG_NOSIGNAL)
		return !errors.Is(err, unix.EAGAIN)
	})
	return errors.Join(waitErr, err)
}

func inRecordsOf(size int, then delivery) delivery {
	return func(conn net.Conn, hello []byte) error {
		var records []byte
		for piece := range slices.Chunk(hello[5:], size) {
			records = append(binary.BigEndian.AppendUint16(append(records, hello[:3]...), uint16(len(piece))), piece...)
		}
		return then(conn, records)
	}
}

func whole(conn net.Conn, hello []byte) error {
	_, err := conn.Write(hello)
	return err
}

func cutInsideTheName(conn net.Conn, hello []byte) error {
	cut := bytes.Index(hello, []byte(".test")) - 2
	return errors.Join(send(conn, hello[:cut], unix.MSG_EOR), send(conn, hello[cut:], 0))
}

func bySendfile(conn net.Conn, hello []byte) error {
	const path = lab.Dir + "/hello"
	if err := os.WriteFile(path, hello, 0o600); err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return onSocket(conn, func(fd int) error {
		_, err := unix.Sendfile(fd, int(file.Fd()), nil, len(hello))
		return err
	})
}

func byZeroCopy(conn net.Conn, hello []byte) error {
	err := onSocket(conn, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ZEROCOPY, 1) })
	return errors.Join(err, send(conn, hello, unix.MSG_ZEROCOPY))
}

// withUrgentByte marks a byte that a receiver takes out of the stream.
func withUrgentByte(conn net.Conn, hello []byte) error {
	return errors.Join(send(conn, hello[:20], unix.MSG_OOB), send(conn, hello[20:], 0))
}

// rewriteExtensions lets edit change the extensions of a hello that is in one record.
// The client's transcript no longer fits, so only the server's first reply can be awaited.
func rewriteExtensions(hello []byte, edit func(extensions [][]byte) [][]byte) []byte {
	at := 5 + 4 + 2 + 32                               // Headers, version and random.
	at += 1 + int(hello[at])                           // Session.
	at += 2 + int(binary.BigEndian.Uint16(hello[at:])) // Cipher suites.
	at += 1 + int(hello[at])                           // Compression.
	var extensions [][]byte
	for rest := hello[at+2:]; len(rest) > 0; {
		size := 4 + int(binary.BigEndian.Uint16(rest[2:]))
		extensions, rest = append(extensions, rest[:size]), rest[size:]
	}
	out := slices.Concat(append([][]byte{hello[:at+2]}, edit(extensions)...)...)
	for _, length := range []int{3, 7, at} {
		binary.BigEndian.PutUint16(out[length:], uint16(len(out)-length-2))
	}
	return out
}

// helloFor returns Go's post-quantum hello. Its first extension is the name, if there is one.
func helloFor(name string) (hello []byte) {
	config := lab.TLSConfig(name)
	config.InsecureSkipVerify = name == ""
	near, _ := net.Pipe()
	_ = tls.Client(&shapedConn{near, func(_ net.Conn, p []byte) error { hello = bytes.Clone(p); return io.EOF }}, config).Handshake()
	return hello
}

// offer sends a hello, and waits for the first byte of a reply.
func offer(conn net.Conn, deliver delivery, hello []byte) error {
	if err := deliver(conn, hello); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 1))
	return err
}

// reconnect dissolves a socket's connection and makes a new one on the same socket.
func reconnect(conn net.Conn, addr netip.Addr, port int) error {
	return onSocket(conn, func(fd int) error {
		nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
			return errno
		}
		if err := unix.Connect(fd, sockaddr(addr, port)); !errors.Is(err, unix.EINPROGRESS) {
			return err
		}
		return nil
	})
}

// bytesTo counts the TCP data that came to a port.
func bytesTo(wire *lab.Capture, port uint16) (total int) {
	for _, p := range wire.Packets() {
		if p.Protocol == unix.IPPROTO_TCP && binary.BigEndian.Uint16(p.Payload[2:]) == port {
			total += len(p.Payload) - 4*int(p.Payload[12]>>4)
		}
	}
	return total
}
