//go:build linux

// Command agent makes the floods of the stress tests. Each is bounded by its COUNT.
//
//	denials COUNT RESOLVER ADDRESS   be refused exactly COUNT times: datagrams, connections and lookups
//	names COUNT RESOLVER ZONE [WIDTH]
//	                                 look up new names, WIDTH at a time, and print how many got an address
//	questions COUNT RESOLVER ADDRESS try new names and ports, and wait for no answer
//	hold COUNT NETWORK FILE CUT ADDRESS...
//	                                 open sockets and send each the file's first CUT bytes;
//	                                 print "holding"; send the rest on SIGUSR1, and print "sent"
//	listeners COUNT PREFIX           listen on abstract Unix sockets, and on one more twice a second
//	descriptors COUNT                hold open descriptors. These two print "holding", and end by themselves
package main

import (
	"fmt"
	"os"
	"strconv"
)

var floods = map[string]func(count int, args []string) error{
	"denials": denials, "names": names, "questions": questions, "hold": hold, "listeners": listeners, "descriptors": descriptors,
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "agent:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 || floods[args[0]] == nil {
		return fmt.Errorf("%q is no flood: see go doc ./tests/stress/agent", args)
	}
	count, err := strconv.Atoi(args[1])
	if err != nil {
		return err
	}
	return floods[args[0]](count, args[2:])
}
