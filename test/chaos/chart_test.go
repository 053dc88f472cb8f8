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

const (
	chartLeft, chartWidth = 110.0, 1150.0
	maxBuckets            = 200

	blue, orange, red, grey = "#1f5fa8", "#d97a00", "#b3362b", "#e2e2e2"
)

type point struct {
	at    time.Duration
	value float64 // NaN breaks a line
}

type series struct {
	name, colour string
	points       []point
}

// axis maps values to heights from 0 to 1, and has a grid line at each tick.
type axis struct {
	ticks  []float64
	height func(float64) float64
}

// canvas is an SVG of panels, one below the other, over the same stretch of time.
type canvas struct {
	svg    strings.Builder
	length time.Duration
	y      float64 // where the next panel begins
}

// chart draws a run's faults, throughput, latency and levels.
func chart(headline string, events []history.Event, acknowledged *tally, levels []*level) string {
	c := &canvas{y: 30, length: max(acknowledged.length(), time.Second)}
	for _, e := range events {
		c.length = max(c.length, e.At)
	}
	bucket := c.step(maxBuckets)
	c.text(chartLeft, 22, `font-size="15" font-weight="bold"`, headline)
	c.drawFaults(events)

	delivered, custody, median, slowest := measure(acknowledged, bucket, int(c.length/bucket))
	throughput := []series{{"delivered", blue, delivered}, {"taken into custody", orange, custody}}
	c.drawPanel(fmt.Sprintf("Records acknowledged per second, in steps of %v", bucket), 170, linear(throughput), throughput)
	latency := []series{{"99th percentile", orange, slowest}, {"median", blue, median}}
	c.drawPanel(fmt.Sprintf("Milliseconds from send to acknowledgement, in steps of %v", bucket), 170, logarithmic(latency), latency)
	for pair := range slices.Chunk(levels, 2) {
		both := []series{{pair[0].process, blue, pair[0].samples}, {pair[1].process, orange, pair[1].samples}}
		c.drawPanel("Never killed: "+pair[0].title, 70, linear(both), both)
	}
	c.text(chartLeft+chartWidth/2, c.y+12, `text-anchor="middle"`, "minutes:seconds since the start")
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" font-family="sans-serif" font-size="12">`+
		`<rect width="100%%" height="100%%" fill="white"/>%s</svg>`+"\n", chartLeft+chartWidth+30, c.y+26, &c.svg)
}

// measure sorts acknowledgements into whole buckets of time.
func measure(acknowledged *tally, bucket time.Duration, buckets int) (delivered, custody, median, slowest []point) {
	for i := range buckets {
		from := time.Duration(i) * bucket
		sum, at := acknowledged.between(from, from+bucket), from+bucket/2
		delivered = append(delivered, point{at, float64(sum.delivered) / bucket.Seconds()})
		custody = append(custody, point{at, float64(sum.custody) / bucket.Seconds()})
		median = append(median, point{at, sum.milliseconds(0.5)})
		slowest = append(slowest, point{at, sum.milliseconds(0.99)})
	}
	return delivered, custody, median, slowest
}

func highest(all []series) float64 {
	top := 1.0
	for _, s := range all {
		for _, p := range s.points {
			if p.value > top {
				top = p.value
			}
		}
	}
	return top
}

// linear runs from 0 in at most four round steps.
func linear(all []series) axis {
	top, step := highest(all), 1.0
	for i := 0; 4*step < top; i++ {
		step *= []float64{2, 2.5, 2}[i%3]
	}
	ticks := []float64{0}
	for ticks[len(ticks)-1] < top {
		ticks = append(ticks, float64(len(ticks))*step)
	}
	return axis{ticks, func(v float64) float64 { return v / ticks[len(ticks)-1] }}
}

// logarithmic runs from 0.1 in powers of ten.
func logarithmic(all []series) axis {
	ticks := []float64{0.1, 1}
	for top := highest(all); ticks[len(ticks)-1] < top; {
		ticks = append(ticks, 10*ticks[len(ticks)-1])
	}
	return axis{ticks, func(v float64) float64 { return math.Log10(max(10*v, 1)) / float64(len(ticks)-1) }}
}

