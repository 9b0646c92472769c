package history

import (
	"cmp"
	"hash/maphash"
	"io"
	"time"

	"github.com/egressd/egressd/internal/event"
)

const (
	// foldedExtra is the most that folding adds to a line: a "first" key, and longer counts.
	foldedExtra = 48
	// restSize is room for the line that sums up what was cut.
	restSize = 400
)

// row stands for a line while its file is folded. The text stays on disk: a full file of whole
// events would take more memory than the rest of the daemon.
type row struct {
	place
	key         uint64 // what repeats have in common
	first, last int64  // in Unix milliseconds
	count       uint64 // of decisions, or of those lost
	traffic     event.Traffic
	hour        int32 // of last, in local time
	class       int32
	form        form
}

// place is where a line is in its file.
type place struct {
	offset int64
	length int
}

// form says how a row differs from its line.
type form uint8

const (
	asRead form = iota
	folded      // it has the figures of its repeats too
	rest        // it sums up rows that were cut, and has no destination
)

// lossClass keeps losses apart from every reason and protocol.
const lossClass = -1

// seed is secret, so that the agent cannot give two events one key.
var seed = maphash.MakeSeed()

func newRow(e event.Event, at place) *row {
	local := e.Time.Local()
	r := &row{
		place: at, first: e.Start().UnixMilli(), last: e.Time.UnixMilli(), count: cmp.Or(e.Lost, e.Times()), traffic: e.Traffic,
		hour: int32((local.Year()*366+local.YearDay())*24 + local.Hour()), class: int32(e.Reason)<<8 | int32(e.Proto),
	}
	if e.Lost > 0 {
		r.class = lossClass
	}
	e.Time, e.First, e.PID, e.Count, e.Traffic, e.Lost = time.Time{}, time.Time{}, 0, 0, event.Traffic{}, min(e.Lost, 1)
	r.key = maphash.Comparable(seed, e)
	return r
}

func hourOf(r *row) int32  { return r.hour }
func dayOf(r *row) int32   { return r.hour / 24 }
func classOf(r *row) int32 { return r.class }

// size is at least the length of the line that the row will be.
func (r *row) size() int {
	return [...]int{asRead: r.length, folded: r.length + foldedExtra, rest: restSize}[r.form]
}

func (r *row) add(other *row) {
	r.form, r.first, r.last, r.hour = max(r.form, folded), min(r.first, other.first), max(r.last, other.last), max(r.hour, other.hour)
	r.count += other.count
	r.traffic.Add(other.traffic)
}

// line returns the row's text, from the file that it was read from.
func (r *row) line(file io.ReaderAt) ([]byte, error) {
	text := make([]byte, r.length)
	if _, err := file.ReadAt(text, r.offset); err != nil || r.form == asRead && text[r.length-1] == '\n' {
		return text, err
	}
	var e event.Event
	err := e.UnmarshalJSON(text)
	e.First, e.Time, e.Count = time.UnixMilli(r.first), time.UnixMilli(r.last), r.count
	switch {
	case e.IsTraffic():
		if e.Traffic = r.traffic; r.form == rest {
			e = e.WithoutDestination()
		}
	case e.Lost > 0 || r.form == rest:
		e.Lost = r.count
	}
	return appendLine(nil, e), err
}
