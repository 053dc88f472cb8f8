package upstream

import (
	"slices"
	"testing"
	"time"
)

func TestPickOfAConnection(t *testing.T) {
	now := time.Now()
	idle := func() *pipe { return &pipe{conn: &Conn{}, waitingSince: now.Add(-time.Minute)} }
	busy := func(since time.Duration) *pipe {
		return &pipe{conn: &Conn{}, inFlight: []*request{{}}, waitingSince: now.Add(-since)}
	}
	throttled := func(client string) *pipe {
		return &pipe{conn: &Conn{}, client: client, throttledUntil: now.Add(time.Second), waitingSince: now.Add(time.Second)}
	}
	crowded := func(requests int) *pipe {
		return &pipe{conn: &Conn{}, inFlight: make([]*request, requests), waitingSince: now}
	}
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		pipes []*pipe
		want  int
	}{
		"an idle one":                   {[]*pipe{busy(ms), idle()}, 1},
		"the one that moved last":       {[]*pipe{busy(3 * ms), busy(ms), busy(2 * ms), busy(4 * ms)}, 1},
		"not one left from a stall":     {[]*pipe{busy(3 * ms), busy(ms), busy(2 * ms), busy(4 * ms), idle()}, 1},
		"that one in the next stall":    {[]*pipe{busy(time.Second), busy(ms), busy(2 * ms), busy(4 * ms), idle()}, 4},
		"not a crowded one":             {[]*pipe{crowded(14), busy(ms), busy(2 * ms), busy(4 * ms)}, 1},
		"the least crowded of many":     {append(slices.Repeat([]*pipe{crowded(20)}, crowdedPipes-1), crowded(15)), crowdedPipes - 1},
		"where the client is throttled": {[]*pipe{idle(), throttled("ours")}, 1},
		"not where another is":          {[]*pipe{throttled("theirs"), idle()}, 1},
	} {
		r := &router{pipes: map[int32][]*pipe{1: c.pipes}}
		if got := slices.Index(c.pipes, r.pick(1, "ours", now)); got != c.want {
			t.Errorf("%s: got connection %d, want %d", name, got, c.want)
		}
	}
}
