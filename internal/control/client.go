//go:build linux

package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/registry"
)

// replyTimeout is far longer than the largest reload.
const replyTimeout = 30 * time.Second

// ErrNoDaemon is the error for a guard whose daemon does not answer.
var ErrNoDaemon = errors.New("its daemon is not running")

// StoppedError is the error for a daemon that a signal has stopped, as Ctrl-Z does.
type StoppedError struct {
	Guard string
	PID   int
}

func (e *StoppedError) Error() string {
	return fmt.Sprintf("%s: its daemon is stopped, so lookups hang; resume it with `fg`, or `sudo kill -CONT %d`", e.Guard, e.PID)
}

func isStopped(conn *net.UnixConn) (pid int, stopped bool) {
	peer, err := peerOf(conn)
	if err != nil {
		return 0, false
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", peer.Pid))
	return int(peer.Pid), bytes.Contains(status, []byte("\nState:\tT"))
}

// Call sends one request to a guard's daemon. A refusal comes back as an error.
func Call(guard registry.Entry, request Request) (Reply, error) {
	stream, reply, err := Open(guard, request)
	if err == nil {
		stream.Close()
	}
	return reply, err
}

// Stream is what follows a reply.
type Stream struct {
	conn    net.Conn
	decoder *json.Decoder
}

// Open is Call for a request whose reply has events after it.
func Open(guard registry.Entry, request Request) (_ *Stream, reply Reply, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: guard.Socket()})
	if errors.Is(err, fs.ErrPermission) {
		return nil, reply, fmt.Errorf("%s: %w: use sudo, or join the group %s", guard.Name, fs.ErrPermission, registry.ReadersGroup)
	} else if err != nil {
		return nil, reply, fmt.Errorf("%s: %w; start it with `%s`", guard.Name, ErrNoDaemon, guard.Restart())
	}
	if pid, stopped := isStopped(conn); stopped {
		conn.Close()
		return nil, reply, &StoppedError{guard.Name, pid}
	}
	stream := &Stream{conn, json.NewDecoder(conn)}
	if err = stream.exchange(request, &reply); err != nil {
		err = fmt.Errorf("%s: %w, or does not answer: %w", guard.Name, ErrNoDaemon, err)
	} else if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if err != nil {
		conn.Close()
		return nil, reply, err
	}
	return stream, reply, nil
}

func (s *Stream) exchange(request Request, reply *Reply) error {
	return errors.Join(
		s.conn.SetDeadline(time.Now().Add(replyTimeout)),
		json.NewEncoder(s.conn).Encode(request),
		s.decoder.Decode(reply),
		s.conn.SetDeadline(time.Time{}),
	)
}

// Next waits for an event.
func (s *Stream) Next() (e event.Event, err error) {
	err = s.decoder.Decode(&e)
	return e, err
}

// Close ends the stream.
func (s *Stream) Close() { s.conn.Close() }
