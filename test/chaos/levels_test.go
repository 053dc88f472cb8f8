//go:build chaos && linux

package chaos

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// shortestJudged is the shortest run that is more than warming up.
const shortestJudged = 30 * time.Second

// gauge is a metric that must stay level.
type gauge struct {
	metric, title string
	unit          float64
	// headroom is what it may gain besides a quarter of itself, in units. It covers a broker's taking over as leader.
	headroom float64
}

var gauges = []gauge{
	{"process_resident_memory_bytes", "resident memory, MiB", 1 << 20, 16},
	{"go_goroutines", "goroutines", 1, 60},
	{"process_open_fds", "open files", 1, 40},
}

// level is one gauge of one process over a run.
type level struct {
	gauge
	process string
	samples []point
}

// levels samples the broker and the sidecar that are never killed after their upgrade.
type levels struct {
	*system
	sampler *crew
	all     []*level // may be read once sampler has stopped
}

func newLevels(s *system) *levels {
	l := &levels{system: s, sampler: newCrew(s.t, time.Second)}
	broker, sidecar := s.clusters[primary][brokerCount-1], s.sidecars[2]
	for _, g := range gauges {
		l.all = append(l.all, &level{gauge: g, process: broker.Name}, &level{gauge: g, process: sidecar.Name})
	}
	return l
}

func (l *levels) watch() {
	broker, sidecar := l.clusters[primary][brokerCount-1], l.sidecars[2]
	l.sampler.repeat(func() {
		l.sample(broker.Name, broker.metrics)
		l.sample(sidecar.Name, sidecar.Admin)
	})
}

// sample skips a process that a fault keeps from answering.
func (l *levels) sample(process, addr string) {
	response, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + addr + "/metrics")
	if err != nil {
		return
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		metric, text, _ := strings.Cut(lines.Text(), " ")
		for _, level := range l.all {
			var value float64
			if level.process != process || level.metric != metric {
				continue
			}
			if _, err := fmt.Sscan(text, &value); err == nil {
				level.samples = append(level.samples, point{l.history.Elapsed(), value / level.unit})
			}
		}
	}
}

// judge compares the run's second quarter with its last; the first is for warming up. It goes by
// the lower quartile of each, since a fault raises a level for a while and a leak raises its floor.
func (l *level) judge() (description string, ok bool) {
	n := len(l.samples)
	if n < 4 {
		return fmt.Sprintf("%s, %s: only %d samples", l.process, l.title, n), false
	}
	floor := func(quarter int) float64 {
		var values []float64
		for _, p := range l.samples[n*quarter/4 : n*(quarter+1)/4] {
			values = append(values, p.value)
		}
		slices.Sort(values)
		return values[len(values)/4]
	}
	early, late := max(floor(1), l.samples[0].value), floor(3) // the second quarter may have been spent on the standby
	limit := 1.25*early + l.headroom
	return fmt.Sprintf("%s, %s: %.0f early on, %.0f in the last, at most %.0f", l.process, l.title, early, late, limit), late <= limit
}

func TestLevelsTellALeakFromAFault(t *testing.T) {
	for _, c := range []struct {
		name   string
		second func(int) int
		ok     bool
	}{
		{"level", func(s int) int { return 100 + s%20 }, true},
		{"warming up", func(s int) int { return min(s, 300) }, true},
		{"raised by faults half of the time", func(s int) int { return 100 + s/10%2*s }, true},
		{"one leaked every five seconds", func(s int) int { return 100 + s/5 }, false},
		{"a leak that begins late", func(s int) int { return 100 + max(0, s-1300) }, false},
	} {
		l := level{gauge: gauges[1]}
		for second := range 1800 {
			l.samples = append(l.samples, point{value: float64(c.second(second))})
		}
		if description, ok := l.judge(); ok != c.ok {
			t.Errorf("%s passes: %v, want %v (%s)", c.name, ok, c.ok, description)
		}
	}
	if _, ok := new(level).judge(); ok {
		t.Error("a gauge that was never seen passes")
	}
}
