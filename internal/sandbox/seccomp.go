package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// abi holds the system call numbers of one way to call the kernel.
type abi struct {
	arch                                  uint32
	socket, socketpair, ioctl, requestKey uint32
	socketcall                            uint32 // 0 where there is none
	setsockopt                            uint32 // 0 unless the ABI is one for which the kernel runs no setsockopt hook
}

// abis lists each architecture's own, and that of its 32-bit programs.
var abis = map[string][]abi{
	"amd64": {
		{arch: unix.AUDIT_ARCH_X86_64, socket: 41, socketpair: 53, ioctl: 16, requestKey: 249},
		{arch: unix.AUDIT_ARCH_I386, socket: 359, socketpair: 360, ioctl: 54, requestKey: 287, socketcall: 102, setsockopt: 366},
	},
	"arm64": {
		{arch: unix.AUDIT_ARCH_AARCH64, socket: 198, socketpair: 199, ioctl: 29, requestKey: 218},
		{arch: unix.AUDIT_ARCH_ARM, socket: 281, socketpair: 288, ioctl: 54, requestKey: 310, setsockopt: 294},
	},
}

// Offsets in struct seccomp_data. Arguments are little-endian and 8 bytes wide,
// and of an int the kernel reads the low half only.
const (
	numberOffset = 0
	archOffset   = 4
	arg0Offset   = 16
	arg1Offset   = 24
	arg2Offset   = 32
)

const (
	x32Bit = 0x40000000
	// socketcall's first argument, from linux/net.h.
	callSocket, callSocketpair, callSetsockopt = 1, 8, 14
)

// families are those that the cgroup hooks see or that stay on this machine.
// AF_PACKET needs CAP_NET_RAW, which the command can have only in a network
// namespace of its own. The rest (vsock, RDS, TIPC, SMC, RxRPC, Bluetooth and
// whatever comes next) may reach other machines unseen.
var families = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK, unix.AF_PACKET}

// absent are calls that a filter cannot look into, with one number on every
// ABI. io_uring makes sockets, and clone3 can start a child in another cgroup.
// Programs fall back from both on ENOSYS.
var absent = []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_CLONE3}

type program = []bpf.Instruction

func allow() program { return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}} }

func refuse(errno unix.Errno) program {
	return program{bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}}
}

func load(offset uint32) program { return program{bpf.LoadAbsolute{Off: offset, Size: 4}} }

// when runs body, which must return, if the loaded word is one of values.
func when(values []uint32, body ...program) program {
	then := slices.Concat(body...)
	var p program
	for i, value := range values {
		test := bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipTrue: uint8(len(values) - 1 - i)}
		if i == len(values)-1 {
			test.SkipFalse = uint8(len(then))
		}
		p = append(p, test)
	}
	return append(p, then...)
}

func (a abi) rules() program {
	zero := []uint32{0}
	p := slices.Concat(
		load(numberOffset),
		program{bpf.JumpIf{Cond: bpf.JumpBitsSet, Val: x32Bit, SkipFalse: 1}}, refuse(unix.ENOSYS),
		when(absent, refuse(unix.ENOSYS)),
		when([]uint32{a.socket, a.socketpair},
			load(arg0Offset), when(families, allow()), refuse(unix.EAFNOSUPPORT)),
		// Both type into the terminal, for the caller's shell to read later.
		when([]uint32{a.ioctl},
			load(arg1Offset), when([]uint32{unix.TIOCSTI, unix.TIOCLINUX}, refuse(unix.EPERM)), allow()),
		// With callout data the kernel runs a helper outside the cgroup, and
		// the one for dns_resolver keys looks up any name.
		when([]uint32{a.requestKey},
			load(arg2Offset), when(zero, load(arg2Offset+4), when(zero, allow()), refuse(unix.EPERM)), refuse(unix.EPERM)),
	)
	if a.setsockopt != 0 {
		// Some of the options that bpf/options.h refuses are at each of these levels. libc's
		// resolver needs the reports of errors.
		p = append(p, when([]uint32{a.setsockopt}, load(arg1Offset),
			when([]uint32{unix.SOL_IP}, load(arg2Offset), when([]uint32{unix.IP_RECVERR, unix.IP_TOS}, allow()), refuse(unix.EPERM)),
			when([]uint32{unix.SOL_IPV6}, load(arg2Offset), when([]uint32{unix.IPV6_RECVERR, unix.IPV6_V6ONLY}, allow()), refuse(unix.EPERM)),
			allow())...)
	}
	if a.socketcall != 0 {
		// Its family is in memory, where a filter cannot read it.
		p = append(p, when([]uint32{a.socketcall},
			load(arg0Offset), when([]uint32{callSocket, callSocketpair, callSetsockopt}, refuse(unix.ENOSYS)), allow())...)
	}
	return append(p, allow()...)
}

func filter(abis []abi) program {
	p := load(archOffset)
	for _, a := range abis {
		p = append(p, when([]uint32{a.arch}, a.rules())...)
	}
	return append(p, refuse(unix.ENOSYS)...)
}

// installFilter binds the calling thread and all that it starts.
func installFilter() error {
	if abis[runtime.GOARCH] == nil {
		return fmt.Errorf("there is one for amd64 and arm64, and none for %s", runtime.GOARCH)
	}
	raw, err := bpf.Assemble(filter(abis[runtime.GOARCH]))
	if err != nil {
		return err
	}
	code := make([]unix.SockFilter, len(raw))
	for i, r := range raw {
		code[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
	}
	header := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&header))); errno != 0 {
		return errno
	}
	return nil
}
