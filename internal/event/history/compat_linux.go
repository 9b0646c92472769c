package history

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/egressd/egressd/internal/event"
)

// Path returns the folder of the guard on that cgroup, where all runs share one.
func Path(cgroupName string) string {
	if g := (Guard{Cgroup: cgroupName}); !g.IsRun() {
		return g.In(Root).Dir
	}
	return filepath.Join(Root, sharedRunFolder)
}

// Read calls each for the decisions in dir since that time.
func Read(dir string, since time.Time, each func(event.Event) error) error {
	return Folder{Dir: dir}.Read(Window{Since: since}, each, event.KindDecision)
}

// Record appends sub's events to the history in dir until sub ends.
func Record(dir string, sub *event.Subscription) error {
	b := batch{store: store{folder: Folder{Guard{Cgroup: strings.TrimSuffix(openFolder(dir).Cgroup, "egressd-run-")}, dir}, quota: quotas[0]}}
	for e, err := sub.Next(context.Background()); err == nil; e, err = sub.Next(context.Background()) {
		if b.add(e); len(b.text) >= batchSize || !sub.Ready() {
			_ = b.flush()
		}
	}
	return b.flush()
}
