//go:build linux

package main

import (
	"encoding/xml"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestIntervalHoldsTheTrueMedian(t *testing.T) {
	const trials = 2000
	random, held := rand.New(rand.NewPCG(1, 2)), 0
	for range trials {
		var s series
		for range 30 {
			s.values = append(s.values, random.NormFloat64())
		}
		if low, high := s.interval(); low <= 0 && 0 <= high {
			held++
		}
	}
	if share := float64(held) / trials; share < 0.93 || share > 0.97 {
		t.Errorf("the interval held the median in %.3f of the trials, not 0.95", share)
	}
}

func TestRatiosPairTheRounds(t *testing.T) {
	r := result{series: []series{{"a", []float64{2, 200, 30}}, {"b", []float64{1, 100, 10}}}}
	if got := r.ratio("a", "b").values; !slices.Equal(got, []float64{2, 2, 3}) {
		t.Errorf("got %v", got)
	}
	if r.aim(r.ratio("a", "absent"), atMost(1)); len(r.targets) > 0 {
		t.Error("a contender that was left out has a verdict")
	}
}

func TestVerdicts(t *testing.T) {
	measured := series{values: []float64{1, 2, 3}}
	for g, want := range map[goal]string{
		atMost(3): "met", atMost(2.5): "met, within noise", atMost(1.5): "**missed**, within noise", atMost(0.5): "**missed**",
		atLeast(1): "met", atLeast(4): "**missed**",
	} {
		if got := (target{measured, g}).verdict(); got != want {
			t.Errorf("%s: got %q, want %q", g.text, got, want)
		}
	}
}

func TestFigures(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.9876: "0.988", 1.049: "1.05", -2.08: "-2.08", 55.44: "55.4", 123456: "123,000"} {
		if got := figure(value); got != want {
			t.Errorf("%v: got %q, want %q", value, got, want)
		}
	}
}

func TestChartHasABarForEachContender(t *testing.T) {
	r := result{row: row{name: charted[0], title: "<&>"}, series: []series{single(squid, 4), single(egressd, 1)}}
	var chart struct {
		Bars []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"g>g>rect"`
	}
	if err := xml.Unmarshal([]byte(drawChart([]result{r})), &chart); err != nil {
		t.Fatal(err)
	}
	if len(chart.Bars) != 2 || chart.Bars[1].Width != longestBar || int(chart.Bars[0].Width) != longestBar/4 {
		t.Errorf("got %v", chart.Bars)
	}
}
