package position

import (
	"testing"
	"time"
)

// A static member keeps its place over a restart, unless the sidecar has to fence it.
func TestARestartRemovesMembersOnlyAfterASwitch(t *testing.T) {
	began := time.Unix(1e9, 0)
	for _, c := range []struct {
		number   int64
		after    time.Duration
		released bool
		removed  int
	}{{0, 0, false, 0}, {1, 0, true, 1}, {1, fenceFor, false, 1}, {1, fenceFor, true, 0}} {
		decision, now := Decision{Number: c.number, Time: began}, began.Add(c.after)
		l := NewLedger(decision)
		l.Joined(now, Member{Group: "ledger", MemberID: "static", Protocol: Classic})
		l = l.save().restore(now, decision)
		if c.released {
			l.Release(Release{All: true})
		}
		if removed := l.FormerHere(now, "ledger"); len(removed) != c.removed {
			t.Errorf("%v after decision %d, a join removes %v", c.after, c.number, removed)
		}
	}
}
