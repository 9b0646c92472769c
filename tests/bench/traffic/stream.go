//go:build linux

package traffic

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"

	"golang.org/x/sys/unix"
)

// hello returns Go's own first flight, some 1.5 KB with its post-quantum key. Nothing more of TLS
// is spoken: cryptography would hide the differences.
func hello(name string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() { _ = tls.Client(near, &tls.Config{ServerName: name}).Handshake() }()
	n, _ := far.Read(buffer)
	return bytes.Clone(buffer[:n])
}

// credentials is the header for a proxy that has put a password in the environment.
func credentials() string {
	proxy, err := url.Parse(os.Getenv("HTTPS_PROXY"))
	if err != nil || proxy.User == nil {
		return ""
	}
	password, _ := proxy.User.Password()
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)) + "\r\n"
}

func isOK(response []byte) bool { return bytes.HasPrefix(response, []byte("HTTP/1.1 200")) }

// opener returns what connects to the server, through the tunnel if there is one.
func (j Job) opener() func() (socket, error) {
	request := fmt.Appendf(nil, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n%s\r\n", j.Tunnel, credentials())
	return func() (socket, error) {
		s, err := dial(unix.SOCK_STREAM, j.To)
		if err != nil || j.Tunnel == "" {
			return s, err
		}
		response, err := s.ask(request)
		if err == nil && !isOK(response) {
			err = fmt.Errorf("the proxy said %.200q", response)
		}
		return s, err
	}
}

func (j Job) connect() (float64, error) {
	open, first := j.opener(), hello(j.Name)
	return j.typical(func() (socket, error) {
		s, err := open()
		if err == nil {
			_, err = s.ask(first)
		}
		return s, err
	})
}

func (j Job) transfer() (float64, error) {
	s, err := j.opener()()
	defer s.close()
	if err == nil {
		_, err = s.send(hello(j.Name))
	}
	if err != nil {
		return 0, err
	}
	perSecond, err := j.rate(func() (int, error) {
		if j.Kind == Upload {
			return s.send(buffer)
		}
		data, err := s.receive()
		return len(data), err
	})
	// A reset spares the next job what is still in the buffers.
	return perSecond * 8 / 1e9, errors.Join(err, unix.SetsockoptLinger(int(s), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
}

func (j Job) roundTrips() (float64, error) {
	message := make([]byte, 64)
	open, first := j.opener(), hello(j.Name)
	if j.Kind == Datagrams {
		open, first = func() (socket, error) { return dial(unix.SOCK_DGRAM, j.To) }, message
	}
	s, err := open()
	defer s.close()
	if err == nil {
		err = s.echo(first)
	}
	if err != nil {
		return 0, err
	}
	microseconds, err := j.typical(func() (socket, error) { return noSocket, s.echo(message) })
	return 1e6 / microseconds, err
}

func (j Job) refusals() (float64, error) {
	var count uint16
	return j.rate(func() (int, error) {
		count++
		s, err := dial(unix.SOCK_STREAM, netip.AddrPortFrom(j.To.Addr(), 10000+count%50000))
		s.close()
		if !errors.Is(err, unix.EPERM) {
			return 0, errors.Join(errors.New("a connection was not refused by the guard"), err)
		}
		return 1, nil
	})
}
