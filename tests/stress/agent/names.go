//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// patience is well past the time in which the guard answers, and ends the wait for a query that was dropped.
const patience = 30 * time.Second

// names makes each name nearly as long as one can be, and asks from a new socket each time.
func names(count int, args []string) error {
	askers, err := strconv.Atoi(append(args, "32")[2])
	if err != nil {
		return err
	}
	resolver, zone := args[0], strings.Repeat(strings.Repeat("x", 63)+".", 3)+dns.Fqdn(args[1])
	var asked, answered atomic.Int64
	var asking sync.WaitGroup
	for range askers {
		asking.Go(func() {
			for i := asked.Add(1); i <= int64(count); i = asked.Add(1) {
				kind := []uint16{dns.TypeA, dns.TypeAAAA}[i%2]
				if reply, err := lookUp(resolver, fmt.Sprintf("n%x.%s", rand.Uint64(), zone), kind); err == nil && len(reply.Answer) > 0 {
					answered.Add(1)
				}
			}
		})
	}
	asking.Wait()
	fmt.Println(answered.Load(), "answered")
	return nil
}

func lookUp(resolver, name string, kind uint16) (*dns.Msg, error) {
	client := dns.Client{Timeout: patience}
	reply, _, err := client.Exchange(new(dns.Msg).SetQuestion(name, kind), resolver)
	return reply, err
}

// questions pauses now and then, or most of its queries would only overflow a socket's buffer.
func questions(count int, args []string) error {
	conn, err := net.ListenUDP("udp4", nil)
	if err != nil {
		return err
	}
	resolver, addr := netip.MustParseAddrPort(args[0]), netip.MustParseAddr(args[1])
	for i := range count {
		query, err := new(dns.Msg).SetQuestion(fmt.Sprintf("n%d.unlisted.test.", i), dns.TypeA).Pack()
		if err != nil {
			return err
		}
		if _, err := conn.WriteToUDPAddrPort(query, resolver); err != nil {
			return err
		}
		_, _ = conn.WriteToUDPAddrPort(query, netip.AddrPortFrom(addr, uint16(1024+i%60000)))
		if i%16 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	return nil
}
