// Package history keeps a guard's recent events on disk, where they outlive its daemon.
//
// A folder holds events.jsonl and, from newer to older, events.1.jsonl to events.3.jsonl. Each
// file starts with {"history_format":1}. Every other line is an event in its JSON form; a lost
// record has a time here too. Readers ignore unknown keys and skip lines that they cannot
// read, so a release may add keys and words. It raises the number only if a line changes meaning.
package history

import (
	"fmt"
	"path/filepath"
)

const (
	format       = 1
	headerPrefix = `{"history_format":`
	timePrefix   = `{"time":"`

	generations = 4
	maxFileSize = 8 << 20
)

func fileName(dir string, generation int) string {
	if generation == 0 {
		return filepath.Join(dir, "events.jsonl")
	}
	return filepath.Join(dir, fmt.Sprintf("events.%d.jsonl", generation))
}
