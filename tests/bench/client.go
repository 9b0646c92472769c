//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"github.com/egressd/egressd/tests/bench/traffic"
	"github.com/egressd/egressd/tests/lab"
)

// client is a process that does jobs.
type client struct {
	bed      *bed
	process  *lab.Process
	jobs     io.Writer
	outcomes *lines
}

// startClient starts a client in the cgroup, through a sandbox's command if one is given.
func (b *bed) startClient(in *lab.Cgroup, sandbox ...string) *client {
	cmd := in.With("GODEBUG=asyncpreemptoff=1").Command(append(sandbox, b.self, clientRole)...)
	jobs, err := cmd.StdinPipe()
	b.must(err)
	outcomes := b.pipe(&cmd.Stdout)
	return &client{bed: b, process: b.Start(cmd), jobs: jobs, outcomes: outcomes}
}

func (c *client) do(job traffic.Job) float64 {
	c.begin(job)
	return c.finish()
}

func (c *client) begin(job traffic.Job) { c.bed.must(json.NewEncoder(c.jobs).Encode(job)) }

func (c *client) finish() float64 {
	var outcome traffic.Outcome
	line, err := c.outcomes.next(lab.Patience)
	if err := errors.Join(err, json.Unmarshal([]byte(line), &outcome)); err != nil || outcome.Error != "" {
		c.bed.Fatalf("the client failed: %s %v\n%v", outcome.Error, err, c.process)
	}
	return outcome.Value
}

// lines reads a stream as it is written. The lab's own Await polls, which is too coarse for a timing.
type lines struct {
	file   *os.File
	reader *bufio.Reader
}

// pipe takes over one of a command's output streams.
func (b *bed) pipe(stream *io.Writer) *lines {
	near, far, err := os.Pipe()
	b.must(err)
	b.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	*stream = far
	return &lines{near, bufio.NewReader(near)}
}

func (l *lines) next(limit time.Duration) (string, error) {
	if err := l.file.SetReadDeadline(time.Now().Add(limit)); err != nil {
		return "", err
	}
	return l.reader.ReadString('\n')
}

func (b *bed) await(stream *lines, text string) {
	var all strings.Builder
	for line := ""; !strings.Contains(line, text); all.WriteString(line) {
		var err error
		if line, err = stream.next(lab.Patience); err != nil {
			b.Fatalf("waiting for %q: %v, after\n%s", text, err, &all)
		}
	}
}
