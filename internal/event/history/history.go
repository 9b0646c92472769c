// Package history keeps a guard's record on disk, where it outlives the daemon.
//
// Each guard has a folder with one file for each kind of event, so that no kind crowds out
// another. A file starts with {"history_format":1}, and every other line is an event in its JSON
// form. Readers ignore unknown keys and skip lines that they cannot read, so a release may add
// keys and words. It raises the number only if a line changes meaning.
package history

import "github.com/egressd/egressd/internal/event"

const (
	format       = 1
	headerPrefix = `{"history_format":`
	timePrefix   = `{"time":"`

	// guardFile says whose a folder is. Folders of the first release have none.
	guardFile = "guard.json"
)

var fileNames = [event.Kinds]string{
	event.KindDecision: "events.jsonl", event.KindTraffic: "traffic.jsonl", event.KindChange: "changes.jsonl",
}

// quotas are the sizes at which the files are folded to half.
var quotas = [event.Kinds]int{event.KindDecision: 8 << 20, event.KindTraffic: 8 << 20, event.KindChange: 1 << 20}

// rotatedFiles, oldest first, hold the decisions that the first release rotated out of
// events.jsonl. They are read, and never changed.
var rotatedFiles = []string{"events.3.jsonl", "events.2.jsonl", "events.1.jsonl", "events.0.jsonl"}
