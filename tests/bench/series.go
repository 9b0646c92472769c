//go:build linux

package main

import (
	"math"
	"slices"
)

// series is one figure from each round. It is empty for a contender that was left out.
type series struct {
	name   string
	values []float64
}

func single(name string, value float64) series { return series{name, []float64{value}} }

func (s series) called(name string) series { return series{name, s.values} }

// combine pairs two series round by round, so that what slowed a whole round cancels.
func combine(name string, a, b series, f func(a, b float64) float64) series {
	combined := series{name: name}
	for i := range min(len(a.values), len(b.values)) {
		combined.values = append(combined.values, f(a.values[i], b.values[i]))
	}
	return combined
}

func (s series) quantile(q float64) float64 {
	if len(s.values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(s.values))
	position := q * float64(len(sorted)-1)
	below, above := sorted[int(position)], sorted[int(math.Ceil(position))]
	return below + (above-below)*(position-math.Floor(position))
}

func (s series) median() float64 { return s.quantile(0.5) }

// interval holds the true median 19 times in 20, whatever the distribution: the number of rounds
// that fall below it is binomial.
func (s series) interval() (low, high float64) {
	reach := min(0.5, 1.96/2/math.Sqrt(float64(len(s.values))))
	return s.quantile(0.5 - reach), s.quantile(0.5 + reach)
}
