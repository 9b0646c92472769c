//go:build linux

package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// charted names the rows that get a panel. They are drawn two abreast.
var charted = []string{"connect", "requests", "download", "upload", "http", "http-close", "lookups", "run"}

// Sizes in the chart, in pixels.
const (
	panelWidth  = 440
	labelWidth  = 160
	longestBar  = 205
	barPitch    = 20
	titleHeight = 44
	margin      = 16
)

const chartHead = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %[1]d %[2]d" width="%[1]d" height="%[2]d" font-family="sans-serif" font-size="12" fill="#24292f">
<title>egressd beside its peers</title>
<rect width="%[1]d" height="%[2]d" fill="#fff"/>
`

// drawChart returns an SVG, or nothing if no charted row was measured.
func drawChart(results []result) string {
	var panels []result
	for _, name := range charted {
		if i := slices.IndexFunc(results, func(r result) bool { return r.name == name }); i >= 0 {
			panels = append(panels, results[i])
		}
	}
	if len(panels) == 0 {
		return ""
	}
	var body strings.Builder
	top := margin
	for pair := range slices.Chunk(panels, 2) {
		height := 0
		for column, r := range pair {
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n", margin+column*panelWidth, top)
			height = max(height, drawPanel(&body, r))
			body.WriteString("</g>\n")
		}
		top += height + margin
	}
	fmt.Fprintf(&body, `<text x="%d" y="%d" fill="#57606a">Bars are medians. Lines span the middle half of the rounds. A broken bar is off the scale.</text>`, margin, top+margin/2)
	return fmt.Sprintf(chartHead, 2*panelWidth+2*margin, top+2*margin) + body.String() + "\n</svg>\n"
}

func drawPanel(svg *strings.Builder, r result) (height int) {
	better := "less"
	if r.moreIsBetter() {
		better = "more"
	}
	fmt.Fprintf(svg, "<text y=\"14\" font-size=\"14\" font-weight=\"bold\">%s</text>\n", html.EscapeString(r.title))
	fmt.Fprintf(svg, "<text y=\"31\" fill=\"#57606a\">%s, %s is better</text>\n", r.unit, better)
	bars := slices.DeleteFunc(r.bestFirst(), func(s series) bool { return s.name == outside })
	end := scaleEnd(bars)
	x := func(value float64) float64 { return labelWidth + longestBar*min(1, value/end) }
	for i, s := range bars {
		y, colour, weight := titleHeight+i*barPitch, "#afb8c1", "normal"
		if strings.HasPrefix(s.name, egressd) {
			colour, weight = "#2f81f7", "bold"
		}
		fmt.Fprintf(svg, `<g font-weight="%s"><text x="%d" y="%d" text-anchor="end">%s</text>`, weight, labelWidth-8, y+11, html.EscapeString(s.name))
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, labelWidth, y, x(s.median())-labelWidth, colour)
		if s.median() > end {
			fmt.Fprintf(svg, `<path d="M%.1f %dl-6 16m12-16l-6 16" stroke="#fff" stroke-width="3"/>`, x(end)-24, y-1)
		}
		fmt.Fprintf(svg, `<path d="M%.1f %dH%.1f" stroke="#24292f"/>`, x(s.quantile(0.25)), y+7, x(s.quantile(0.75)))
		fmt.Fprintf(svg, "<text x=\"%.1f\" y=\"%d\">%s</text></g>\n", x(s.quantile(0.75))+6, y+11, figure(s.median()))
	}
	return titleHeight + len(bars)*barPitch
}

// scaleEnd leaves out a bar that would make all the others too short to compare.
func scaleEnd(bars []series) float64 {
	var ends series
	for _, s := range bars {
		ends.values = append(ends.values, s.quantile(0.75))
	}
	slices.Sort(ends.values)
	if n := len(bars); n > 2 && ends.values[n-1] > 8*ends.values[n-2] {
		return 1.3 * ends.values[n-2]
	}
	return ends.quantile(1)
}
