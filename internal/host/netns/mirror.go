//go:build linux

package netns

import "golang.org/x/sys/unix"

// mirrorName is WSL2's name for the device through which its mirrored networking routes 127.0.0.1.
const mirrorName = "loopback0"

// MirrorDevice returns that device's index in this process's namespace, or 0 if there is none.
func MirrorDevice() uint32 {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq(mirrorName)
	if err != nil || unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request) != nil {
		return 0
	}
	return request.Uint32()
}
