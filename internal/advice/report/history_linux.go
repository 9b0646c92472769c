package report

import (
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
)

var allKinds = []event.Kind{event.KindDecision, event.KindTraffic, event.KindChange}

// Read reports on a window of the guards' histories, which it reads side by side.
func Read(folders []history.Folder, w history.Window, by By) (*Report, error) {
	parts := make([]Report, len(folders)*len(allKinds))
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for i := range parts {
		parts[i].By = by
		reading.Go(func() error {
			return folders[i/len(allKinds)].Read(w, func(e event.Event) error {
				parts[i].Add(e)
				return nil
			}, allKinds[i%len(allKinds)])
		})
	}
	err, whole := reading.Wait(), &Report{By: by}
	for i := range parts {
		whole.Merge(&parts[i])
	}
	return whole, err
}

// ReadOutcome is the outcome of a command that joined a guard, from that guard's history. It
// includes what the guard's other processes did meanwhile.
func ReadOutcome(folder history.Folder, w history.Window) (*Outcome, error) {
	o := newOutcome()
	return o, folder.Read(w, func(e event.Event) error {
		o.add(e)
		return nil
	}, allKinds...)
}
