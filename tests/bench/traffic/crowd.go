//go:build linux

package traffic

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// dialogue is what each socket of a crowd does, with one request under way at a time.
type dialogue struct {
	kind  int
	fresh bool // each request has a socket of its own
	next  func() []byte
	// ends reports whether data, which may be a later part of a reply, completes it.
	ends func(data []byte) (bool, error)
}

func (j Job) pages() dialogue {
	target, connection := "/", "keep-alive"
	if j.Tunnel != "" {
		target = "http://" + j.Tunnel + "/"
	}
	if j.Kind == FreshPages {
		connection = "close"
	}
	request := fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: %s:%d\r\nUser-Agent: bench\r\nAccept: */*\r\nConnection: %s\r\n\r\n",
		target, j.Name, WebPort, connection)
	return dialogue{
		kind: unix.SOCK_STREAM, fresh: j.Kind == FreshPages,
		next: func() []byte { return request },
		ends: func(data []byte) (bool, error) {
			if bytes.HasPrefix(data, []byte("HTTP/")) && !isOK(data) {
				return false, fmt.Errorf("the response was %.200q", data)
			}
			return bytes.HasSuffix(data, []byte(page)), nil
		},
	}
}

type crowd struct {
	dialogue
	job     Job
	poller  *poller
	sockets []socket
}

// crowd returns how many replies a second come to the job's sockets.
func (j Job) crowd(d dialogue) (float64, error) {
	p, err := newPoller()
	if err != nil {
		return 0, err
	}
	c := crowd{dialogue: d, job: j, poller: p}
	defer c.close()
	for i := range int32(j.Sockets) {
		c.sockets = append(c.sockets, noSocket)
		if err := c.request(i); err != nil {
			return 0, err
		}
	}
	// The clock starts only when each has had its first reply, and so has been accepted.
	for waiting := j.Sockets; waiting > 0; {
		n, err := c.collect(func(int32) error { return nil })
		if waiting -= n; err != nil {
			return 0, err
		}
	}
	for i := range int32(j.Sockets) {
		if err := c.request(i); err != nil {
			return 0, err
		}
	}
	return j.rate(func() (int, error) { return c.collect(c.request) })
}

func (c *crowd) request(i int32) (err error) {
	if c.sockets[i] == noSocket {
		if c.sockets[i], err = dial(c.kind, c.job.To); err != nil {
			return err
		}
		if err := c.poller.add(c.sockets[i], unix.EPOLLIN, i); err != nil {
			return err
		}
	}
	_, err = c.sockets[i].send(c.next())
	return err
}

// collect reads what has come, and calls then for each socket whose reply is complete.
func (c *crowd) collect(then func(i int32) error) (replies int, err error) {
	events, err := c.poller.wait(10000)
	if len(events) == 0 {
		return 0, errors.Join(errors.New("no reply came"), err)
	}
	for _, event := range events {
		if ended, err := c.read(event.Pad); err != nil {
			return 0, err
		} else if !ended {
			continue
		}
		replies++
		if err := then(event.Pad); err != nil {
			return 0, err
		}
	}
	return replies, nil
}

func (c *crowd) read(i int32) (ended bool, err error) {
	data, err := c.sockets[i].receive()
	if err != nil {
		return false, err
	}
	if ended, err = c.ends(data); ended && c.fresh {
		c.sockets[i].close()
		c.sockets[i] = noSocket
	}
	return ended, err
}

func (c *crowd) close() {
	for _, s := range c.sockets {
		s.close()
	}
	c.poller.close()
}
