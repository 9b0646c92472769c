//go:build linux

package control

import (
	"time"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/policy"
)

// Version is this program's, which it sets as it starts.
var Version string

// Status is a guard as `status --json` prints it. All above Version is read from the kernel.
type Status struct {
	Cgroup string `json:"cgroup"`
	// Guard is the name of a run or a pod, or else the cgroup.
	Guard string `json:"guard"`
	// Enforcing says that every hook is on the live cgroup, and Ready that the daemon answers.
	Enforcing    bool        `json:"enforcing"`
	Ready        bool        `json:"ready"`
	Stopped      bool        `json:"daemon_stopped,omitempty"`
	CgroupGone   bool        `json:"cgroup_gone,omitempty"`
	Enforcement  string      `json:"enforcement"` // the level: lsm, fmod_ret or cgroup-only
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

	// Version is the daemon's, or with no daemon the command's.
	Version    string `json:"version"`
	PolicyHash string `json:"policy_hash,omitempty"`
	// Stale says that a policy file has changed since it was read. Warnings says which.
	Stale bool `json:"stale"`

	Daemon *DaemonStatus `json:"daemon,omitempty"`
	Policy *PolicyStatus `json:"policy,omitempty"`
	// encodedPolicy takes the place of Policy in a status from ReadFullStatus.
	encodedPolicy []byte
}

// MarkStale records that a file no longer holds what is in force, with a sentence that says so.
func (s *Status) MarkStale(warning string) { s.Stale, s.Warnings = true, append(s.Warnings, warning) }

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
	Inspect     *Sourced  `json:"inspect,omitempty"`
	Repos       []Sourced `json:"repos,omitempty"`
	Opaque      []Sourced `json:"opaque,omitempty"`
	Quiet       []Sourced `json:"quiet,omitempty"`
	// Secrets has each secret's name, hosts and file, and never its value.
	Secrets []Sourced `json:"secrets,omitempty"`
	// Omitted counts, by list, the rules that a brief status leaves out.
	Omitted map[string]int `json:"omitted,omitempty"`
}

// Sourced is a setting or a rule with where it came from.
type Sourced struct {
	Value  string    `json:"value"`
	Source string    `json:"source"`
	Until  time.Time `json:"until,omitzero"`
}
