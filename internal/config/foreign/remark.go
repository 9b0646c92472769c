package foreign

import (
	"cmp"
	"fmt"

	"github.com/egressd/egressd/internal/printable"
	"github.com/egressd/egressd/policy"
)

// Level is how much a Remark weighs in a check.
type Level uint8

// The levels. A check does not show a Note, and shows a Notice but never fails on one.
const (
	Note Level = iota
	Notice
	Warning
	Error
)

func (l Level) String() string { return [...]string{"note", "note", "warning", "error"}[l] }

// Effect is what a Remark means for the policy that is made from a file.
type Effect uint8

// The effects.
const (
	NoEffect Effect = iota
	Surprise        // the policy is faithful, but may not be what its author expects
	LeftOut         // an allow entry is missing from the policy
	Narrowed        // more is denied than the entry denies
	Fatal           // no policy can be made
)

// Remark is something to tell about one line.
type Remark struct {
	Source  policy.Source
	Level   Level
	Effect  Effect
	Message string
}

func (r Remark) String() string {
	r.Message = map[Effect]string{LeftOut: "left out: ", Narrowed: "narrowed: "}[r.Effect] + r.Message
	return printable.String(r.Source.String() + ": " + r.Message)
}

// IsLoss reports whether the policy allows less than its source does.
func (r Remark) IsLoss() bool { return r.Effect == LeftOut || r.Effect == Narrowed }

// Compare orders remarks by file and line.
func (r Remark) Compare(other Remark) int {
	return cmp.Or(cmp.Compare(r.Source.File, other.Source.File), cmp.Compare(r.Source.Line, other.Source.Line))
}

// Concerns reports whether whoever puts the policy to use must hear of the remark.
func (r Remark) Concerns() bool { return r.Level == Error || r.Effect != NoEffect }

// Lines prints the wanted remarks. Past a screenful, one last line counts the rest.
func Lines(remarks []Remark, wanted func(Remark) bool) []string {
	const most = 50
	var lines []string
	count := 0
	for _, remark := range remarks {
		if !wanted(remark) {
			continue
		}
		if count++; count <= most {
			lines = append(lines, remark.String())
		}
	}
	if count > most {
		lines = append(lines, fmt.Sprintf("and %d more, which `egressd check` lists", count-most))
	}
	return lines
}
