package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf/machine"
)

// Listener is a Unix socket that can be connected or sent to.
type Listener struct {
	// Name is what it was bound to. "@" starts an abstract name.
	Name string
	// Holder is the program that listens, or else the name of its cgroup.
	Holder string
	// Guard is the id of the innermost guarded cgroup in which it was made, or 0.
	Guard uint64
	// File is the zero value if the socket has none.
	File SocketFile
}

// SocketFile says where a socket's file is now, whatever has been renamed since it was bound.
type SocketFile struct {
	Device, Inode uint64
	// Path is from the root of the file system, not of any mount. It is empty if it is too deep to give.
	Path string
	// Relinked says that the file has another name, instead or as well.
	Relinked bool
}

// searcher is the loaded search, with a ring buffer for its results.
type searcher struct {
	iterator *link.Iter
	objects  machine.SearchObjects
	results  *ringbuf.Reader
	isSmall  bool
}

// smallResults holds the listeners of most machines. The full size is megabytes in each process.
const smallResults = 256 << 10

// socketSearch is loaded once for the process, and serves one caller at a time.
var socketSearch struct {
	sync.Mutex
	*searcher
}

// ErrTooManySockets comes with a list that may lack some: thousands of unguarded listeners leave no
// room, and after a million sockets of any kind the kernel skips a few.
var ErrTooManySockets = errors.New("there are too many Unix sockets to list")

// Listeners lists those of the calling thread's network namespace. Of each guarded cgroup's it gives
// only the first few hundred, so that no agent can make the list long.
func Listeners(guards []uint64) (_ []Listener, err error) {
	s := &socketSearch
	s.Lock()
	defer s.Unlock()
	for small := true; ; small = false {
		if s.searcher == nil {
			if s.searcher, err = loadSearcher(small); err != nil {
				return nil, fmt.Errorf("load the search for Unix sockets: %w", err)
			}
		}
		listeners, size, err := s.list(guards)
		// Past half of the buffer the search leaves guards' sockets out.
		if !s.isSmall || size < smallResults/3 {
			return listeners, err
		}
		s.close()
		s.searcher = nil
	}
}

// list also returns how many bytes of results there were.
func (s *searcher) list(guards []uint64) (_ []Listener, size int, _ error) {
	counts := make(map[uint64]uint32, len(guards))
	for _, id := range guards {
		counts[id] = 0
	}
	if err := replace(s.objects.Listed, counts, func(uint64) bool { return true }); err != nil {
		return nil, 0, err
	}
	output, err := s.iterator.Open()
	if err != nil {
		return nil, 0, err
	}
	defer output.Close()
	complaints, err := output.Read(make([]byte, 1<<10))
	if complaints > 0 || errors.Is(err, unix.EAGAIN) {
		err = ErrTooManySockets
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	size = s.results.AvailableBytes()
	listeners, readErr := readListeners(s.results)
	return listeners, size, cmp.Or(readErr, err)
}

func loadSearcher(small bool) (*searcher, error) {
	spec, err := machine.LoadSearch()
	options, typesErr := withKernelTypes()
	if err := errors.Join(err, typesErr); err != nil {
		return nil, err
	}
	if small {
		spec.Maps[machine.SearchMapResults].MaxEntries = smallResults
	}
	s := &searcher{isSmall: small}
	if err := spec.LoadAndAssign(&s.objects, &options); err != nil {
		return nil, err
	}
	if s.results, err = ringbuf.NewReader(s.objects.Results); err != nil {
		return nil, errors.Join(err, s.objects.Close())
	}
	if s.iterator, err = link.AttachIter(link.IterOptions{Program: s.objects.ListSockets}); err != nil {
		return nil, errors.Join(err, s.results.Close(), s.objects.Close())
	}
	return s, nil
}

func (s *searcher) close() {
	_, _, _ = s.iterator.Close(), s.results.Close(), s.objects.Close()
}

func readListeners(results *ringbuf.Reader) (listeners []Listener, _ error) {
	if err := results.Flush(); err != nil {
		return nil, err
	}
	var record ringbuf.Record
	for {
		if err := results.ReadInto(&record); errors.Is(err, ringbuf.ErrFlushed) {
			return listeners, nil
		} else if err != nil {
			return nil, err
		}
		raw, path, err := cutStruct[machine.SearchListener](record.RawSample)
		if err != nil {
			return nil, err
		}
		l := Listener{Name: fromSocketName(raw.Name.Bytes[:]), Holder: unix.ByteSliceToString(raw.Holder.Name[:]), Guard: raw.Guard}
		if raw.Linked != 0 {
			const minorBits = 20 // the kernel's own form of a device's number
			l.File = SocketFile{Device: unix.Mkdev(raw.Device>>minorBits, raw.Device&(1<<minorBits-1)), Inode: raw.Inode, Relinked: raw.Relinked != 0}
			elements := strings.Split(string(path), "\x00") // the last is empty
			if slices.Reverse(elements); raw.CutShort == 0 {
				l.File.Path = strings.Join(elements, "/")
			}
		}
		listeners = append(listeners, l)
	}
}
