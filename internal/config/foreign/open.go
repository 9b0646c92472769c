package foreign

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"regexp"
	"syscall"
)

// MaxFileSize is how many bytes one file may hold.
const MaxFileSize = 16 << 20

// Opener has the signature of os.OpenFile.
type Opener = func(path string, flag int, perm os.FileMode) (*os.File, error)

var streams = regexp.MustCompile(`^/(dev/(null|stdin|fd/\d+)|proc/self/fd/\d+)$`)

// IsStream reports whether path names what a shell hands to a command, as with <(...). Such a
// file can be read only once.
func IsStream(path string) bool { return streams.MatchString(path) }

// ErrNotRegular refuses a FIFO, a device or a folder, any of which could keep a reader waiting.
var ErrNotRegular = errors.New("not a regular file; name a file, or pipe the content to /dev/stdin")

// ReadFile returns a file's bytes, or the first of them if there are too many for Parse.
func ReadFile(path string) ([]byte, error) { return ReadFileWith(os.OpenFile, path) }

// ReadFileWith is ReadFile with another way to open the file.
func ReadFileWith(open Opener, path string) ([]byte, error) {
	flag := os.O_RDONLY
	if !IsStream(path) {
		flag |= syscall.O_NONBLOCK // opening a FIFO would wait for a writer
	}
	file, err := open(path, flag, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() && !IsStream(path) {
		return nil, &fs.PathError{Op: "read", Path: path, Err: ErrNotRegular}
	}
	return ReadAll(file)
}

// ReadAll is ReadFile for what is already open.
func ReadAll(r io.Reader) ([]byte, error) { return io.ReadAll(io.LimitReader(r, MaxFileSize+1)) }

// Open reads and parses a file. Its error is the system's; what is wrong with the content is
// the File's Fault.
func Open(path string, format Format) (*File, error) {
	data, err := ReadFile(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, data, format), nil
}
