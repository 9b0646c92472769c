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

// socketSearch is loaded once for the process, and serves one caller at a time.
var socketSearch struct {
	sync.Mutex
	iterator *link.Iter
	objects  machine.SearchObjects
	results  *ringbuf.Reader
}

// ErrTooManySockets comes with a list that may lack some: thousands of unguarded listeners leave no
// room, and after a million sockets of any kind the kernel skips a few.
var ErrTooManySockets = errors.New("there are too many Unix sockets to list")

// Listeners lists those of the calling thread's network namespace. Of each guarded cgroup's it gives
// only the first few hundred, so that no agent can make the list long.
func Listeners(guards []uint64) ([]Listener, error) {
	s := &socketSearch
	s.Lock()
	defer s.Unlock()
	if s.iterator == nil {
		if err := loadSocketSearch(); err != nil {
			return nil, fmt.Errorf("load the search for Unix sockets: %w", err)
		}
	}
	counts := make(map[uint64]uint32, len(guards))
	for _, id := range guards {
		counts[id] = 0
	}
	if err := replace(s.objects.Listed, counts, func(uint64) bool { return true }); err != nil {
		return nil, err
	}
	output, err := s.iterator.Open()
	if err != nil {
		return nil, err
	}
	defer output.Close()
	size, err := output.Read(make([]byte, 1<<10))
	if size > 0 || errors.Is(err, unix.EAGAIN) {
		err = ErrTooManySockets
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	listeners, readErr := readListeners(s.results)
	return listeners, cmp.Or(readErr, err)
}

func loadSocketSearch() error {
	options, err := withKernelTypes()
	if err != nil {
		return err
	}
	var objects machine.SearchObjects
	if err := machine.LoadSearchObjects(&objects, &options); err != nil {
		return err
	}
	if socketSearch.results, err = ringbuf.NewReader(objects.Results); err != nil {
		return err
	}
	socketSearch.objects = objects
	socketSearch.iterator, err = link.AttachIter(link.IterOptions{Program: objects.ListSockets})
	return err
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
