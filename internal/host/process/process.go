//go:build linux

// Package process tells of other processes on this machine.
package process

import (
	"bytes"
	"fmt"
	"os"
)

// IsStopped reports whether a signal has stopped a process.
func IsStopped(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return bytes.Contains(status, []byte("\nState:\tT"))
}
