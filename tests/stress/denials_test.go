//go:build stress

package stress

import (
	"bufio"
	"encoding/json"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/egressd/egressd/tests/lab"
)

// tally adds up lines of `egressd tail --json`.
type tally struct{ counted, lost, unreadable, lastMark atomic.Int64 }

// markAddress is refused only to learn how far a reader has got, and is left out of a tally.
var markAddress = lab.Private6

func (t *tally) read(lines io.Reader) {
	for scanner := bufio.NewScanner(lines); scanner.Scan(); {
		var e lab.Event
		switch err := json.Unmarshal(scanner.Bytes(), &e); {
		case err != nil:
			t.unreadable.Add(1)
		case e.Addr == markAddress.String():
			t.lastMark.Store(int64(e.Port))
		default:
			t.counted.Add(int64(e.Count))
			t.lost.Add(int64(e.Lost))
		}
	}
}

func (t *tally) total() int { return int(t.counted.Load() + t.lost.Load()) }

// follow returns once tail is following.
func (s *scene) follow() (*lab.Process, *tally) {
	s.t.Helper()
	lines, output, err := os.Pipe()
	must(s.t, err)
	defer output.Close()
	s.t.Cleanup(func() { lines.Close() })
	cmd, seen := s.Outside.Command(lab.Binary(), "tail", "--json"), new(tally)
	cmd.Stdout = output
	tail := s.Start(cmd)
	go seen.read(lines)
	s.catchUp(seen)
	return tail, seen
}

// catchUp waits until a reader has all that was refused so far, less repeats that are being folded.
func (s *scene) catchUp(reader *tally) {
	s.t.Helper()
	const basePort = 1000
	shown, earlier := func() int { return int(reader.lastMark.Load()) - basePort }, s.marks
	s.Eventually("tail to show a mark", func() bool {
		s.marks++
		_, _ = s.guard.Dial("tcp", lab.At(markAddress, basePort+s.marks))
		return shown() > earlier
	})
	s.Eventually("tail to show the last mark", func() bool { return shown() == s.marks })
}

// wantTally waits for the counts and the losses to come to what was refused, and no more.
func (s *scene) wantTally(reader string, seen *tally, refused int) {
	s.t.Helper()
	defer func() {
		s.t.Logf("%s: %d counted + %d lost, of %d", reader, seen.counted.Load(), seen.lost.Load(), refused)
	}()
	s.Eventually(reader+" to account for every denial", func() bool { return seen.total() >= refused })
	s.catchUp(seen)
	if seen.total() != refused || seen.unreadable.Load() > 0 {
		s.t.Errorf("%s accounts for %d denials, with %d unreadable lines", reader, seen.total(), seen.unreadable.Load())
	}
}

func TestDenialsWithAStalledReader(t *testing.T) {
	s := newScene(t)
	s.attach(lab.Binary())
	s.keepWorking()
	s.keepResolving()
	stalledTail, stalled := s.follow()
	_, live := s.follow()
	s.catchUp(stalled)
	stalledTail.Signal(syscall.SIGSTOP)
	before := s.status().Counters

	refused := size(1_000_000, 50_000)
	s.flood("denials", refused, stubResolver, s.unlisted.V4)
	marks := s.marks
	s.wantTally("the live reader", live, refused)
	after := s.status().Counters
	if counted := after.Refused + after.Lost - before.Refused - before.Lost - (s.marks - marks); counted != refused {
		t.Errorf("status accounts for %d of %d denials: %+v before, %+v after", counted, refused, before, after)
	}
	t.Logf("the kernel's ring lost %d", after.Lost)
	s.wantListedHostsWork()
	s.wantBoundedMemory()

	// The marks that the stalled reader had no room for are among its losses.
	stalledTail.Signal(syscall.SIGCONT)
	s.wantTally("the stalled reader", stalled, refused+s.marks-marks)
	if stalled.lost.Load() <= live.lost.Load() {
		t.Error("the stall lost nothing, so the flood was too small")
	}
	s.finish()
}
