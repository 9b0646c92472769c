//go:build linux

package doctor

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/cgroup"
	"github.com/egressd/egressd/internal/guard/grants"
	"github.com/egressd/egressd/internal/host/boottime"
	"github.com/egressd/egressd/internal/host/netns"
	"github.com/egressd/egressd/internal/host/sockets"
	"github.com/egressd/egressd/internal/registry"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// The trial's hosts exist only in its own network namespace.
var (
	listedAddr   = netip.MustParseAddr("192.0.2.1")
	unlistedAddr = netip.MustParseAddr("192.0.2.2")
	loopback     = netip.MustParseAddr("127.0.0.1")
	probeText    = []byte("egressd doctor")
)

const listedName = "listed.invalid"

// proveTrialGuard tries what a live guard cannot be asked to show without the internet.
func (r *report) proveTrialGuard() (err error) {
	group, err := cgroup.NewRun()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Destroy(), registry.Detach(registry.Entry{Name: group.Name})) }()
	// Without the claim, a daemon would take the trial for a killed run, and sweep it away.
	pinned, err := registry.Pin(group, loader.Create)
	if err != nil {
		return err
	}
	defer pinned.Close()
	if _, err := registry.Seal(group); err != nil {
		return err
	}
	if err := grantListedName(group); err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so the thread and its namespace end together
		done <- r.proveInNewNamespace(group)
	}()
	return <-done
}

func grantListedName(group cgroup.Group) error {
	kernel, err := loader.Open(group.Name)
	if err != nil {
		return err
	}
	defer kernel.Close()
	var layer policy.Layer
	if err := layer.Add(policy.AllowList, listedName, policy.Source{}); err != nil {
		return err
	}
	p, err := policy.New(layer)
	if err != nil {
		return err
	}
	table, err := grants.Open(kernel)
	if err != nil {
		return err
	}
	staged, err := table.Stage(p, loader.Daemon{})
	if err != nil {
		return err
	}
	return errors.Join(table.Add(listedName, []netip.Addr{listedAddr}, boottime.Now()+time.Hour), staged.Commit())
}

func (r *report) proveInNewNamespace(group cgroup.Group) error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("set up the trial's network: %w", err)
	}
	r.socketDestroy()
	https := proof{network: "tcp", addr: listedAddr, port: policy.HTTPSPort}
	listed, other, nameless := https, https, https
	listed.check, listed.what, listed.payload, listed.shouldArrive = "listed", "TLS to a listed name", hello(listedName), true
	other.check, other.what, other.payload = "name", "TLS to another name at the same address", hello("other.invalid")
	nameless.check, nameless.what, nameless.payload = "no-name", "other text on port 443", probeText
	return r.prove(group, []proof{
		listed, other, nameless,
		{check: "unlisted", what: "TCP to an unlisted address", network: "tcp", addr: unlistedAddr, payload: probeText},
		{check: "port", what: "TCP to another port of a listed name", network: "tcp", addr: listedAddr, payload: probeText},
		{check: "udp", what: "UDP to a listed name", network: "udp", addr: listedAddr, port: policy.HTTPSPort, payload: probeText},
	})
}

// raiseLoopback gives the loopback device the trial's addresses. An address on it stands for its
// whole network.
func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	device, _ := unix.NewIfreq("lo")
	alias, _ := unix.NewIfreq("lo:trial")
	device.SetUint16(unix.IFF_UP)
	return errors.Join(unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, device), alias.SetInet4Addr(listedAddr.AsSlice()), unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias))
}

// hello returns the first bytes of a real TLS client.
func hello(name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	data := make([]byte, 1<<14)
	size, _ := server.Read(data)
	return data[:size]
}

// socketDestroy asks the kernel to end a connection that does not exist, which tells whether it can.
func (r *report) socketDestroy() {
	ns, err := netns.Home()
	if !r.require("destroy", err) {
		return
	}
	destroyer, err := sockets.NewDestroyer(ns)
	if err == nil {
		defer destroyer.Close()
		nowhere := netip.AddrPortFrom(loopback, 1)
		err = destroyer.Destroy(loader.SocketID{Local: nowhere, Peer: nowhere, IPv4: true})
	}
	if err != nil {
		r.add("destroy", Warn, "a connection that is refused after connect hangs, and does not fail at once", "use a kernel with CONFIG_INET_DIAG_DESTROY")
	} else {
		r.add("destroy", OK, "the kernel can end a refused connection at once", "")
	}
}
