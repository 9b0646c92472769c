package history

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/egressd/egressd/internal/event"
)

var mergeStart = time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)

// writeParts makes histories whose lines have the times that at gives, in seconds.
func writeParts(t *testing.T, guards, lines int, w Window, at func(guard, line int) int) (parts []Part) {
	root := t.TempDir()
	for guard := range guards {
		f, text := runOf(0, fmt.Sprint(guard)).In(root), []byte(header+`{"time":"2027-01-01T00:00:20.000Z","torn`+"\n")
		for line := range lines {
			text = appendLine(text, event.Event{Time: mergeStart.Add(time.Duration(at(guard, line)) * time.Second), Host: fmt.Sprint("h", line)})
		}
		must(t, f.make())
		must(t, os.WriteFile(filepath.Join(f.Dir, fileNames[event.KindDecision]), text, 0o644))
		parts = append(parts, Part{f, w})
	}
	return parts
}

func TestMergeIsReadingAllAndSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, w := range []Window{{}, {Since: mergeStart.Add(15 * time.Second), Until: mergeStart.Add(70 * time.Second)}} {
		parts := writeParts(t, 12, 50, w, func(guard, _ int) int { return guard*7%12*10 + random.IntN(30) })
		var want, got []event.Event
		for _, part := range parts {
			want = append(want, readAll(t, part.Folder, w)...)
		}
		slices.SortStableFunc(want, func(a, b event.Event) int { return a.Time.Compare(b.Time) })
		must(t, Merge(parts, func(e event.Event) error {
			got = append(got, e)
			return nil
		}, event.KindDecision, event.KindTraffic))
		if len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("in %v, the %d events are not the %d that Read gives, in order", w, len(got), len(want))
		}
	}
}

func TestMergeHoldsNoEventsAndOutlastsAFolding(t *testing.T) {
	const guards, lines = 20, 1000
	parts := writeParts(t, guards, lines, Window{}, func(guard, line int) int { return guard*lines + line })
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, seen := heap(), 0
	must(t, Merge(parts, func(event.Event) error {
		if seen++; seen > 1 {
			return nil
		}
		if held := heap() - before; held > 20*guards*lines {
			t.Errorf("%d bytes are held for %d events", held, guards*lines)
		}
		return (&store{folder: parts[0].Folder}).shrink(4 << 10)
	}, event.KindDecision))
	if seen != guards*lines {
		t.Errorf("got %d events, want %d", seen, guards*lines)
	}
}
