package loader

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/tests/lab"
)

// These helpers give the hooks real traffic with nothing but a loopback device, as a guest has.

// publicAddress gives the lab's loopback device one more address.
func publicAddress(t *testing.T, last byte) netip.Addr {
	t.Helper()
	addr := netip.AddrFrom4([4]byte{192, 0, 2, last})
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo:" + addr.String())
	must(t, err)
	must(t, request.SetInet4Addr(addr.AsSlice()))
	must(t, unix.IoctlIfreq(fd, unix.SIOCSIFADDR, request))
	return addr
}

// echoServer is outside the guard. It keeps all that reaches it.
type echoServer struct {
	at       netip.AddrPort
	mu       sync.Mutex
	received []byte
}

func newEchoServer(t *testing.T, addr netip.Addr) *echoServer {
	t.Helper()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	s := &echoServer{at: listener.Addr().(*net.TCPAddr).AddrPort()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(io.MultiWriter(s, conn), struct{ io.Reader }{conn})
			}()
		}
	}()
	return s
}

func (s *echoServer) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received = append(s.received, data...)
	return len(data), nil
}

func (s *echoServer) seen() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.received)
}

// agentSockets makes sockets that belong to a cgroup, by moving this process there for a moment.
func agentSockets(t *testing.T, group cgroup.Group, kind, count int) (sockets []agentSocket) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(group.Path, "cgroup.procs"), []byte("0"), 0))
	defer func() { must(t, os.WriteFile(filepath.Join(lab.CgroupRoot, "cgroup.procs"), []byte("0"), 0)) }()
	patience := unix.NsecToTimeval(int64(lab.Patience))
	for range count {
		fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		must(t, unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &patience))
		t.Cleanup(func() {
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}) // so that nothing queued outlives the guard
			unix.Close(fd)
		})
		sockets = append(sockets, agentSocket(fd))
	}
	return sockets
}

type agentSocket int

// again repeats a call that one of the runtime's signals has interrupted.
func again(call func() error) error {
	for {
		if err := call(); err != unix.EINTR && err != unix.EALREADY { //nolint:errorlint // system calls return these bare
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

func (s agentSocket) connect(to netip.AddrPort) error {
	return again(func() error {
		return unix.Connect(int(s), &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
	})
}

func (s agentSocket) send(data []byte) error {
	return again(func() error { return unix.Send(int(s), data, unix.MSG_NOSIGNAL) })
}

// echo sends data, and waits until it has all come back.
func (s agentSocket) echo(data []byte) error {
	err := s.send(data)
	for left := len(data); left > 0 && err == nil; {
		err = again(func() error {
			n, err := unix.Read(int(s), make([]byte, left))
			if left -= max(n, 0); n == 0 {
				return io.EOF
			}
			return err
		})
	}
	return err
}

func (s agentSocket) state(t *testing.T, guard *Guard) *SocketState {
	t.Helper()
	var state SocketState
	must(t, guard.maps["sockets"].Lookup(int32(s), &state.raw))
	return &state
}

func helloFor(name string) []byte {
	return inRecords(helloMessage(&tls.Config{ServerName: name, CurvePreferences: []tls.CurveID{tls.X25519}}), 16384)
}
