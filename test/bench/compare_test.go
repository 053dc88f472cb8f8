//go:build bench

package bench

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// series is what one path measured, a value for each round.
type series struct {
	name   string
	rounds []float64
}

func (s series) median() float64 { return quantile(s.rounds, 0.5) }

// comparison sets paths against the first of them.
type comparison struct {
	measure, unit string
	paths         []series
}

// comparisons are those with a target, kept for the chart.
var comparisons []comparison

// compare reports each path's median and spread, and its ratio to the base. The target is that of the ratio.
func compare(t *testing.T, measure, unit, target string, base series, others ...series) {
	t.Helper()
	report(t, measure+": "+base.name, spread(base.rounds, unit), "")
	for _, other := range others {
		result := fmt.Sprintf("%s, %.2f times", spread(other.rounds, unit), other.median()/base.median())
		report(t, measure+": "+other.name, result, target)
	}
	if target != "" {
		comparisons = append(comparisons, comparison{measure, unit, append([]series{base}, others...)})
	}
}

// spread shows the median of several rounds, with the lowest and the highest.
func spread(rounds []float64, unit string) string {
	return fmt.Sprintf("%s %s (%s to %s)", rounded(quantile(rounds, 0.5)), unit, rounded(slices.Min(rounds)), rounded(slices.Max(rounds)))
}

// rounded keeps three significant digits, and all those before the point.
func rounded(value float64) string {
	if value <= 0 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.*f", max(0, 2-int(math.Floor(math.Log10(value)))), value)
}
