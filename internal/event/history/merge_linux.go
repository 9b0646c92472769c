package history

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/egressd/egressd/internal/event"
)

// Part is a window of one guard's history.
type Part struct {
	Folder Folder
	Window Window
}

// Merge is Read for several histories, with all their events in the order of time. It holds one
// event at a time, and an index of each file that spans that event's time.
func Merge(parts []Part, each func(event.Event) error, kinds ...event.Kind) error {
	var queue []*cursor // the one with the earliest line comes last
	defer func() {
		for _, c := range queue {
			c.close()
		}
	}()
	for _, part := range parts {
		for _, path := range part.Folder.paths(kinds) {
			// This first look finds only when the file's turn comes.
			c := &cursor{Part: part, path: path, rank: len(queue)}
			if err := c.open(); err != nil {
				return err
			}
			if len(c.index) > 0 {
				queue = append(queue, c)
			}
			c.close()
		}
	}
	slices.SortFunc(queue, latestFirst)
	for len(queue) > 0 {
		c := queue[len(queue)-1]
		if err := c.step(each); err != nil {
			return err
		}
		if queue = queue[:len(queue)-1]; len(c.index) == 0 {
			c.close()
			continue
		}
		i, _ := slices.BinarySearchFunc(queue, c, latestFirst)
		queue = slices.Insert(queue, i, c)
	}
	return nil
}

// cursor goes through one file in the order of time, which is not the order of its lines:
// repeats are written late, and folded into the place of the first.
type cursor struct {
	Part
	path string
	rank int   // orders the files where times are equal
	next int64 // the time of the line to come

	// The file stays open while it has an index, since folding puts another at its path.
	file  *os.File
	index []timedLine
}

type timedLine struct {
	time int64 // in Unix microseconds
	place
}

func latestFirst(a, b *cursor) int { return cmp.Or(cmp.Compare(b.next, a.next), b.rank-a.rank) }

// open indexes the file. One that does not exist has no lines.
func (c *cursor) open() error {
	file, err := os.Open(c.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return adviseAccess(err)
	}
	c.file = file
	err = scanLines(file, c.Window.Since, func(line []byte, at place) error {
		stamp, _, _ := bytes.Cut(line[len(timePrefix):], []byte(`"`))
		var when time.Time
		if when.UnmarshalText(stamp) == nil {
			c.index = append(c.index, timedLine{when.UnixMicro(), at})
		}
		return nil
	})
	if err != nil {
		c.close()
	} else if len(c.index) > 0 {
		slices.SortStableFunc(c.index, func(a, b timedLine) int { return cmp.Compare(a.time, b.time) })
		c.next = c.index[0].time
	}
	return err
}

// step opens the file if its turn has just come, and otherwise gives the event of its next line.
func (c *cursor) step(each func(event.Event) error) error {
	if c.file == nil {
		return c.open()
	}
	at := c.index[0].place
	if c.index = c.index[1:]; len(c.index) > 0 {
		c.next = c.index[0].time
	}
	line := make([]byte, at.length)
	if _, err := c.file.ReadAt(line, at.offset); err != nil {
		return err
	}
	var e event.Event
	if e.UnmarshalJSON(line) == nil && c.Window.Overlaps(e) {
		return each(c.Folder.label(e))
	}
	return nil
}

func (c *cursor) close() {
	if c.file != nil {
		c.file.Close()
	}
	c.file, c.index = nil, nil
}
