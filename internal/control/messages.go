//go:build linux

// Package control is the conversation between the commands and a guard's daemon: one JSON request
// on a Unix socket, and one JSON reply. For OpTail, events follow the reply.
package control

import (
	"time"

	"github.com/egressd/egressd/internal/advice/explain"
	"github.com/egressd/egressd/internal/gateway/relay"
	"github.com/egressd/egressd/internal/guard/prompts"
	"github.com/egressd/egressd/loader"
	"github.com/egressd/egressd/policy"
)

// Op is what a request asks for.
type Op string

// The operations that only read, which are open to the readers' group.
const (
	OpFile      Op = "file"
	OpStatus    Op = "status"
	OpTail      Op = "tail"
	OpExplain   Op = "explain"
	OpSuggest   Op = "suggest"
	OpExits     Op = "exits"
	OpQuestions Op = "questions"
)

// The operations that change something, which take root outside any guard.
const (
	OpReload   Op = "reload"
	OpAllowFor Op = "allow-for"
	OpPause    Op = "pause"
	OpApprove  Op = "approve"
	OpRefuse   Op = "refuse"
	OpStop     Op = "stop"
	OpUpgrade  Op = "upgrade"
	// OpRelayed comes from a daemon that has been upgraded, so releases must keep its form.
	OpRelayed Op = "relayed"
)

func (op Op) onlyReads() bool {
	switch op {
	case OpFile, OpStatus, OpTail, OpExplain, OpSuggest, OpExits, OpQuestions:
		return true
	default:
		return false
	}
}

// Request is an Op with the arguments that it takes.
type Request struct {
	Op       Op
	All      bool          `json:",omitempty"` // OpTail: allowed connections too
	Targets  []string      `json:",omitempty"` // OpExplain
	Since    time.Time     `json:",omitzero"`  // OpSuggest
	Rule     string        `json:",omitempty"` // OpAllowFor, OpApprove, OpRefuse; OpReload: drop it from the flags and the temporary rules
	For      time.Duration `json:",omitempty"` // OpAllowFor; OpPause, where 0 resumes
	Added    string        `json:",omitempty"` // OpReload: a rule that an edit added, to open something
	DropMode bool          `json:",omitempty"` // OpReload: the file's mode replaces the flag's
	Relayed  *Relayed      `json:",omitempty"` // OpRelayed
}

// Relayed is a question about a connection that an earlier daemon still carries.
type Relayed struct {
	Question RelayQuestion
	Client   loader.Client
	Request  relay.Request
}

// RelayQuestion names one of the functions of a relay.Origin.
type RelayQuestion string

// The questions.
const (
	RelayJudge    RelayQuestion = "judge"
	RelayMismatch RelayQuestion = "mismatch"
	RelayStands   RelayQuestion = "stands"
)

// Reply has the fields that its request's Op gives.
type Reply struct {
	Error string `json:",omitempty"`

	File         *PolicyFile           `json:",omitempty"`
	Status       *Status               `json:",omitempty"`
	Explanations []explain.Explanation `json:",omitempty"`
	Questions    []prompts.Question    `json:",omitempty"`
	Decision     policy.Decision       `json:",omitzero"`  // OpRelayed
	Started      time.Time             `json:",omitzero"`  // OpFile: when the daemon started
	Lines        []string              `json:",omitempty"` // what changed; OpExits: paths; OpSuggest: the policy
	Warnings     []string              `json:",omitempty"`
	Time         time.Time             `json:",omitzero"` // OpTail: when the subscription began
}

// PolicyFile is the file that a guard's policy comes from.
type PolicyFile struct {
	Path string
	// ReadOnce is set where `run` took a file that others than root can change.
	ReadOnce bool
}
