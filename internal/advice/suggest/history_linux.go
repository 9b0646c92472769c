package suggest

import (
	"github.com/egressd/egressd/internal/event"
	"github.com/egressd/egressd/internal/event/history"
)

// Read adds a window of a guard's history.
func (b *Builder) Read(folder history.Folder, w history.Window) error {
	return folder.Read(w, func(e event.Event) error {
		b.Add(e)
		return nil
	}, event.KindDecision, event.KindTraffic)
}
