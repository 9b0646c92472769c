package sandbox

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// judge interprets the filter, which covers the ABIs that this machine lacks.
func judge(p program, arch, number uint32, args ...uint64) unix.Errno {
	data := make([]byte, 64)
	// The interpreter loads words as from a packet, high byte first.
	binary.BigEndian.PutUint32(data[numberOffset:], number)
	binary.BigEndian.PutUint32(data[archOffset:], arch)
	for i, arg := range args {
		binary.BigEndian.PutUint64(data[arg0Offset+8*i:], arg<<32|arg>>32)
	}
	return unix.Errno(must(must(bpf.NewVM(p)).Run(data)) & unix.SECCOMP_RET_DATA)
}

func TestFilterOnEveryABI(t *testing.T) {
	const high = 1 << 32
	type call struct {
		number uint32
		args   []uint64
		want   unix.Errno
	}
	for goarch, list := range abis {
		p := filter(list)
		if got := judge(p, unix.AUDIT_ARCH_S390X, 1); got != unix.ENOSYS {
			t.Errorf("%s: a foreign ABI got %v", goarch, got)
		}
		for _, a := range list {
			calls := []call{
				{0, nil, 0},
				{a.socket, []uint64{unix.AF_INET6}, 0},
				{a.socketpair, []uint64{unix.AF_UNIX}, 0},
				{a.socket, []uint64{unix.AF_VSOCK}, unix.EAFNOSUPPORT},
				{a.socket, []uint64{high | unix.AF_VSOCK}, unix.EAFNOSUPPORT},
				{a.socketpair, []uint64{unix.AF_TIPC}, unix.EAFNOSUPPORT},
				{x32Bit | a.socket, []uint64{unix.AF_VSOCK}, unix.ENOSYS},
				{a.ioctl, []uint64{0, unix.TCGETS}, 0},
				{a.ioctl, []uint64{0, high | unix.TIOCSTI}, unix.EPERM},
				{a.ioctl, []uint64{0, unix.TIOCLINUX}, unix.EPERM},
				{a.requestKey, []uint64{1, 1, 0}, 0},
				{a.requestKey, []uint64{1, 1, 1}, unix.EPERM},
				{a.requestKey, []uint64{1, 1, high}, unix.EPERM},
				{unix.SYS_IO_URING_SETUP, nil, unix.ENOSYS},
				{unix.SYS_CLONE3, nil, unix.ENOSYS},
			}
			if a.socketcall != 0 {
				calls = append(calls, call{a.socketcall, []uint64{callSocket}, unix.ENOSYS}, call{a.socketcall, []uint64{3}, 0})
			}
			for _, c := range calls {
				if got := judge(p, a.arch, c.number, c.args...); got != c.want {
					t.Errorf("arch %#x, call %d%x: got %d, want %d", a.arch, c.number, c.args, got, c.want)
				}
			}
		}
	}
}
