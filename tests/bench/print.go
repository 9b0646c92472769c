//go:build linux

package main

import (
	"fmt"
	"io"
	"math"
	"strings"
	"text/tabwriter"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

var english = message.NewPrinter(language.English)

// figure writes three significant digits, with commas.
func figure(value float64) string {
	if value == 0 {
		return "0"
	}
	magnitude := int(math.Floor(math.Log10(math.Abs(value))))
	step := math.Pow10(magnitude - 2)
	return english.Sprintf("%.*f", min(3, max(0, 2-magnitude)), math.Round(value/step)*step)
}

// printTable writes Markdown that is aligned for a terminal too.
func printTable(w io.Writer, header []string, lines [][]string) {
	aligned := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	rule := strings.Fields(strings.Repeat("--- ", len(header)))
	for _, cells := range append([][]string{header, rule}, lines...) {
		_, _ = fmt.Fprintf(aligned, "| %s\t|\n", strings.Join(cells, "\t| "))
	}
	_ = aligned.Flush()
}

func (r *result) print(w io.Writer) {
	_, _ = fmt.Fprintf(w, "\n### %s (`%s`)\n\n", r.title, r.name)
	if r.grid != nil {
		r.grid.print(w, r.unit)
		return
	}
	var lines [][]string
	for _, s := range r.bestFirst() {
		lines = append(lines, []string{s.name, figure(s.median()), figure(s.quantile(0.25)) + " to " + figure(s.quantile(0.75))})
	}
	printTable(w, []string{"", r.unit, "middle half"}, lines)
}

func (g *grid) print(w io.Writer, unit string) {
	var lines [][]string
	for _, line := range g.lines {
		cells := []string{line}
		for _, column := range g.columns {
			cells = append(cells, figure(g.cells[[2]string{line, column}].median()))
		}
		lines = append(lines, cells)
	}
	printTable(w, append([]string{unit}, g.columns...), lines)
}

func printTargets(w io.Writer, results []result) {
	var lines [][]string
	for _, r := range results {
		for _, t := range r.targets {
			interval := ""
			if low, high := t.interval(); len(t.values) > 1 {
				interval = figure(low) + " to " + figure(high)
			}
			lines = append(lines, []string{"`" + r.name + "`", t.name, figure(t.median()), interval, t.text, t.verdict()})
		}
	}
	_, _ = fmt.Fprint(w, "\n### Targets\n\n")
	printTable(w, []string{"Row", "Figure", "Median", "95% interval", "Target", ""}, lines)
}
