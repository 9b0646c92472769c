// Command agent makes the attempts that its arguments name, and prints how each ended: "ok", or the
// name of the error. An attempt is VERB or VERB:ARGUMENT. It runs only in the guests.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const raceTime = 2 * time.Second

func main() {
	runtime.LockOSThread() // ptrace belongs to one thread
	for _, word := range os.Args[1:] {
		verb, argument, _ := strings.Cut(word, ":")
		switch verb {
		case "wait":
			fmt.Println("waiting")
			_, _ = io.Copy(io.Discard, os.Stdin)
		case "race":
			fmt.Println(race(argument))
		default:
			fmt.Println(outcome(attempts[verb](argument)))
		}
	}
}

var attempts = map[string]func(string) error{
	"stream":    func(name string) error { return connect(unix.SOCK_STREAM, name) },
	"seqpacket": func(name string) error { return connect(unix.SOCK_SEQPACKET, name) },
	"datagram": func(name string) error {
		return with(unix.AF_UNIX, unix.SOCK_DGRAM, func(fd int) error { return unix.Sendto(fd, []byte("x"), 0, &unix.SockaddrUnix{Name: name}) })
	},
	"connect-datagram": func(name string) error { return connect(unix.SOCK_DGRAM, name) },
	"listen": func(name string) error {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		return errors.Join(err, unix.Bind(fd, &unix.SockaddrUnix{Name: name}), unix.Listen(fd, 8))
	},
	"inet":   func(string) error { return with(unix.AF_INET, unix.SOCK_DGRAM, nil) },
	"packet": func(string) error { return with(unix.AF_PACKET, unix.SOCK_RAW, nil) },
	"vsock":  func(string) error { return with(unix.AF_VSOCK, unix.SOCK_STREAM, nil) },
	"ip-options": func(string) error {
		return with(unix.AF_INET, unix.SOCK_STREAM, func(fd int) error { return unix.SetsockoptString(fd, unix.SOL_IP, unix.IP_OPTIONS, "\x01\x01\x01\x01") })
	},
	"join": func(string) error {
		group := unix.IPMreq{Multiaddr: [4]byte{239, 1, 2, 3}, Interface: [4]byte{127, 0, 0, 1}}
		return with(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error { return unix.SetsockoptIPMreq(fd, unix.SOL_IP, unix.IP_ADD_MEMBERSHIP, &group) })
	},
	"tos":         func(string) error { return setOption(unix.IP_TOS) },
	"transparent": func(string) error { return setOption(unix.IP_TRANSPARENT) },
	"trace":       func(pid string) error { number, _ := strconv.Atoi(pid); return unix.PtraceSeize(number) },
	"memory":      func(pid string) error { _, err := os.Open("/proc/" + pid + "/mem"); return err },
	"move":        func(cgroup string) error { return os.WriteFile(cgroup+"/cgroup.procs", []byte("0"), 0) },
	"mkdir":       func(dir string) error { return os.Mkdir(dir, 0o755) },
}

func with(family, kind int, use func(fd int) error) error {
	fd, err := unix.Socket(family, kind, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if use == nil {
		return nil
	}
	return use(fd)
}

func connect(kind int, name string) error {
	return with(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK, func(fd int) error { return unix.Connect(fd, &unix.SockaddrUnix{Name: name}) })
}

func setOption(name int) error {
	return with(unix.AF_INET, unix.SOCK_DGRAM, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_IP, name, 8) })
}

// race repeats an attempt for a while, and counts its successes.
func race(word string) string {
	verb, argument, _ := strings.Cut(word, ":")
	var tries, successes int
	for end := time.Now().Add(raceTime); time.Now().Before(end); tries++ {
		if attempts[verb](argument) == nil {
			successes++
		}
	}
	fmt.Fprintf(os.Stderr, "%s: %d of %d\n", word, successes, tries)
	return strconv.Itoa(successes)
}

func outcome(err error) string {
	if errno, failed := errors.AsType[unix.Errno](err); failed {
		return unix.ErrnoName(errno)
	}
	return "ok"
}
