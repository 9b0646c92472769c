package provider

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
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

var errTooLarge = fmt.Errorf("it is larger than %d MiB", MaxBody>>20)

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

// readOn checks the limits before it reads, so that no byte is ever read and not kept.
func (s *spool) readOn(p []byte) (int, error) {
	switch {
	case s.sourceErr != nil:
		return 0, s.sourceErr
	case s.source == nil:
		return 0, io.EOF
	case s.held > MaxBody:
		return 0, errTooLarge
	case s.shared.held.Load() > maxHeld:
		return 0, fmt.Errorf("the guard already holds %d MiB of bodies", maxHeld>>20)
	case len(s.memory) >= maxInMemory || len(s.memory) > 0 && s.shared.held.Load()-s.held > crowded:
		if err := s.spill(); err != nil {
			return 0, fmt.Errorf("it cannot be stored: %w", err)
		}
	}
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
