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
	"slices"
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
	var names []string
	for _, kind := range kinds {
		if kind == event.KindDecision {
			names = slices.Concat(names, rotatedFiles)
		}
		names = append(names, fileNames[kind])
	}
	for _, name := range names {
		err := readFile(filepath.Join(f.Dir, name), w, func(e event.Event, _ place) error {
			e.Cgroup, e.Guard = cmp.Or(e.Cgroup, f.Cgroup), cmp.Or(e.Guard, f.Name)
			return each(e)
		})
		if err != nil {
			return adviseAccess(err)
		}
	}
	return nil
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
	lines := lineReaders.Get().(*bufio.Reader)
	defer lineReaders.Put(lines)
	lines.Reset(file)
	since := []byte(w.Since.UTC().Format(event.TimeLayout))
	for at := (place{}); ; {
		line, err := lines.ReadSlice('\n')
		at = place{at.offset + int64(at.length), len(line)}
		if isLaterFormat(line) {
			return fmt.Errorf("%s was written by a later egressd: upgrade, or move the file away", path)
		}
		// Times sort as text, so old events are passed over without being decoded.
		stamp, isEvent := bytes.CutPrefix(line, []byte(timePrefix))
		var e event.Event
		if isEvent && bytes.Compare(stamp, since) >= 0 && e.UnmarshalJSON(line) == nil && w.Overlaps(e) {
			if err := each(e, at); err != nil {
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
