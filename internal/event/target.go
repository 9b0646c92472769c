package event

import (
	"net"
	"strconv"
	"strings"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Target is what the event's traffic was aimed at, in folded form. Where Host is not a name
// that a rule could hold, it is left as it is.
func (e Event) Target() policy.Target {
	target := policy.Target{Proto: e.Proto, Host: e.Host, Addr: policy.FoldAddr(e.Addr), Port: e.Port, Method: e.Method, Path: e.Path, Upgrade: e.Upgrade}
	// A name that only looks like an address must not become a rule for that address.
	if name, addr, err := policy.ParseHost(e.Host); err == nil && e.Proto != policy.Unix && (name != "" || addr == e.Addr) {
		target.Host = name
	}
	return target
}

// Destination is the event's host, port and address, or its request, escaped for people to read.
func (e Event) Destination() string {
	host, port := printable.String(e.Host), strconv.Itoa(int(e.Port))
	if strings.Contains(host, " ") {
		host = strconv.Quote(e.Host) // or it could pose as the columns that follow
	}
	var addr string
	if e.Addr.IsValid() {
		addr = e.Addr.WithZone("").String()
	}
	if e.Reason == policy.ReasonInbound {
		return "port " + port + " from " + addr
	}
	if host == "" || host == addr {
		host, addr = addr, ""
	}
	if host == "" {
		return "-"
	}
	if e.Proto.Transport() != policy.Other {
		host = net.JoinHostPort(host, port)
	}
	if e.Method != "" {
		return printable.String(e.Method) + " " + host + strings.ReplaceAll(printable.String(e.Path), " ", "%20")
	}
	if addr != "" {
		host += " (" + addr + ")"
	}
	return host
}

// IsQUIC reports whether the event looks like an attempt at HTTP/3.
func (e Event) IsQUIC() bool { return e.Proto == policy.UDP && e.Port == policy.HTTPSPort }
