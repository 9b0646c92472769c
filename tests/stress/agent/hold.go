//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

// hold puts up with failed writes, as the guard may end what it has no room for.
func hold(count int, args []string) error {
	network, addresses := args[0], args[3:]
	message, err := os.ReadFile(args[1])
	if err != nil {
		return err
	}
	cut, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	proceed := make(chan os.Signal, 1)
	signal.Notify(proceed, syscall.SIGUSR1)
	dialer := net.Dialer{KeepAlive: -1}
	conns := make([]net.Conn, count)
	for i := range conns {
		if conns[i], err = dialer.Dial(network, addresses[i%len(addresses)]); err != nil {
			return fmt.Errorf("socket %d: %w", i, err)
		}
		_, _ = conns[i].Write(message[:cut])
	}
	fmt.Println("holding")
	const longest = 10 * time.Minute
	select {
	case <-proceed:
	case <-time.After(longest):
		return fmt.Errorf("no SIGUSR1 within %v", longest)
	}
	for _, conn := range conns {
		_, _ = conn.Write(message[cut:])
	}
	fmt.Println("sent")
	return nil
}
