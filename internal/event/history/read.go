package history

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/egressd/egressd/internal/event"
)

// maxLine is far more than any event takes. A crash can leave a longer run of zeros.
const maxLine = 64 << 10

// Read calls each for the events recorded at or after since, oldest first, and stops at its
// first error. A folder that does not exist is an empty history. Read never holds up a writer.
func Read(dir string, since time.Time, each func(event.Event) error) error {
	files, err := openAll(dir)
	defer func() {
		for _, file := range files {
			_ = file.Close()
		}
	}()
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; use sudo, or join the group egressd", err)
	}
	if err != nil {
		return err
	}
	r := reader{since: []byte(since.UTC().Format(event.TimeLayout)), each: each}
	for _, file := range slices.Backward(files) {
		if err := r.read(file); err != nil {
			return err
		}
	}
	return nil
}

// openAll goes from newest to oldest, the way that rotation moves files, so it may meet a file
// twice but cannot miss one.
func openAll(dir string) ([]*os.File, error) {
	var files []*os.File
	var seen []fs.FileInfo
	for generation := range generations {
		file, err := os.Open(fileName(dir, generation))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return files, err
		}
		info, err := file.Stat()
		if err != nil {
			return append(files, file), err
		}
		if slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			_ = file.Close()
			continue
		}
		files, seen = append(files, file), append(seen, info)
	}
	return files, nil
}

type reader struct {
	since []byte
	each  func(event.Event) error
}

func (r reader) read(file *os.File) error {
	lines := bufio.NewReaderSize(file, maxLine)
	for {
		line, err := lines.ReadSlice('\n')
		if isLaterFormat(line) {
			return fmt.Errorf("%s was written by a later egressd: upgrade, or move the file away", file.Name())
		}
		if err := r.offer(line); err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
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

// offer compares times as text, so that old events are passed over without being decoded.
func (r reader) offer(line []byte) error {
	stamp, isEvent := bytes.CutPrefix(line, []byte(timePrefix))
	var e event.Event
	if isEvent && bytes.Compare(stamp, r.since) >= 0 && e.UnmarshalJSON(line) == nil {
		return r.each(e)
	}
	return nil
}
