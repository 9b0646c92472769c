//go:build linux

package control

import (
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// Status is a guard as `status --json` prints it. All above Daemon is read from the kernel.
type Status struct {
	Cgroup string `json:"cgroup"`
	// Enforcing says that every hook is on the live cgroup, and Ready that the daemon answers.
	Enforcing    bool        `json:"enforcing"`
	Ready        bool        `json:"ready"`
	Stopped      bool        `json:"daemon_stopped,omitempty"`
	CgroupGone   bool        `json:"cgroup_gone,omitempty"`
	Sealed       bool        `json:"sealed"`
	Hooks        []string    `json:"hooks"`
	MissingHooks []string    `json:"missing_hooks"`
	Mode         policy.Mode `json:"mode"`
	Strict       bool        `json:"strict"`
	Paused       bool        `json:"paused"`
	PausedUntil  time.Time   `json:"paused_until,omitzero"`
	KernelBytes  uint64      `json:"kernel_bytes"`
	Counters     Counters    `json:"counters"`
	Warnings     []string    `json:"warnings,omitempty"`
	// Restart is the command that starts the daemon with the policy that it had.
	Restart string `json:"restart,omitempty"`

	Daemon *DaemonStatus `json:"daemon,omitempty"`
	Policy *PolicyStatus `json:"policy,omitempty"`
}

// Counters says what a guard has done. Allowed and Lost count from when it was pinned, and the
// others from when its daemon started.
type Counters struct {
	Allowed  uint64        `json:"allowed"`
	Refused  uint64        `json:"refused"`
	Audited  uint64        `json:"audited"`
	Lost     uint64        `json:"lost"`
	ByReason []event.Total `json:"by_reason,omitempty"`
}

// DaemonStatus describes the running daemon.
type DaemonStatus struct {
	PID        int       `json:"pid"`
	Started    time.Time `json:"started"`
	Grants     int       `json:"grants"`
	Namespaces int       `json:"network_namespaces"`
	Questions  int       `json:"questions"`
	Goroutines int       `json:"goroutines"`
	// LiveBytes is the memory that the last collection found in use.
	LiveBytes uint64 `json:"live_bytes"`
}

// PolicyStatus is the policy in force, with the source of every setting.
type PolicyStatus struct {
	File        string    `json:"file"`
	FileAbsent  bool      `json:"file_absent,omitempty"`
	Mode        Sourced   `json:"mode"`
	Strict      Sourced   `json:"strict"`
	ManagedOnly *Sourced  `json:"managed_only,omitempty"`
	Proxy       *Sourced  `json:"proxy,omitempty"`
	Presets     []Sourced `json:"presets"`
	Allow       []Sourced `json:"allow"`
	Deny        []Sourced `json:"deny"`
	Exempt      []Sourced `json:"exempt"`
	Listen      []Sourced `json:"listen"`
}

// Sourced is a setting or a rule with where it came from.
type Sourced struct {
	Value  string    `json:"value"`
	Source string    `json:"source"`
	Until  time.Time `json:"until,omitzero"`
}
