package main

import (
	"os"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/egressd/egressd/internal/config/foreign"
	"github.com/egressd/egressd/internal/host/asuser"
	"github.com/egressd/egressd/internal/sandbox"
)

// caller is the user for whom a command works: the one behind sudo, or else this process's own.
type caller struct {
	rights  syscall.Credential
	environ []string
	// isMember says that the user came through as-member, and has no claim to root's rights.
	isMember bool
}

func findCaller(cmd *cobra.Command) (caller, error) {
	if os.Geteuid() != 0 {
		return caller{rights: syscall.Credential{Uid: uint32(os.Geteuid())}, environ: os.Environ()}, nil
	}
	_, rights, environ, err := sandbox.Caller()
	if callerUID() == 0 {
		rights = syscall.Credential{} // the sandbox's user is nobody, but the files are root's
	}
	return caller{rights: rights, environ: environ, isMember: isMember(cmd)}, err
}

// callerUID is the user behind sudo, or else this process's own.
func callerUID() int {
	if uid, err := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32); err == nil && os.Geteuid() == 0 {
		return int(uid)
	}
	return os.Geteuid()
}

func (c caller) uid() int { return int(c.rights.Uid) }

func (c caller) lookupEnv(name string) (string, bool) {
	return sandbox.LookUpVariable(c.environ, name)
}

func (c caller) getenv(name string) string {
	value, _ := c.lookupEnv(name)
	return value
}

// open is os.OpenFile with the caller's rights.
func (c caller) open(path string, flag int, perm os.FileMode) (*os.File, error) {
	if os.Geteuid() != 0 {
		return os.OpenFile(path, flag, perm)
	}
	return asuser.Opener(c.rights)(path, flag, perm)
}

// readFile reads a regular file with the caller's rights.
func (c caller) readFile(path string) ([]byte, error) { return foreign.ReadFileWith(c.open, path) }

// do runs work on files with the caller's rights.
func (c caller) do(work func() error) error {
	if os.Geteuid() != 0 {
		return work()
	}
	return asuser.Do(c.rights, work)
}
