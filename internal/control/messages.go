//go:build linux

// Package control is the conversation between the commands and a guard's daemon: one JSON request
// on a Unix socket, and one JSON reply. A command may be of another release than the daemon, so
// fields are added and never change their meaning, and no command reads meaning out of prose.
package control

import (
	"net/netip"
	"time"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/policy"
)

// Op is what a request asks for.
type Op string

// The operations that only read.
const (
	OpFile      Op = "file"
	OpStatus    Op = "status"
	OpTail      Op = "tail" // events follow the reply
	OpExplain   Op = "explain"
	OpSuggest   Op = "suggest"
	OpQuestions Op = "questions"
)

// The operations that change something.
const (
	OpReload   Op = "reload"
	OpAllowFor Op = "allow-for"
	OpPause    Op = "pause"
	OpApprove  Op = "approve"
	OpRefuse   Op = "refuse"
	OpStop     Op = "stop"
	OpUpgrade  Op = "upgrade"
)

// The operations of an upgraded daemon that still carries connections.
const (
	OpRelayed Op = "relayed"
	// OpFollowChanges keeps the connection open. A byte comes for each change of policy, and the
	// change waits until the follower has sent one back.
	OpFollowChanges Op = "follow-changes"
)

// OnlyReads reports whether the operation changes nothing.
func (op Op) OnlyReads() bool {
	switch op {
	case OpFile, OpStatus, OpTail, OpExplain, OpSuggest, OpQuestions:
		return true
	default:
		return false
	}
}

// Request is an Op with the arguments that it takes.
type Request struct {
	Op      Op
	By      string        `json:",omitempty"` // who asks for a change; only root's word is taken
	All     bool          `json:",omitempty"` // OpTail: allowed connections too
	Brief   bool          `json:",omitempty"` // OpStatus: only the start of each long list
	Targets []string      `json:",omitempty"` // OpExplain
	Since   time.Time     `json:",omitzero"`  // OpSuggest
	Rule    string        `json:",omitempty"` // OpApprove, OpRefuse
	Rules   []string      `json:",omitempty"` // OpAllowFor
	For     time.Duration `json:",omitempty"` // OpAllowFor; OpPause, where 0 resumes
	Edits   *Edits        `json:",omitempty"` // OpReload, after a command has edited a file
	// Undo, for OpReload, is the Revision of an edit whose file has been put back. What that edit
	// took from the flags and the temporary rules returns.
	Undo    uint64   `json:",omitempty"`
	Relayed *Relayed `json:",omitempty"` // OpRelayed
	// PolicyApart, for OpStatus, asks for Status.Policy on a line of its own after the reply.
	PolicyApart bool `json:",omitempty"`
}

// Edits is what a guard must know of any number of edits besides the file's new content.
type Edits struct {
	Opened []string `json:",omitempty"` // rules that were added to open something
	Forget []string `json:",omitempty"` // rules to drop from the flags and the temporary rules too
	Mode   bool     `json:",omitempty"` // the file's mode replaces the flag's
}

// Reply has the fields that its request's Op gives.
type Reply struct {
	Error string `json:",omitempty"`

	File         *PolicyFile           `json:",omitempty"`
	Started      time.Time             `json:",omitzero"` // OpFile: when the daemon started
	Status       *Status               `json:",omitempty"`
	Explanations []explain.Explanation `json:",omitempty"`
	Questions    []Question            `json:",omitempty"`
	Decision     Verdict               `json:",omitzero"` // OpRelayed
	Time         time.Time             `json:",omitzero"` // OpTail: when the subscription began

	// Revision identifies a change that is in force.
	Revision uint64 `json:",omitempty"`
	// Forgotten holds those of Edits.Forget that a flag or a temporary rule had.
	Forgotten []string `json:",omitempty"`
	// Answered holds the rule of each question that OpApprove or OpRefuse settled.
	Answered []string `json:",omitempty"`
	// SettlesIn, for OpUpgrade, is a process that is about to take the guard back from Successor.
	SettlesIn, Successor int `json:",omitempty"`

	Lines    []string `json:",omitempty"` // for people: what changed; OpSuggest: the policy
	Warnings []string `json:",omitempty"`

	// PID is the daemon's process, as the kernel told the client.
	PID int `json:"-"`
	// Sent, if a Handler sets it, is called once the reply has been written.
	Sent func() `json:"-"`
}

// PolicyFile says which files a guard's policy comes from.
type PolicyFile struct {
	// Path is the last file, to which an edit goes, and Earlier holds the others.
	Path    string
	Earlier []string `json:",omitempty"`
	// ReadOnce is set where `run` took a file that others than root can change.
	ReadOnce bool
}

// Question is one destination that awaits a person's answer. Its text came from the agent.
type Question struct {
	// Host is the rule that would allow the destination.
	Host    string    `json:"host"`
	Time    time.Time `json:"time"`
	PID     uint32    `json:"pid"`
	Comm    string    `json:"comm"`
	Command string    `json:"command"`
	Count   uint64    `json:"count"`
}

// Relayed asks for a verdict on a connection that an earlier daemon still carries.
type Relayed struct {
	Question RelayQuestion
	Client   RelayedClient
	Request  RelayedRequest
}

// RelayQuestion says which verdict is wanted.
type RelayQuestion string

// The verdicts: on a new request, on bytes that fail the name check, and on a request under way.
const (
	RelayJudge    RelayQuestion = "judge"
	RelayMismatch RelayQuestion = "mismatch"
	RelayStands   RelayQuestion = "stands"
)

// RelayedClient is the process behind a relayed connection, and where it wanted to go.
type RelayedClient struct {
	PID, UID uint32
	Comm     string
	Original netip.AddrPort
	Proxy    bool
	Inspect  bool
}

// RelayedRequest is what that process asks for.
type RelayedRequest struct {
	Host  string
	Port  uint16
	Proto policy.Proto

	Method, Path     string
	HasBody, Upgrade bool
	Server           netip.Addr
}

// Verdict is the answer to Relayed. The zero value refuses.
type Verdict struct {
	Verdict policy.Verdict
	Reason  policy.Reason
	Check   policy.Check
}
