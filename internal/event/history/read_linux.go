package history

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/egressd/egressd/internal/event"
)

// maxLine is far more than any event takes. A crash can leave a longer run of zeros.
const maxLine = 64 << 10

var lineReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, maxLine) }}

// Window is a span of time that includes Since and not Until. A zero end is open.
type Window struct{ Since, Until time.Time }

// Overlaps reports whether any of what e stands for may have happened in the window.
func (w Window) Overlaps(e event.Event) bool {
	return !e.Time.Before(w.Since.Truncate(time.Millisecond)) && (w.Until.IsZero() || e.Start().Before(w.Until))
}

// Read calls each for the folder's events of those kinds that overlap the window: one kind after
// another, and each in the order in which it was written. It stops at the first error. A folder
// that does not exist is an empty history. Read never holds up a writer.
func (f Folder) Read(w Window, each func(event.Event) error, kinds ...event.Kind) error {
	for _, path := range f.paths(kinds) {
		if err := readFile(path, w, func(e event.Event, _ place) error { return each(f.label(e)) }); err != nil {
			return adviseAccess(err)
		}
	}
	return nil
}

// paths returns the files that may hold events of those kinds.
func (f Folder) paths(kinds []event.Kind) (paths []string) {
	for _, kind := range kinds {
		if kind == event.KindDecision {
			for _, name := range rotatedFiles {
				paths = append(paths, filepath.Join(f.Dir, name))
			}
		}
		paths = append(paths, filepath.Join(f.Dir, fileNames[kind]))
	}
	return paths
}

// label names the guard in an event whose line does not.
func (f Folder) label(e event.Event) event.Event {
	e.Cgroup, e.Guard = cmp.Or(e.Cgroup, f.Cgroup), cmp.Or(e.Guard, f.Name)
	return e
}

func adviseAccess(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; use sudo, or join the group egressd", err)
	}
	return err
}

// readFile gives each event with the place of its line.
func readFile(path string, w Window, each func(event.Event, place) error) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return scanLines(file, w.Since, func(line []byte, at place) error {
		var e event.Event
		if e.UnmarshalJSON(line) == nil && w.Overlaps(e) {
			return each(e, at)
		}
		return nil
	})
}

// scanLines gives each line that starts as an event does, with a time that is not before since.
func scanLines(file *os.File, since time.Time, each func(line []byte, at place) error) error {
	lines := lineReaders.Get().(*bufio.Reader)
	defer lineReaders.Put(lines)
	lines.Reset(file)
	earliest := []byte(since.UTC().Format(event.TimeLayout))
	for at := (place{}); ; {
		line, err := lines.ReadSlice('\n')
		at = place{at.offset + int64(at.length), len(line)}
		if isLaterFormat(line) {
			return fmt.Errorf("%s was written by a later egressd: upgrade, or move the file away", file.Name())
		}
		// Times sort as text, so old events are passed over without being decoded.
		if stamp, isEvent := bytes.CutPrefix(line, []byte(timePrefix)); isEvent && bytes.Compare(stamp, earliest) >= 0 {
			if err := each(line, at); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

func isLaterFormat(line []byte) bool {
	rest, isHeader := bytes.CutPrefix(line, []byte(headerPrefix))
	if !isHeader {
		return false
	}
	number, err := strconv.Atoi(string(bytes.TrimRight(rest, "}\r\n")))
	return err == nil && number > format
}
