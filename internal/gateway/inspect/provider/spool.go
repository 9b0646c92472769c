package provider

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
)

// Limits on the bodies and messages that are read before they are sent.
const (
	// MaxBody bounds one body, before and after decompression.
	MaxBody = 128 << 20
	// maxHeld bounds all the bodies that one guard holds at a time.
	maxHeld = 1 << 30
	// A body goes to a file past maxInMemory, and at once while the guard holds more than crowded.
	maxInMemory = 128 << 10
	crowded     = 1 << 20
	// maxReaders is how many bodies of one guard are parsed at a time. The others wait.
	maxReaders = 4
)

var errTooLarge = errLargerThan(MaxBody)

func errLargerThan(limit int64) error { return fmt.Errorf("it is larger than %d MiB", limit>>20) }

// spools is what the spools of one guard share.
type spools struct {
	dir     string
	held    atomic.Int64
	readers chan struct{}
	// zstd is held while a body in that coding is read, as its window takes megabytes.
	zstd sync.Mutex
}

func newSpools(dir string) *spools {
	return &spools{dir: dir, readers: make(chan struct{}, maxReaders)}
}

func (s *spools) open(source io.Reader) *spool { return &spool{shared: s, source: source} }

// withReader runs parse once fewer than maxReaders others are running.
func (s *spools) withReader(ctx context.Context, parse func() error) error {
	select {
	case s.readers <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s.readers }()
	return parse()
}

// spool keeps what is read from a source, so that the same bytes can be read again.
type spool struct {
	shared *spools
	source io.Reader
	// What has been read is the first stored bytes of file, and then memory.
	file      *os.File
	stored    int64
	memory    []byte
	held      int64
	used      bool
	sourceErr error
	closing   sync.Once
}

// fromStart returns a reader of the whole source.
func (s *spool) fromStart() io.Reader {
	s.used = true
	return io.MultiReader(s.kept(), readerFunc(s.readOn))
}

// kept returns a reader of what has been read so far.
func (s *spool) kept() io.Reader {
	if s.file == nil {
		return bytes.NewReader(s.memory)
	}
	return io.MultiReader(io.NewSectionReader(s.file, 0, s.stored), bytes.NewReader(s.memory))
}

// readAll reads the rest of a source of up to limit bytes. It reads straight into what it keeps, so a
// slow client costs one small buffer.
func (s *spool) readAll(limit int64) (err error) {
	const leastRead = 4 << 10
	for s.used = true; err == nil && s.held <= limit; {
		if err = s.makeRoom(); err == nil {
			s.memory = slices.Grow(s.memory, leastRead)
			_, err = s.take(s.memory[len(s.memory):cap(s.memory)])
		}
	}
	if s.held > limit {
		return errLargerThan(limit)
	} else if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (s *spool) readOn(p []byte) (int, error) {
	if err := s.makeRoom(); err != nil {
		return 0, err
	}
	return s.take(p)
}

// makeRoom checks the limits before a read, so that no byte is ever read and not kept.
func (s *spool) makeRoom() error {
	switch {
	case s.sourceErr != nil:
		return s.sourceErr
	case s.source == nil:
		return io.EOF
	case s.held > MaxBody:
		return errTooLarge
	case s.shared.held.Load() > maxHeld:
		return fmt.Errorf("the guard already holds %d MiB of bodies", maxHeld>>20)
	case len(s.memory) >= maxInMemory || len(s.memory) > 0 && s.shared.held.Load()-s.held > crowded:
		if err := s.spill(); err != nil {
			return fmt.Errorf("it cannot be stored: %w", err)
		}
	}
	return nil
}

// take reads from the source into p, and keeps what came.
func (s *spool) take(p []byte) (int, error) {
	n, err := s.source.Read(p)
	s.memory, s.sourceErr = append(s.memory, p[:n]...), err
	s.held += int64(n)
	s.shared.held.Add(int64(n))
	return n, err
}

func (s *spool) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.shared.dir, "egressd-body-"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	if _, err := s.file.WriteAt(s.memory, s.stored); err != nil {
		return err
	}
	s.stored += int64(len(s.memory))
	s.memory = s.memory[:0]
	return nil
}

// replay returns the source from its start, or nil if none of it was asked for.
func (s *spool) replay() io.ReadCloser {
	if !s.used {
		return nil
	}
	rest := readerFunc(func(p []byte) (int, error) {
		if s.sourceErr != nil || s.source == nil {
			return 0, cmp.Or(s.sourceErr, io.EOF)
		}
		return s.source.Read(p)
	})
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(s.kept(), rest), s}
}

// Close frees what the spool holds.
func (s *spool) Close() (err error) {
	s.closing.Do(func() {
		s.shared.held.Add(-s.held)
		if s.file != nil {
			err = s.file.Close()
		}
	})
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
