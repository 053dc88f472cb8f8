//go:build bench

package bench

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's measurements, in pixels. A panel is a title above a row for each path: name, bar, value.
const (
	chartColumns = 2
	panelWidth   = 470
	nameWidth    = 140
	barWidth     = 200
	rowHeight    = 20
	panelMargin  = 16
)

// chart draws a panel of bars for each comparison, as SVG. Each panel has its own scale, from zero.
func chart(all []comparison) string {
	var body strings.Builder
	top := panelMargin
	for row := range slices.Chunk(all, chartColumns) {
		tallest := 0
		for column, c := range row {
			fmt.Fprintf(&body, "<g transform=\"translate(%d %d)\">\n%s</g>\n", panelMargin+column*panelWidth, top, panel(c))
			tallest = max(tallest, len(c.paths))
		}
		top += (tallest+1)*rowHeight + panelMargin
	}
	fmt.Fprintf(&body, `<text x="%d" y="%d" fill="#555">Bars are medians, lines run from the lowest round to the highest, and ratios are to the first bar.</text>`,
		panelMargin, top+panelMargin/2)
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s
</svg>
`, chartColumns*panelWidth+2*panelMargin, top+2*panelMargin, body.String())
}

func panel(c comparison) string {
	var longest float64
	for _, path := range c.paths {
		longest = max(longest, slices.Max(path.rounds))
	}
	x := func(value float64) float64 { return nameWidth + barWidth*value/longest }

	var out strings.Builder
	fmt.Fprintf(&out, "<text y=\"12\" font-weight=\"bold\">%s</text>\n", html.EscapeString(c.measure))
	for i, path := range c.paths {
		y, colour, value := (i+1)*rowHeight, "#b8bec6", rounded(path.median())+" "+c.unit
		if strings.Contains(strings.ToLower(path.name), "weir") || strings.Contains(path.name, "sidecar") {
			colour = "#3d8fd1"
		}
		if i > 0 {
			value += fmt.Sprintf(", %.2f×", path.median()/c.paths[0].median())
		}
		fmt.Fprintf(&out, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`,
			y+11, html.EscapeString(path.name), nameWidth, y, x(path.median())-nameWidth, colour)
		fmt.Fprintf(&out, `<path d="M%.1f %dH%.1f" stroke="black"/><text x="%d" y="%d">%s</text>`+"\n",
			x(slices.Min(path.rounds)), y+7, x(slices.Max(path.rounds)), nameWidth+barWidth+8, y+11, html.EscapeString(value))
	}
	return out.String()
}
