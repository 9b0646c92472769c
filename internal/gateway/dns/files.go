package dns

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// The files are checked when a query needs them, at most this often. Unlike
	// inotify, that follows symlinks and mounts, and has no limit for each user.
	checkEvery = time.Millisecond
	// A file this new may change again with no change in its coarse timestamp.
	settleTime  = 20 * time.Millisecond
	maxFileSize = 16 << 20
)

// files follows resolv.conf and hosts.
type files struct {
	current   atomic.Pointer[system]
	nextCheck atomic.Int64 // on the boot clock

	mu            sync.Mutex
	resolv, hosts followedFile
}

// follow rereads the files, unless that has only just been done.
func (f *Filter) follow(now time.Duration) {
	if int64(now) >= f.files.nextCheck.Load() {
		f.reread()
	}
}

// reread returns a new system, and flushes the cache, if a file has changed.
func (f *Filter) reread() *system {
	fl := &f.files
	fl.mu.Lock()
	defer fl.mu.Unlock()
	var next system
	last := fl.current.Load()
	if last != nil {
		next = *last
	}
	resolv, newResolv := fl.resolv.poll(filepath.Join(f.options.Etc, "resolv.conf"))
	if newResolv || last == nil {
		next.servers, next.search = parseResolvConf(resolv, f.options.Search...)
	}
	hosts, newHosts := fl.hosts.poll(filepath.Join(f.options.Etc, "hosts"))
	if newHosts {
		next.hosts = parseHosts(hosts)
	}
	if newResolv || newHosts || last == nil {
		fl.current.Store(new(next))
		f.cache.flush()
	}
	fl.nextCheck.Store(int64(f.timing.now() + checkEvery))
	return fl.current.Load()
}

// followedFile remembers enough of a file to tell when it has changed.
type followedFile struct {
	settled fs.FileInfo // nil if the file must be read to tell
	sum     [sha256.Size]byte
}

// poll returns the file's text if it has changed. A file that is absent, or is
// not a regular one, is empty; one that cannot be read just now is unchanged.
func (w *followedFile) poll(path string) (text string, changed bool) {
	var content []byte
	info, err := os.Stat(path)
	switch last := w.settled; {
	case errors.Is(err, fs.ErrNotExist), err == nil && !info.Mode().IsRegular():
		w.settled = nil
	case err != nil:
		return "", false
	case last != nil && os.SameFile(last, info) && last.Size() == info.Size() && last.ModTime().Equal(info.ModTime()):
		return "", false
	default:
		if time.Since(info.ModTime()).Abs() < settleTime {
			info = nil
		}
		if content, err = readLines(path); err != nil {
			return "", false
		}
		w.settled = info
	}
	sum := sha256.Sum256(content)
	changed, w.sum = sum != w.sum, sum
	return string(content), changed
}

// readLines reads the whole lines in the first maxFileSize bytes. It does not
// wait if the file has just been swapped for a pipe.
func readLines(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.NewSectionReader(file, 0, maxFileSize))
	if len(content) == maxFileSize {
		content = content[:bytes.LastIndexByte(content, '\n')+1]
	}
	return content, err
}
