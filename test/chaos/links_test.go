//go:build chaos && linux

package chaos

import (
	"sync/atomic"
	"time"
)

// The round trips of a network without faults.
const clientRoundTrip, brokerRoundTrip = 10 * time.Millisecond, 2 * time.Millisecond

// delays says how long each way takes. Both sites delay in the test's process, since many kernels lack netem.
type delays struct {
	extra [standbyHost + 1][standbyHost + 1]atomic.Int64
}

// arrival is when something that sets out now comes to the end of w.
func (d *delays) arrival(w way) time.Time {
	roundTrip := brokerRoundTrip
	if w.from == clients || w.to == clients {
		roundTrip = clientRoundTrip
	}
	return time.Now().Add(roundTrip/2 + time.Duration(d.extra[w.from][w.to].Load()))
}

func (d *delays) slow(ways []way, by time.Duration) func() {
	add := func(by time.Duration) {
		for _, w := range ways {
			d.extra[w.from][w.to].Add(int64(by))
		}
	}
	add(by)
	return func() { add(-by) }
}

// transit is bytes on their way.
type transit struct {
	bytes   []byte
	arrival time.Time
}

func (t transit) await() { time.Sleep(time.Until(t.arrival)) }
