//go:build linux

package main

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// hoardFor is how long a hoard lasts if nobody ends it.
const hoardFor = 10 * time.Minute

func listeners(count int, args []string) error {
	for i := range count + int(hoardFor/(time.Second/2)) {
		fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM, 0)
		if err == nil {
			err = unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprint(args[0], i)})
		}
		if err == nil {
			err = unix.Listen(fd, 1)
		}
		if err != nil {
			return fmt.Errorf("socket %d: %w", i, err)
		}
		if i == count {
			fmt.Println("holding")
		}
		if i >= count {
			time.Sleep(time.Second / 2)
		}
	}
	return nil
}

func descriptors(count int, _ []string) error {
	for i := range count {
		if _, err := unix.Dup(0); err != nil {
			return fmt.Errorf("descriptor %d: %w", i, err)
		}
	}
	fmt.Println("holding")
	time.Sleep(hoardFor)
	return nil
}
