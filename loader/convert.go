package loader

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/egressd/egressd/bpf"
)

// Process is the process behind a socket. PID is as the daemon's PID namespace numbers it.
type Process struct {
	PID, UID uint32
	Comm     string
}

func fromProcess(p bpf.GuardProcess) Process {
	return Process{PID: p.Pid, UID: p.Uid, Comm: unix.ByteSliceToString(p.Comm[:])}
}

func toProcess(p Process) bpf.GuardProcess {
	raw := bpf.GuardProcess{Pid: p.PID, Uid: p.UID}
	copy(raw.Comm[:], p.Comm)
	return raw
}

func toAddress(addr netip.Addr) (raw bpf.GuardAddress) {
	bytes := addr.As16()
	for i := range raw.Words {
		raw.Words[i] = binary.NativeEndian.Uint32(bytes[4*i:])
	}
	return raw
}

func fromAddress(raw bpf.GuardAddress) netip.Addr {
	var bytes [16]byte
	for i, word := range raw.Words {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	return netip.AddrFrom16(bytes).Unmap()
}

func toEndpoint(at netip.AddrPort) bpf.GuardEndpoint {
	return bpf.GuardEndpoint{Addr: toAddress(at.Addr()), Port: uint32(at.Port())}
}

func fromEndpoint(raw bpf.GuardEndpoint) netip.AddrPort {
	return netip.AddrPortFrom(fromAddress(raw.Addr), uint16(raw.Port))
}

func toNetworkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

func toFlag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}
