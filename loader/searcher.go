package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf/machine"
)

const (
	// smallResults holds the listeners of most machines. The full size is megabytes in each process.
	smallResults = 256 << 10
	// searchFolder lies among a guard's pins. Loading the search takes the kernel's types, which
	// are slow to read, so the processes of one guard share a small one.
	searchFolder = "search"
)

// searcher is the loaded search for Unix sockets, with a ring buffer for its results.
type searcher struct {
	objects  machine.SearchObjects
	iterator *link.Iter
	results  *ringbuf.Reader
	// shared is the folder of its pins, if it has any. Whoever searches holds a lock on it.
	shared *os.File
}

// privateSearcher loads a searcher for this process alone. A size of 0 is the full one.
func privateSearcher(resultsSize uint32) (*searcher, error) {
	s := &searcher{}
	return s.ready(s.load(resultsSize))
}

// sharedSearcher opens the searcher that is pinned with a guard, and pins it first if need be.
func sharedSearcher(guard string) (*searcher, error) {
	dir, err := pinDir(guard)
	if err != nil {
		return nil, err
	}
	dir = filepath.Join(dir, searchFolder)
	_ = os.Mkdir(dir, 0o700) // if it is not there afterwards, tryLock fails
	s := &searcher{}
	if s.shared, err = tryLock(dir, unix.LOCK_EX); err != nil {
		return nil, err
	}
	defer s.unlock()
	program := filepath.Join(dir, fmt.Sprintf("%x", machine.SearchDigest()))
	listed, results := filepath.Join(dir, machine.SearchMapListed), filepath.Join(dir, machine.SearchMapResults)
	if s.objects.ListSockets, err = ebpf.LoadPinnedProgram(program, nil); err == nil {
		if s.objects.Listed, err = ebpf.LoadPinnedMap(listed, nil); err == nil {
			s.objects.Results, err = ebpf.LoadPinnedMap(results, nil)
		}
		return s.ready(err)
	}
	// What is there is another build's, or half made. The program is pinned last, so it proves the rest.
	stale, err := filepath.Glob(dir + "/*")
	for _, pin := range stale {
		err = errors.Join(err, os.Remove(pin))
	}
	if err == nil {
		err = s.load(smallResults)
	}
	if err == nil {
		err = errors.Join(s.objects.Listed.Pin(listed), s.objects.Results.Pin(results))
	}
	if err == nil {
		err = s.objects.ListSockets.Pin(program)
	}
	return s.ready(err)
}

func (s *searcher) load(resultsSize uint32) error {
	spec, err := machine.LoadSearch()
	options, typesErr := withKernelTypes()
	if err := errors.Join(err, typesErr); err != nil {
		return err
	}
	if resultsSize != 0 {
		spec.Maps[machine.SearchMapResults].MaxEntries = resultsSize
	}
	return spec.LoadAndAssign(&s.objects, &options)
}

// ready completes a searcher that has its objects, unless getting those gave an error.
func (s *searcher) ready(err error) (*searcher, error) {
	if err == nil {
		s.results, err = ringbuf.NewReader(s.objects.Results)
	}
	if err == nil {
		s.iterator, err = link.AttachIter(link.IterOptions{Program: s.objects.ListSockets})
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("load the search for Unix sockets: %w", err)
	}
	return s, nil
}

// tryLock reports whether this process may search now. It does not wait, as the holder may be suspended.
func (s *searcher) tryLock() bool {
	return s.shared == nil || unix.Flock(int(s.shared.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

func (s *searcher) unlock() {
	if s.shared != nil {
		_ = unix.Flock(int(s.shared.Fd()), unix.LOCK_UN)
	}
}

func (s *searcher) close() {
	if s.iterator != nil {
		s.iterator.Close()
	}
	if s.results != nil {
		s.results.Close()
	}
	s.objects.Close()
	s.shared.Close()
}
