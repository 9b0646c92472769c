//go:build linux

// Package traffic is the benchmarks' client and server. Each is one pinned thread that makes plain
// system calls and allocates nothing while it is timed, so that what is measured is the path
// between them.
package traffic

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"runtime"
	"slices"
	"time"
)

// Kind is a sort of work.
type Kind string

// These are done one at a time, and give the median time in microseconds.
const (
	// Connect opens a connection, sends a TLS hello and waits for the first byte.
	Connect Kind = "connect"
	// Lookup asks one question from a new socket, as a C library does.
	Lookup Kind = "lookup"
)

// These give Gbit/s.
const (
	Download Kind = "download"
	Upload   Kind = "upload"
)

// These give a number a second.
const (
	// Requests and Datagrams are round trips of 64 bytes, one at a time.
	Requests  Kind = "requests"
	Datagrams Kind = "datagrams"
	// Pages keeps its connections, and FreshPages opens one for each request.
	Pages      Kind = "pages"
	FreshPages Kind = "fresh-pages"
	// Lookups asks for [Names] in turn, and NewLookups never repeats a name.
	Lookups    Kind = "lookups"
	NewLookups Kind = "new-lookups"
	// Refusals connects to ever new ports, and requires that a guard refuses each.
	Refusals Kind = "refusals"
)

// Job is one timed stretch of work.
type Job struct {
	Kind Kind
	// To is the server, or the proxy.
	To netip.AddrPort
	// Name goes in the hello, the Host header or the question.
	Name string
	// Tunnel, if set, is the host and port to ask a proxy for.
	Tunnel string
	// Token goes in the Authorization header, inside TLS.
	Token string
	// Sockets is how many work at once, for pages and lookups.
	Sockets int
	// Streams is how many requests each socket of a hoarder keeps open.
	Streams int
	CPU     int
	// Time is how long the job is timed. A quarter as much again comes first, to warm up.
	Time time.Duration
}

// Outcome answers a Job.
type Outcome struct {
	Value float64
	Error string
}

// Work answers jobs, in JSON, until they end.
func Work(jobs io.Reader, outcomes io.Writer) error {
	runtime.LockOSThread()
	for decoder, encoder := json.NewDecoder(jobs), json.NewEncoder(outcomes); ; {
		var job Job
		if err := decoder.Decode(&job); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		runtime.GC()
		value, err := job.run()
		outcome := Outcome{Value: value}
		if err != nil {
			outcome.Error = err.Error()
		}
		if err := encoder.Encode(outcome); err != nil {
			return err
		}
	}
}

func (j Job) run() (float64, error) {
	if err := pin(j.CPU); err != nil {
		return 0, err
	}
	switch j.Kind {
	case Connect:
		return j.connect()
	case Lookup:
		return j.lookup()
	case Download, Upload:
		return j.transfer()
	case Requests, Datagrams:
		return j.roundTrips()
	case Pages, FreshPages:
		return j.crowd(j.pages())
	case Lookups, NewLookups:
		return j.crowd(j.lookups())
	case SecurePages:
		return j.securePages()
	case MultiplexedPages:
		return j.multiplexedPages()
	case SecureFreshPages:
		return j.secureFreshPages()
	case SecureDownload:
		return j.secureStream("download", j.secureDownload)
	case SecureEvents:
		return j.secureStream("events", j.secureEvents)
	case UnreadDownloads, UnreadUploads, SlowForms, LargeHeads:
		return j.hoard()
	case Refusals:
		return j.refusals()
	}
	return 0, fmt.Errorf("no work is called %q", j.Kind)
}

// repeat calls step through the warm-up and then through the job's time, which it returns.
func (j Job) repeat(step func(timed bool) error) (elapsed time.Duration, err error) {
	for phase, length := range [...]time.Duration{j.Time / 4, j.Time} {
		start := time.Now()
		for elapsed = 0; elapsed < length; elapsed = time.Since(start) {
			if err := step(phase == 1); err != nil {
				return 0, err
			}
		}
	}
	return elapsed, nil
}

// rate adds up what step counts, for each second.
func (j Job) rate(step func() (int, error)) (float64, error) {
	total := 0
	elapsed, err := j.repeat(func(timed bool) error {
		n, err := step()
		if timed {
			total += n
		}
		return err
	})
	return float64(total) / elapsed.Seconds(), err
}

var times = make([]time.Duration, 0, 1<<18)

// typical returns the median time of step in microseconds. The socket that step leaves is closed
// off the clock.
func (j Job) typical(step func() (socket, error)) (float64, error) {
	times = times[:0]
	_, err := j.repeat(func(timed bool) error {
		start := time.Now()
		s, err := step()
		if timed {
			times = append(times, time.Since(start))
		}
		s.close()
		return err
	})
	if err != nil {
		return 0, err
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6, nil
}
