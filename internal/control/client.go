//go:build linux

package control

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"syscall"
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/host/process"
)

// replyTimeout is far longer than the largest reload.
const replyTimeout = 30 * time.Second

// ReadersGroup may use the control sockets without root.
const ReadersGroup = "egressd"

// Guard is a guard as a client finds it. String is its name.
type Guard interface {
	fmt.Stringer
	Socket() string
	// Restart is the command that starts its daemon.
	Restart() string
}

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

// Call sends one request to a guard's daemon. A refusal comes back as an error.
func Call(guard Guard, request Request) (Reply, error) {
	return CallWaking(guard, request, nil)
}

// Stream is what follows a reply.
type Stream struct {
	conn    net.Conn
	decoder *json.Decoder
}

// CallWaking is Call, but whenever it finds the daemon stopped it calls wake, and waits on.
func CallWaking(guard Guard, request Request, wake func(pid int)) (Reply, error) {
	stream, reply, err := open(guard, request, wake)
	if err == nil {
		stream.Close()
	}
	return reply, err
}

// Open is Call for a request whose reply has more after it.
func Open(guard Guard, request Request) (*Stream, Reply, error) { return open(guard, request, nil) }

func open(guard Guard, request Request, wake func(pid int)) (_ *Stream, reply Reply, err error) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: guard.Socket()})
	switch {
	case errors.Is(err, syscall.EPERM): // from a guard's hook; the socket's mode gives EACCES
		return nil, reply, fmt.Errorf("%s: %w from inside a guard: run this outside, or see `egressd why`", guard, fs.ErrPermission)
	case errors.Is(err, fs.ErrPermission):
		return nil, reply, fmt.Errorf("%s: %w: use sudo, or join the group %s", guard, fs.ErrPermission, ReadersGroup)
	case err != nil:
		return nil, reply, fmt.Errorf("%s: %w; start it with `%s`", guard, ErrNoDaemon, guard.Restart())
	}
	daemon, _ := PeerOf(conn)
	if wake != nil {
		defer keepAwake(daemon.PID, wake)()
	} else if process.IsStopped(daemon.PID) {
		conn.Close()
		return nil, reply, &StoppedError{guard.String(), daemon.PID}
	}
	stream := &Stream{conn, json.NewDecoder(conn)}
	if err = stream.exchange(request, &reply); err != nil {
		err = fmt.Errorf("%s: %w, or does not answer: %w", guard, ErrNoDaemon, err)
	} else if reply.Error != "" {
		err = errors.New(reply.Error)
	}
	if reply.PID = daemon.PID; err != nil {
		conn.Close()
		return nil, reply, err
	}
	return stream, reply, nil
}

func keepAwake(pid int, wake func(pid int)) (stop func()) {
	quit := make(chan struct{})
	go func() {
		for polls := time.Tick(2 * time.Millisecond); ; {
			select {
			case <-quit:
				return
			case <-polls:
				if process.IsStopped(pid) {
					wake(pid)
				}
			}
		}
	}()
	return func() { quit <- struct{}{} }
}

func (s *Stream) exchange(request Request, reply *Reply) error {
	return errors.Join(
		s.conn.SetDeadline(time.Now().Add(replyTimeout)),
		json.NewEncoder(s.conn).Encode(request),
		s.decoder.Decode(reply),
		s.conn.SetDeadline(time.Time{}),
	)
}

// Next waits for an event of OpTail.
func (s *Stream) Next() (e event.Event, err error) {
	err = s.decoder.Decode(&e)
	return e, err
}

// EachChange serves OpFollowChanges until the stream ends. It calls catchUp at once, and for each change.
func (s *Stream) EachChange(catchUp func()) {
	notices := io.MultiReader(s.decoder.Buffered(), s.conn)
	catchUp()
	for notice := make([]byte, 1); ; {
		if _, err := notices.Read(notice); err != nil {
			return
		}
		if notice[0] == changeNotice { // and not the newline that ends the reply
			catchUp()
			_, _ = s.conn.Write(notice) // if it fails, so will the next read
		}
	}
}

// Close ends the stream.
func (s *Stream) Close() { s.conn.Close() }
