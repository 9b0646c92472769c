//go:build linux

package traffic

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// These speak real TLS, to a server that wants Token on each request.
const (
	// SecurePages and MultiplexedPages give requests a second, in HTTP/1.1 and in HTTP/2.
	SecurePages      Kind = "secure-pages"
	MultiplexedPages Kind = "multiplexed-pages"
	// SecureFreshPages gives connections a second, each with a full handshake and one request.
	SecureFreshPages Kind = "secure-fresh-pages"
	// SecureDownload gives Gbit/s.
	SecureDownload Kind = "secure-download"
	// SecureEvents gives the median time in microseconds from a streamed event's sending to its arrival.
	SecureEvents Kind = "secure-events"
)

// blockingConn is as much of a connection as TLS uses.
type blockingConn struct {
	net.Conn
	socket socket
}

func (c blockingConn) Write(data []byte) (int, error) { return c.socket.send(data) }

func (c blockingConn) Read(into []byte) (int, error) {
	n, err := call("receive", unix.SYS_RECVFROM, c.socket, unsafe.Pointer(&into[0]), len(into), 0)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

// secureClient is one HTTP/1.1 connection.
type secureClient struct {
	socket
	conn *tls.Conn
	in   *bufio.Reader
}

// tlsConfig verifies nothing, which would cost the same for every contender.
func (j Job) tlsConfig(protocol string) *tls.Config {
	return &tls.Config{ServerName: j.Name, InsecureSkipVerify: true, NextProtos: []string{protocol}, CurvePreferences: []tls.CurveID{tls.X25519}}
}

func (j Job) dialSecure() (secureClient, error) {
	s, err := dial(unix.SOCK_STREAM, j.To)
	conn := tls.Client(blockingConn{socket: s}, j.tlsConfig("http/1.1"))
	return secureClient{s, conn, bufio.NewReader(conn)}, errors.Join(err, unix.SetsockoptInt(int(s), unix.SOL_TCP, unix.TCP_NODELAY, 1))
}

func (j Job) secureRequest(path string) []byte {
	return fmt.Appendf(nil, "GET /allowed/%s HTTP/1.1\r\nHost: %s:%d\r\nUser-Agent: bench\r\nAccept: */*\r\nAuthorization: Bearer %s\r\n\r\n",
		path, j.Name, SecurePort, j.Token)
}

func (c secureClient) readHead() error {
	line, err := c.in.ReadSlice('\n')
	if err == nil && !isOK(line) {
		return fmt.Errorf("the response was %q", line)
	}
	for err == nil && len(line) > len("\r\n") {
		line, err = c.in.ReadSlice('\n')
	}
	return err
}

// fetchPages sends a request on every connection, and then reads every page.
func fetchPages(clients []secureClient, request []byte) (int, error) {
	for _, c := range clients {
		if _, err := c.conn.Write(request); err != nil {
			return 0, err
		}
	}
	for _, c := range clients {
		if err := c.readHead(); err != nil {
			return 0, err
		}
		if _, err := c.in.Discard(len(securePage)); err != nil {
			return 0, err
		}
	}
	return len(clients), nil
}

func (j Job) securePages() (float64, error) {
	clients, request := make([]secureClient, j.Sockets), j.secureRequest("page")
	for i := range clients {
		var err error
		if clients[i], err = j.dialSecure(); err != nil {
			return 0, err
		}
		defer clients[i].close()
	}
	if _, err := fetchPages(clients, request); err != nil {
		return 0, err
	}
	return j.rate(func() (int, error) { return fetchPages(clients, request) })
}

func (j Job) secureFreshPages() (float64, error) {
	request := j.secureRequest("page")
	return j.rate(func() (int, error) {
		c, err := j.dialSecure()
		defer c.close()
		if err != nil {
			return 0, err
		}
		return fetchPages([]secureClient{c}, request)
	})
}

// secureStream measures a response without end.
func (j Job) secureStream(path string, measure func(secureClient) (float64, error)) (float64, error) {
	c, err := j.dialSecure()
	defer c.close()
	if err == nil {
		_, err = c.conn.Write(j.secureRequest(path))
	}
	if err == nil {
		err = c.readHead()
	}
	if err != nil {
		return 0, err
	}
	return measure(c)
}

func (j Job) secureDownload(c secureClient) (float64, error) {
	perSecond, err := j.rate(func() (int, error) { return c.in.Read(buffer) })
	return perSecond * 8 / 1e9, err
}

func (j Job) secureEvents(c secureClient) (float64, error) {
	times = times[:0]
	_, err := j.repeat(func(timed bool) error {
		line, err := c.in.ReadSlice('\n')
		if stamp, isEvent := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data: ")); isEvent && timed {
			sent, _ := strconv.ParseInt(string(stamp), 10, 64)
			times = append(times, time.Since(time.Unix(0, sent)))
		}
		return err
	})
	if err != nil || len(times) == 0 {
		return 0, errors.Join(errors.New("no event came"), err)
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6, nil
}

// multiplexedPages is the one job that uses a library's client, and so several threads.
func (j Job) multiplexedPages() (float64, error) {
	transport := &http.Transport{ForceAttemptHTTP2: true, MaxConnsPerHost: 1, DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
		return tls.Dial("tcp", j.To.String(), j.tlsConfig("h2"))
	}}
	defer transport.CloseIdleConnections()
	request, err := http.NewRequest(http.MethodGet, fmt.Sprintf("https://%s:%d/allowed/page", j.Name, SecurePort), nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+j.Token)
	if err := fetchOver(transport, request); err != nil {
		return 0, err
	}
	var fetched atomic.Int64
	var done atomic.Bool
	var streams errgroup.Group
	for range j.Sockets {
		streams.Go(func() error {
			for ; !done.Load(); fetched.Add(1) {
				if err := fetchOver(transport, request); err != nil {
					return err
				}
			}
			return nil
		})
	}
	rate, _ := j.rate(func() (int, error) {
		time.Sleep(time.Millisecond)
		return int(fetched.Swap(0)), nil
	})
	done.Store(true)
	return rate, streams.Wait()
}

func fetchOver(transport http.RoundTripper, request *http.Request) error {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("the response was %s", response.Status)
	}
	return err
}
