package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/printable"
)

const (
	// grace is how long processes that outlive the command have between SIGTERM and SIGKILL.
	grace = 5 * time.Second
	// maxNamed is how many of their names the user is told.
	maxNamed = 5
)

// leftovers are the processes that outlived the command.
type leftovers struct {
	Count int
	Names []string
}

// terminateLeftovers sends SIGTERM to every other process in the init's PID namespace.
func terminateLeftovers() (left leftovers) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		stat, _ := os.ReadFile(file)
		start, end := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		if file == "/proc/1/stat" || end < 0 || bytes.HasPrefix(stat[end:], []byte(") Z")) {
			continue
		}
		left.Count++
		if name := string(stat[start+1 : end]); len(left.Names) < maxNamed && !slices.Contains(left.Names, name) {
			left.Names = append(left.Names, name)
		}
	}
	_ = unix.Kill(-1, unix.SIGTERM)
	_ = unix.Kill(-1, unix.SIGCONT) // a stopped process could not act on it
	return left
}

// awaitLeftovers names the leftovers to the user. Until stop is called, a signal that asks
// egressd to end kills them at once.
func (j *job) awaitLeftovers(left leftovers, init *os.Process, signals <-chan os.Signal, notify func(string)) (stop func()) {
	j.heldToEnd = j.reclaim()
	if notify != nil {
		notify(fmt.Sprintf("the command left %s running: sent SIGTERM, and SIGKILL follows in %v",
			printable.String(strings.Join(left.Names, ", ")), grace))
	}
	done := make(chan struct{})
	go func() {
		for {
			select {
			case sig := <-signals:
				if slices.Contains([]os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}, sig) {
					_ = init.Kill()
				}
			case <-done:
				return
			}
		}
	}()
	return func() { close(done) }
}