// step is the shortest round time that divides the run into at most this many parts.
func (c *canvas) step(parts int) time.Duration {
	for _, seconds := range []int{1, 2, 5, 10, 30, 60, 120, 300, 600, 1800} {
		if float64(seconds*parts) >= c.length.Seconds() {
			return time.Duration(seconds) * time.Second
		}
	}
	return (c.length / time.Duration(parts)).Round(time.Hour) + time.Hour
}

func (c *canvas) x(at time.Duration) float64 {
	return chartLeft + chartWidth*float64(min(at, c.length))/float64(c.length)
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(&c.svg, `<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, html.EscapeString(text))
}

// rule draws a grid line across a panel, and labels it.
func (c *canvas) rule(y float64, label string) {
	fmt.Fprintf(&c.svg, `<path d="M%.0f %.1fh%.0f" stroke="%s"/>`, chartLeft, y, chartWidth, grey)
	c.text(chartLeft-6, y+4, `text-anchor="end"`, label)
}

// frame draws a panel's title and time axis, and returns its top.
func (c *canvas) frame(title string, height float64) (top float64) {
	top = c.y + 30
	c.y = top + height + 18
	c.text(chartLeft, top-10, `font-weight="bold"`, title)
	for at := time.Duration(0); at <= c.length; at += c.step(16) {
		fmt.Fprintf(&c.svg, `<path d="M%.1f %.0fv%.0f" stroke="%s"/>`, c.x(at), top, height+4, grey)
		c.text(c.x(at), c.y, `text-anchor="middle" fill="#555"`, fmt.Sprintf("%d:%02d", at/time.Minute, at%time.Minute/time.Second))
	}
	return top
}

// drawFaults gives each kind a row, and each fault a bar from its beginning to its cure.
func (c *canvas) drawFaults(events []history.Event) {
	const row = 15.0
	var kinds []string
	for _, e := range events {
		if e.Kind == history.Fault && !slices.Contains(kinds, e.Actor) {
			kinds = append(kinds, e.Actor)
		}
	}
	slices.Sort(kinds)
	top := c.frame("Faults (point at one for its details)", row*float64(len(kinds)))
	for i, kind := range kinds {
		y, began := top+row*(float64(i)+0.5), history.Event{}
		c.rule(y, kind)
		for _, e := range events {
			if e.Kind == history.Fault && e.Actor == kind {
				began = e
			} else if e.Kind == history.Cure && e.Actor == kind {
				fmt.Fprintf(&c.svg, `<rect x="%.1f" y="%.1f" width="%.1f" height="10" fill="%s"><title>%s</title></rect>`,
					c.x(began.At), y-5, max(c.x(e.At)-c.x(began.At), 1.5), red, html.EscapeString(began.Value))
			}
		}
	}
}

func (c *canvas) drawPanel(title string, height float64, scale axis, all []series) {
	top := c.frame(title, height)
	y := func(value float64) float64 { return top + height*(1-scale.height(value)) }
	for _, tick := range scale.ticks {
		c.rule(y(tick), fmt.Sprint(tick))
	}
	for i, s := range all {
		legend := chartLeft + chartWidth - 160*float64(len(all)-i)
		c.text(legend+26, top-10, "", s.name)
		fmt.Fprintf(&c.svg, `<path fill="none" stroke="%s" stroke-width="1.4" stroke-linejoin="round" d="M%.0f %.0fh20`, s.colour, legend, top-14)
		pen := "M"
		for _, p := range s.points {
			if math.IsNaN(p.value) {
				pen = "M"
				continue
			}
			fmt.Fprintf(&c.svg, "%s%.1f %.1f", pen, c.x(p.at), y(p.value))
			pen = "L"
		}
		c.svg.WriteString(`"/>`)
	}
}
