package history

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/egressd/egressd/internal/event"
)

const (
	// recentAge is how long a day has a share of the file. Older days compete for a quarter of it.
	recentAge = 35 * 24 * time.Hour
	// foldedExtra is the most that folding adds to a line: a "first" key, and longer counts.
	foldedExtra = 48
	// restSize is room for the line that sums up what was cut.
	restSize = 400
)

// row is an event with the length of its line.
type row struct {
	event.Event
	size int
}

func totalSize(rows []*row) (size int) {
	for _, r := range rows {
		size += r.size
	}
	return size
}

// fit returns rows that take at most size bytes. The room is shared fairly between days, and
// within a day between reasons and protocols. A group that exceeds its share has its repeats
// folded, and then loses its latest rows. So a flood costs only the detail of its own group, and
// never what came before it there.
func fit(rows []*row, size int, now time.Time) []*row {
	var old, recent []*row
	for _, r := range rows {
		if now.Sub(r.Time) > recentAge {
			old = append(old, r)
		} else {
			recent = append(recent, r)
		}
	}
	old = newest(foldBy(old, dayOf), size/4)
	byClass := func(day []*row, share int) []*row { return divide(day, share, classOf, squeeze) }
	return append(old, divide(recent, size-totalSize(old), dayOf, byClass)...)
}

func dayOf(r *row) int {
	year, month, day := r.Time.Local().Date()
	return (year*16+int(month))*32 + day
}

func hourOf(r *row) int { return dayOf(r)*24 + r.Time.Local().Hour() }

func classOf(r *row) int {
	if r.Lost > 0 {
		return -1
	}
	return int(r.Reason)<<8 | int(r.Proto)
}

// divide shares size between groups of rows, and has reduce fit each into its share. The groups
// that need least go first, and leave what they do not use to the others.
func divide(rows []*row, size int, groupOf func(*row) int, reduce func([]*row, int) []*row) []*row {
	groups, needs := map[int][]*row{}, map[int]int{}
	for _, r := range rows {
		groups[groupOf(r)] = append(groups[groupOf(r)], r)
	}
	for key, group := range groups {
		needs[key] = totalSize(foldBy(group, dayOf))
	}
	keys := slices.SortedFunc(maps.Keys(groups), func(a, b int) int { return cmp.Or(needs[a]-needs[b], a-b) })
	var kept []*row
	for i, key := range keys {
		group := reduce(groups[key], size/(len(keys)-i))
		kept, size = append(kept, group...), size-totalSize(group)
	}
	slices.SortStableFunc(kept, func(a, b *row) int { return a.Start().Compare(b.Start()) })
	return kept
}

// squeeze keeps as much detail of one day's group as fits.
func squeeze(rows []*row, size int) []*row {
	for _, period := range []func(*row) int{hourOf, dayOf} {
		if totalSize(rows) > size {
			rows = foldBy(rows, period)
		}
	}
	if totalSize(rows) <= size {
		return rows
	}
	// Past the earliest, traffic is kept by how much was sent, so that a flood hides no upload.
	early := fitting(rows, size/2)
	slices.SortStableFunc(rows[early:], func(a, b *row) int { return cmp.Compare(b.Traffic.Sent, a.Traffic.Sent) })
	kept := fitting(rows, size-restSize)
	return append(rows[:kept:kept], sumUp(rows[kept:]))
}

// fitting returns how many of the first rows fit in size.
func fitting(rows []*row, size int) int {
	for i, r := range rows {
		if size -= r.size; size < 0 {
			return i
		}
	}
	return len(rows)
}

func newest(rows []*row, size int) []*row {
	for total := totalSize(rows); total > size && len(rows) > 0; rows = rows[1:] {
		total -= rows[0].size
	}
	return rows
}

// sumUp keeps the count of decisions that were cut as a loss, and the bytes of traffic.
func sumUp(rows []*row) *row {
	var sum event.Event
	for i, r := range rows {
		rest := r.WithoutDestination()
		if !r.IsTraffic() {
			rest = event.Event{Time: r.Time, Lost: cmp.Or(r.Lost, r.Times())}
		}
		if i == 0 {
			sum = rest
		} else {
			sum.Absorb(rest)
		}
	}
	return &row{sum, restSize}
}

// foldBy makes one row of the repeats in each period, in the place of the first. It leaves its
// argument as it was.
func foldBy(rows []*row, period func(*row) int) []*row {
	var folded []*row
	places := map[uint64]int{}
	for _, r := range rows {
		key := hashOf(r.Event, period(r))
		place, isRepeat := places[key]
		if !isRepeat {
			places[key], folded = len(folded), append(folded, r)
			continue
		}
		sum := *folded[place]
		if sum.First.IsZero() {
			sum.size += foldedExtra
		}
		sum.Absorb(r.Event)
		folded[place] = &sum
	}
	return folded
}

var seed = maphash.MakeSeed()

// hashOf stands for what repeats have in common, in far less memory. The seed is secret, so the
// agent cannot make two events collide.
func hashOf(e event.Event, period int) uint64 {
	e.Time, e.First, e.PID, e.Traffic = time.Time{}, time.Time{}, 0, event.Traffic{}
	e.Lost, e.Count = min(e.Lost, 1), uint64(period)
	return maphash.Comparable(seed, e)
}
