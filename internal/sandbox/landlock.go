package sandbox

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// scopesABI is the version of Landlock that has scopes, which came with Linux 6.12.
const scopesABI = 6

// CanScopeAbstractSockets reports whether the sandbox can shut abstract sockets by itself.
func CanScopeAbstractSockets() bool {
	version, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return errno == 0 && version >= scopesABI
}

// scopeAbstractSockets keeps the calling thread, and all that it starts, to the abstract
// sockets that they make themselves. It handles no access to files: that would forbid the
// mounts of a nested sandbox.
func scopeAbstractSockets() error {
	attributes := unix.LandlockRulesetAttr{Scoped: unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET}
	ruleset, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return errno
	}
	defer unix.Close(int(ruleset))
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return errno
	}
	return nil
}
