//go:build linux

package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/registry"
)

// predecessor is the successor's end of a handover.
type predecessor struct{ conn *net.UnixConn }

// findPredecessor returns nil if no process offers the guard. The one that does goes on serving until take.
func findPredecessor(entry registry.Entry) *predecessor {
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: entry.HandoverSocket()})
	if err != nil {
		return nil
	}
	return &predecessor{conn}
}

// take has the predecessor stop, and returns its files.
func (p *predecessor) take() (got inheritance, _ error) {
	_ = p.conn.SetDeadline(time.Now().Add(handoverPatience)) // fails only where the calls below will
	_, err := p.conn.Write([]byte{handoverTake})
	for err == nil {
		var kind byte
		var file *os.File
		switch kind, file, err = p.receive(); kind {
		case handoverClaim:
			got.claim = file
		case handoverControl:
			got.control = file
		case handoverListener:
			got.listeners = append(got.listeners, file)
		case handoverEnd:
			return got, nil
		default: // a later release may pass more
			file.Close()
		}
	}
	got.closeSockets()
	got.claim.Close()
	return inheritance{}, fmt.Errorf("take the guard over from its daemon: %w", err)
}

func (p *predecessor) receive() (kind byte, _ *os.File, _ error) {
	message, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	size, rightsSize, flags, _, err := p.conn.ReadMsgUnix(message, rights)
	if err != nil || size == 0 || flags&unix.MSG_CTRUNC != 0 {
		return 0, nil, errors.Join(err, errors.New("its sockets did not arrive"))
	}
	controls, err := unix.ParseSocketControlMessage(rights[:rightsSize])
	if err != nil || len(controls) == 0 {
		return message[0], nil, err
	}
	fds, err := unix.ParseUnixRights(&controls[0])
	if err != nil {
		return 0, nil, err
	}
	return message[0], os.NewFile(uintptr(fds[0]), "inherited"), nil
}

// conclude tells the predecessor whether this process serves. If not, that one goes on.
func (p *predecessor) conclude(serving bool) {
	if serving {
		_ = p.conn.SetDeadline(time.Time{})
		_, _ = p.conn.Write([]byte{handoverDone}) // it may have died
	}
	p.conn.Close()
}
