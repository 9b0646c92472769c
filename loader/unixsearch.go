package loader

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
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
	listed   *ebpf.Map
}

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
	if err := replace(s.listed, counts, func(uint64) bool { return true }); err != nil {
		return nil, err
	}
	output, err := s.iterator.Open()
	if err != nil {
		return nil, err
	}
	defer output.Close()
	var records bytes.Buffer
	for { // after a million sockets with nothing to tell, the kernel returns to be asked again
		if _, err := io.Copy(&records, output); err == nil {
			return parseListeners(records.Bytes())
		} else if !errors.Is(err, unix.EAGAIN) {
			return nil, err
		}
	}
}

func loadSocketSearch() error {
	kernelTypes, err := btf.LoadKernelSpec()
	if err != nil {
		return err
	}
	var objects machine.SearchObjects
	if err := machine.LoadSearchObjects(&objects, &ebpf.CollectionOptions{Programs: ebpf.ProgramOptions{KernelTypes: kernelTypes}}); err != nil {
		return err
	}
	defer objects.ListSockets.Close()
	socketSearch.listed = objects.Listed
	socketSearch.iterator, err = link.AttachIter(link.IterOptions{Program: objects.ListSockets})
	return err
}

func parseListeners(records []byte) (listeners []Listener, err error) {
	for len(records) > 0 {
		var raw machine.SearchListener
		if raw, records, err = cutStruct[machine.SearchListener](records); err != nil {
			return nil, err
		}
		var elements []string
		for {
			var element []byte
			if element, records, _ = bytes.Cut(records, []byte{0}); len(element) == 0 {
				break
			}
			elements = append(elements, string(element))
		}
		l := Listener{Name: fromSocketName(raw.Name.Bytes[:]), Holder: unix.ByteSliceToString(raw.Holder.Name[:]), Guard: raw.Guard}
		if raw.Linked != 0 {
			const minorBits = 20 // the kernel's own form of a device's number
			l.File = SocketFile{Device: unix.Mkdev(raw.Device>>minorBits, raw.Device&(1<<minorBits-1)), Inode: raw.Inode, Relinked: raw.Relinked != 0}
			if slices.Reverse(elements); raw.CutShort == 0 {
				l.File.Path = "/" + strings.Join(elements, "/")
			}
		}
		listeners = append(listeners, l)
	}
	return listeners, nil
}
