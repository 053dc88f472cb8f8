//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// growth gathers what a subject measures at its usual size and at ten times that.
type growth struct {
	size     int // of the round under way
	measures []*growthMeasure
}

type growthMeasure struct {
	name, unit string
	bySize     map[int][]float64
}

// measureGrowth runs the two sizes in turn, each round in processes of its own, and reports the medians.
func measureGrowth(t *testing.T, usual, rounds int, round func(t *testing.T, g *growth)) {
	g := &growth{}
	for range rounds {
		for _, g.size = range []int{usual, 10 * usual} {
			if !t.Run(fmt.Sprint(g.size), func(t *testing.T) { round(t, g) }) {
				return
			}
		}
	}
	for _, m := range g.measures {
		small, large := m.bySize[usual], m.bySize[10*usual]
		if len(small) == 0 || len(large) == 0 { // -run has chosen one size
			report(t, m.name, spread(append(small, large...), m.unit), "")
			continue
		}
		from, to := quantile(small, 0.5), quantile(large, 0.5)
		report(t, fmt.Sprintf("%s: %d, %d", m.name, usual, 10*usual),
			fmt.Sprintf("%s, %s %s: %.1f times", rounded(from), rounded(to), m.unit, to/from), "10 times")
	}
}

func (g *growth) add(name, unit string, value float64) {
	for _, m := range g.measures {
		if m.name == name {
			m.bySize[g.size] = append(m.bySize[g.size], value)
			return
		}
	}
	g.measures = append(g.measures, &growthMeasure{name, unit, map[int][]float64{g.size: {value}}})
}

func (g *growth) time(name string, work func()) {
	start := time.Now()
	work()
	g.add(name, "ms", time.Since(start).Seconds()*1000)
}

func (g *growth) memory(name string, bytes int64) { g.add(name, "MiB", float64(bytes)/(1<<20)) }

// cost measures the time of some work, the CPU that the processes spend on it, and the peak memory of the largest.
func (g *growth) cost(name string, work func(), processes ...*harness.Process) {
	var cpu time.Duration
	for _, p := range processes {
		cpu -= p.Usage().CPU
	}
	g.time(name+", time", work)
	var peak int64
	for _, p := range processes {
		usage := p.Usage()
		cpu, peak = cpu+usage.CPU, max(peak, usage.PeakResident)
	}
	g.add(name+", CPU", "ms", cpu.Seconds()*1000)
	g.memory(name+", peak memory", peak)
}

func growthMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
