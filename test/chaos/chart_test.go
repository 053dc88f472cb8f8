//go:build chaos && linux

package chaos

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/test/history"
)

// chart draws acknowledgements per second and their 99th percentile latency, with a mark for each fault, as SVG.
func chart(events []history.Event) string {
	const left, panel, top, gap = 70, 170, 130, 45
	sent, latencies := map[string]time.Duration{}, map[int][]float64{}
	seconds := 1
	for _, e := range events {
		switch e.Kind {
		case history.Send:
			sent[e.Value] = e.At
		case history.Ack:
			second := int(e.At.Seconds())
			latencies[second], seconds = append(latencies[second], (e.At-sent[e.Value]).Seconds()*1000), max(seconds, second+1)
		}
	}
	throughput, p99 := make([]float64, seconds), make([]float64, seconds)
	for second, all := range latencies {
		slices.Sort(all)
		throughput[second], p99[second] = float64(len(all)), all[len(all)*99/100]
	}

	step := max(6, 1100/float64(seconds))
	width, height := left+step*float64(seconds)+20, top+2*(panel+gap)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="sans-serif" font-size="11">`, width, height)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>`)
	for _, e := range events {
		if x := left + step*e.At.Seconds(); e.Kind == history.Fault {
			fmt.Fprintf(&svg, `<g><title>%s</title><path d="M%.1f %dV%d" stroke="#e8b4b0"/><text transform="translate(%.1f %d) rotate(-90)" fill="#a33">%s</text></g>`,
				html.EscapeString(e.Value), x, top-25, height-gap, x+4, top-28, html.EscapeString(e.Actor))
		}
	}
	draw := func(y int, title string, values []float64, scale func(float64) float64) {
		highest := max(slices.Max(values), 1)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text><text x="%d" y="%d" text-anchor="end">%.0f</text>`, left, y-8, title, left-6, y+8, highest)
		fmt.Fprintf(&svg, `<path d="M%d %dv%dH%.0f" fill="none" stroke="#555"/><polyline fill="none" stroke="#1f5fa8" stroke-width="1.5" points="`, left, y, panel, width-20)
		for second, value := range values {
			fmt.Fprintf(&svg, "%.1f,%.1f ", left+step*(float64(second)+0.5), float64(y+panel)-panel*scale(value)/scale(highest))
		}
		svg.WriteString(`"/>`)
	}
	draw(top, "records acknowledged per second", throughput, math.Abs)
	draw(top+panel+gap, "99th percentile latency, ms (logarithmic)", p99, math.Log1p)
	for second := 0; second < seconds; second += 10 {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="middle">%d s</text>`, left+step*float64(second), height-gap+16, second)
	}
	return svg.String() + "</svg>\n"
}
