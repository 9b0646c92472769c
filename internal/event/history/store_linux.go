package history

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/internal/event"
)

const (
	// writeLock orders the writers of a folder. There are two for a moment in an upgrade.
	writeLock = "lock"
	// foldRetry is the wait after a folding has failed, as it does on a full disk.
	foldRetry = 10 * time.Second
)

var header = fmt.Sprintf("%s%d}\n", headerPrefix, format)

// store is the file of one kind of event. It is not kept open, so it can be deleted at any time.
type store struct {
	folder Folder
	kind   event.Kind
	quota  int

	foldErr  error
	failedAt time.Time
}

func (s *store) path() string { return filepath.Join(s.folder.Dir, fileNames[s.kind]) }

// append writes whole lines, and returns how many bytes of text reached the file.
func (s *store) append(text []byte) (int, error) {
	if err := s.folder.make(); err != nil {
		return 0, err
	}
	lock, err := s.folder.lock(writeLock, unix.LOCK_EX)
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	if err := s.makeRoom(len(text)); err != nil {
		return 0, err
	}
	file, err := os.OpenFile(s.path(), os.O_RDWR|os.O_APPEND|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	opening, err := s.opening(file)
	if err != nil {
		return 0, err
	}
	written, err := file.Write(append([]byte(opening), text...))
	return max(written-len(opening), 0), err
}

// opening returns what must come before new lines: a new file's header, or the end of a torn line.
func (s *store) opening(file *os.File) (string, error) {
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() == 0 {
		s.folder.share(file.Name(), 0o644)
		return header, nil
	}
	var last [1]byte
	if _, err := file.ReadAt(last[:], info.Size()-1); err != nil || last[0] == '\n' {
		return "", err
	}
	return "\n", nil
}

func (s *store) makeRoom(more int) error {
	if sizeOf(s.path())+more <= s.quota {
		return nil
	}
	if s.foldErr == nil || time.Since(s.failedAt) > foldRetry {
		s.foldErr, s.failedAt = s.shrink(s.quota/2), time.Now()
	}
	return s.foldErr
}

// shrink folds the file to at most size bytes. The caller holds writeLock.
func (s *store) shrink(size int) error {
	return s.rewrite(func(rows []*row) []*row {
		if s.kind == event.KindChange {
			return newest(rows, size)
		}
		return fit(rows, size, time.Now())
	})
}

// rewrite replaces the file's rows. The caller holds writeLock.
func (s *store) rewrite(change func([]*row) []*row) error {
	file, err := os.Open(s.path())
	if err != nil {
		return err
	}
	defer file.Close()
	var rows []*row
	err = readFile(s.path(), Window{}, func(e event.Event, at place) error {
		rows = append(rows, newRow(e, at))
		return nil
	})
	if err != nil {
		return err
	}
	return s.folder.replace(fileNames[s.kind], func(w io.Writer) error {
		out := bufio.NewWriterSize(w, batchSize)
		_, _ = out.WriteString(header) // a failure stays in out, whose Flush returns it
		for _, r := range change(rows) {
			line, err := r.line(file)
			if err != nil {
				return err
			}
			_, _ = out.Write(line)
		}
		return out.Flush()
	})
}

func appendLine(text []byte, e event.Event) []byte {
	line, _ := e.MarshalJSON() // it holds only strings and numbers
	return append(append(text, line...), '\n')
}
