//go:build linux

package prompts

import (
	"io"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const maxCommandLine = 1024

// The read waits for a lock of the process's own, which the agent could hold. So it is given little
// time, and only so many may be stuck.
const readPatience = 250 * time.Millisecond

const maxStuckReads = 8

// commandReader reads command lines for one guard.
type commandReader struct{ underWay atomic.Int32 }

// read returns the start of a process's command line, or "" if that cannot be had.
func (r *commandReader) read(pid uint32) string {
	if r.underWay.Add(1) > maxStuckReads {
		r.underWay.Add(-1)
		return ""
	}
	read := make(chan string, 1)
	go func() {
		defer r.underWay.Add(-1)
		read <- readCommandLine(pid)
	}()
	select {
	case line := <-read:
		return line
	case <-time.After(readPatience):
		return ""
	}
}

func readCommandLine(pid uint32) string {
	file, err := os.Open("/proc/" + strconv.Itoa(int(pid)) + "/cmdline")
	if err != nil {
		return ""
	}
	defer file.Close()
	words, _ := io.ReadAll(io.LimitReader(file, maxCommandLine))
	return strings.ReplaceAll(strings.TrimRight(string(words), "\x00"), "\x00", " ")
}
