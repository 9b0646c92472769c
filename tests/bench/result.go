//go:build linux

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// The units.
const (
	microseconds = "µs"
	milliseconds = "ms"
	gigabits     = "Gbit/s"
	perSecond    = "a second"
	megabytes    = "MB"
)

// result is what a row measured: the series of a race, or a grid.
type result struct {
	row
	unit    string
	series  []series
	grid    *grid
	targets []target
}

func (r *result) find(name string) series {
	if i := slices.IndexFunc(r.series, func(s series) bool { return s.name == name }); i >= 0 {
		return r.series[i]
	}
	return series{}
}

func (r *result) ratio(a, b string) series {
	return combine(a+" ÷ "+b, r.find(a), r.find(b), func(a, b float64) float64 { return a / b })
}

func (r *result) aim(measured series, goals ...goal) {
	for _, g := range goals {
		if len(measured.values) > 0 {
			r.targets = append(r.targets, target{measured, g})
		}
	}
}

// bestFirst returns the series from the fastest to the slowest.
func (r *result) bestFirst() []series {
	sorted := slices.SortedStableFunc(slices.Values(r.series), func(a, b series) int {
		return cmp.Compare(a.median(), b.median())
	})
	if r.moreIsBetter() {
		slices.Reverse(sorted)
	}
	return sorted
}

func (r *result) moreIsBetter() bool { return r.unit == gigabits || r.unit == perSecond }

// goal is the range in which a figure should be.
type goal struct {
	text      string
	low, high float64
}

func atMost(limit float64) goal  { return goal{fmt.Sprint("≤ ", limit), math.Inf(-1), limit} }
func atLeast(limit float64) goal { return goal{fmt.Sprint("≥ ", limit), limit, math.Inf(1)} }

// noSlower allows the 2% by which two processes doing the same work can differ.
func (r *result) noSlower() goal {
	if r.moreIsBetter() {
		return atLeast(0.98)
	}
	return atMost(1.02)
}

type target struct {
	series
	goal
}

// verdict goes by the median, and says so if the interval reaches the other side of the goal.
func (t target) verdict() string {
	low, high := t.interval()
	switch median := t.median(); {
	case low >= t.low && high <= t.high:
		return "met"
	case median >= t.low && median <= t.high:
		return "met, within noise"
	case high >= t.low && low <= t.high:
		return "**missed**, within noise"
	}
	return "**missed**"
}

// grid is a table of series, whose lines and columns are in the order in which they were first given.
type grid struct {
	lines, columns []string
	cells          map[[2]string]series
}

func newGrid() *grid { return &grid{cells: map[[2]string]series{}} }

func (g *grid) add(line, column string, value float64) {
	if !slices.Contains(g.lines, line) {
		g.lines = append(g.lines, line)
	}
	if !slices.Contains(g.columns, column) {
		g.columns = append(g.columns, column)
	}
	at := [2]string{line, column}
	g.cells[at] = series{values: append(g.cells[at].values, value)}
}
