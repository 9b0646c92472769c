package history

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// recentAge is how long a day has a share of the file. Older days compete for a quarter of it.
const recentAge = 35 * 24 * time.Hour

func totalSize(rows []*row) (size int) {
	for _, r := range rows {
		size += r.size()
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
		if r.last < now.Add(-recentAge).UnixMilli() {
			old = append(old, r)
		} else {
			recent = append(recent, r)
		}
	}
	old = newest(foldBy(old, dayOf), size/4)
	byClass := func(day []*row, share int) []*row { return divide(day, share, classOf, squeeze) }
	return append(old, divide(recent, size-totalSize(old), dayOf, byClass)...)
}

// divide shares size between groups of rows, and has reduce fit each into its share. The groups
// that need least go first, and leave what they do not use to the others.
func divide(rows []*row, size int, groupOf func(*row) int32, reduce func([]*row, int) []*row) []*row {
	groups, needs := map[int32][]*row{}, map[int32]int{}
	for _, r := range rows {
		groups[groupOf(r)] = append(groups[groupOf(r)], r)
	}
	for key, group := range groups {
		needs[key] = totalSize(foldBy(group, dayOf))
	}
	keys := slices.SortedFunc(maps.Keys(groups), func(a, b int32) int { return cmp.Or(needs[a]-needs[b], int(a-b)) })
	var kept []*row
	for i, key := range keys {
		group := reduce(groups[key], size/(len(keys)-i))
		kept, size = append(kept, group...), size-totalSize(group)
	}
	slices.SortStableFunc(kept, func(a, b *row) int { return cmp.Compare(a.first, b.first) })
	return kept
}

// squeeze keeps as much detail of one day's group as fits.
func squeeze(rows []*row, size int) []*row {
	for _, period := range []func(*row) int32{hourOf, dayOf} {
		if totalSize(rows) > size {
			rows = foldBy(rows, period)
		}
	}
	if totalSize(rows) <= size {
		return rows
	}
	// Past the earliest, traffic is kept by how much was sent, so that a flood hides no upload.
	early := fitting(rows, size/2)
	slices.SortStableFunc(rows[early:], func(a, b *row) int { return cmp.Compare(b.traffic.Sent, a.traffic.Sent) })
	kept := fitting(rows, size-restSize)
	sum := *rows[kept]
	sum.form = rest
	for _, r := range rows[kept+1:] {
		sum.add(r)
	}
	return append(rows[:kept:kept], &sum)
}

// fitting returns how many of the first rows fit in size.
func fitting(rows []*row, size int) int {
	for i, r := range rows {
		if size -= r.size(); size < 0 {
			return i
		}
	}
	return len(rows)
}

func newest(rows []*row, size int) []*row {
	for total := totalSize(rows); total > size && len(rows) > 0; rows = rows[1:] {
		total -= rows[0].size()
	}
	return rows
}

// foldBy makes one row of the repeats in each period, in the place of the first. It leaves its
// argument as it was.
func foldBy(rows []*row, period func(*row) int32) []*row {
	var sums []*row
	places := map[[2]uint64]int{}
	for _, r := range rows {
		key := [2]uint64{r.key, uint64(period(r))}
		if place, isRepeat := places[key]; isRepeat {
			sum := *sums[place]
			sum.add(r)
			sums[place] = &sum
		} else {
			places[key], sums = len(sums), append(sums, r)
		}
	}
	return sums
}
