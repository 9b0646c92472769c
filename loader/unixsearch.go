package loader

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"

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

// socketSearch is loaded once for the process, and serves one caller at a time.
var socketSearch struct {
	sync.Mutex
	*searcher
}

// ErrTooManySockets comes with a list that may lack some: thousands of unguarded listeners leave no
// room, and after a million sockets of any kind the kernel skips a few.
var ErrTooManySockets = errors.New("there are too many Unix sockets to list")

// Listeners lists those of the calling thread's network namespace, for one guard. Of each guarded
// cgroup's it gives only the first few hundred, so that no agent can make the list long.
func Listeners(guard string, guardedCgroups []uint64) (_ []Listener, err error) {
	s := &socketSearch
	s.Lock()
	defer s.Unlock()
	replaceWith := func(resultsSize uint32) {
		if s.searcher != nil {
			s.close()
		}
		s.searcher, err = privateSearcher(resultsSize)
	}
	if s.searcher == nil {
		s.searcher, _ = sharedSearcher(guard) // a private one does as well
	}
	if s.searcher == nil || !s.tryLock() {
		replaceWith(smallResults)
	}
	for err == nil {
		listeners, size, err := s.list(guardedCgroups)
		// Past half of the buffer the search leaves guards' sockets out.
		if s.unlock(); s.results.BufferSize() > smallResults || size < smallResults/3 {
			return listeners, err
		}
		replaceWith(0)
	}
	return nil, err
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
	if _, err := readListeners(s.results); err != nil { // left by a process that was killed in its search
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

func readListeners(results *ringbuf.Reader) (listeners []Listener, _ error) {
	err := drainRing(results, func(record []byte) error {
		raw, path, err := cutStruct[machine.SearchListener](record)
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
		return err
	})
	return listeners, err
}
