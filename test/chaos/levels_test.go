//go:build chaos && linux

package chaos

import (
	"bufio"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const sampleEvery = 2 * time.Second

// headroom holds, for each gauge that must stay level, what it may gain besides half of itself.
var headroom = map[string]float64{"process_resident_memory_bytes": 16 << 20, "go_goroutines": 30, "process_open_fds": 30}

// levels samples the broker and the sidecar that are never killed.
type levels struct {
	*system
	samples     map[[2]string][]float64 // by process and gauge
	quit, ended chan struct{}
}

func watchLevels(s *system) *levels {
	l := &levels{system: s, samples: map[[2]string][]float64{}, quit: make(chan struct{}), ended: make(chan struct{})}
	broker, sidecar := s.brokers[len(s.brokers)-1], s.sidecars[len(s.sidecars)-1]
	go func() {
		defer close(l.ended)
		for {
			select {
			case <-l.quit:
				return
			case <-s.t.Context().Done():
				return
			case <-time.After(sampleEvery):
				l.sample(broker.Name, broker.ip+":9645")
				l.sample(sidecar.Name, sidecar.Admin)
			}
		}
	}()
	return l
}

// sample skips a process that a fault keeps from answering.
func (l *levels) sample(process, addr string) {
	response, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + addr + "/metrics")
	if err != nil {
		return
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		var gauge string
		var value float64
		if _, err := fmt.Sscan(lines.Text(), &gauge, &value); err == nil && headroom[gauge] > 0 {
			l.samples[[2]string{process, gauge}] = append(l.samples[[2]string{process, gauge}], value)
		}
	}
}

// stop compares the median of the run's second quarter with that of its last, and describes both.
func (l *levels) stop() string {
	close(l.quit)
	<-l.ended
	if len(l.samples) != 2*len(headroom) {
		l.t.Errorf("only these gauges were seen: %v", slices.Collect(maps.Keys(l.samples)))
	}
	var lines []string
	for key, samples := range l.samples {
		median := func(quarter int) float64 {
			part := samples[len(samples)*quarter/4 : max(len(samples)*(quarter+1)/4, len(samples)*quarter/4+1)]
			return slices.Sorted(slices.Values(part))[len(part)/2]
		}
		early, late := median(1), median(3)
		lines = append(lines, fmt.Sprintf("%s, %s: %.0f in the second quarter, %.0f in the last\n", key[0], key[1], early, late))
		if late > 1.5*early+headroom[key[1]] {
			l.t.Errorf("%s of %s grew from %.0f to %.0f", key[1], key[0], early, late)
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
