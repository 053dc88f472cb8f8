//go:build chaos && linux

package chaos

import (
	"math"
	"sync"
	"time"
)

// Waits are counted in classes that each end a fifth above the last, from 0.1 ms to over two minutes.
const (
	shortestWait = 100 * time.Microsecond
	waitGrowth   = 1.2
	waitClasses  = 80
)

// tally counts acknowledgements by the second of the run in which they came.
type tally struct {
	mu      sync.Mutex
	seconds []acknowledgements
}

type acknowledgements struct {
	delivered, custody int
	waits              [waitClasses]int
}

func (t *tally) add(at, wait time.Duration, inCustody bool) {
	class := math.Log(float64(max(wait, shortestWait))/float64(shortestWait)) / math.Log(waitGrowth)
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.seconds) <= int(at/time.Second) {
		t.seconds = append(t.seconds, acknowledgements{})
	}
	second := &t.seconds[at/time.Second]
	second.waits[min(int(math.Round(class)), waitClasses-1)]++
	if inCustody {
		second.custody++
	} else {
		second.delivered++
	}
}

// length is the time up to the last acknowledgement.
func (t *tally) length() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Duration(len(t.seconds)) * time.Second
}

// between sums whole seconds.
func (t *tally) between(from, to time.Duration) (sum acknowledgements) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := int(from / time.Second); i < min(int(to/time.Second), len(t.seconds)); i++ {
		sum.delivered += t.seconds[i].delivered
		sum.custody += t.seconds[i].custody
		for class, n := range t.seconds[i].waits {
			sum.waits[class] += n
		}
	}
	return sum
}

func (a acknowledgements) total() int { return a.delivered + a.custody }

// milliseconds returns the wait that this share of the records stayed within, or NaN if there were none.
func (a acknowledgements) milliseconds(share float64) float64 {
	seen := 0
	for class, n := range a.waits {
		if seen += n; float64(seen) > share*float64(a.total()) {
			return shortestWait.Seconds() * 1000 * math.Pow(waitGrowth, float64(class))
		}
	}
	return math.NaN()
}
