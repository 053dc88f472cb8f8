package replica

import (
	"cmp"
	"slices"
	"time"
)

// proposalInterval is how long a leader waits to see its ISR proposal in the metadata before it asks again.
const proposalInterval = 500 * time.Millisecond

// leadership is what the leader of one partition knows and decides during one leader epoch.
// It has no clock, lock or I/O: times and log offsets are passed in.
type leadership struct {
	epochStart     int64 // the log's end when this epoch began
	partitionEpoch int32
	minISR         int
	maxLag         time.Duration
	followers      []progress
	proposedAt     time.Time // zero unless a proposal made under partitionEpoch may still take effect
}

// followerInfo is what the controller says about a follower.
type followerInfo struct {
	id          int32
	inISR       bool
	rack        string
	brokerEpoch int64
	active      bool // registered, and neither fenced nor shutting down
}

// progress is the leader's view of one follower.
type progress struct {
	followerInfo
	proposed bool // named in a proposal that may still take effect
	lagging  bool

	start, end       int64 // of the follower's log; -1 until it has fetched in this epoch
	fetchedUnder     int64 // the broker epoch that reported them
	caughtUpAt       time.Time
	fetchedAt        time.Time
	leaderEndAtFetch int64
}

// eligible reports whether the process that fetched is the one the controller knows, and is active.
func (f *progress) eligible() bool { return f.active && f.fetchedUnder == f.brokerEpoch }

// inMaximalISR reports whether a write must reach this follower to be committed. Members of a proposed ISR
// count as well as those of the present one, because the leader cannot tell which the controller holds. So does
// one that is about to qualify, or under steady load it would never reach the watermark.
func (f *progress) inMaximalISR() bool {
	return f.inISR || f.proposed || (!f.lagging && f.eligible())
}

func (l *leadership) follower(id int32) *progress {
	for i := range l.followers {
		if l.followers[i].id == id {
			return &l.followers[i]
		}
	}
	return nil
}

// assign takes over the controller's decisions. It is the only way for the ISR to change.
func (l *leadership) assign(now time.Time, partitionEpoch int32, assigned []followerInfo) {
	// A proposal names the partition epoch it was made under, so a new epoch voids all that are under way.
	epochChanged := partitionEpoch != l.partitionEpoch
	followers := make([]progress, len(assigned))
	for i, s := range assigned {
		f := progress{start: -1, end: -1, fetchedUnder: -1, lagging: !s.inISR}
		if known := l.follower(s.id); known != nil {
			f = *known
		} else if s.inISR {
			f.caughtUpAt = now
		}
		f.followerInfo = s
		f.proposed = f.proposed && !epochChanged
		followers[i] = f
	}
	l.followers, l.partitionEpoch = followers, partitionEpoch
	if epochChanged {
		l.proposedAt = time.Time{}
	}
}

// appending is called before the log grows past end. Followers name only partitions that have changed, so one
// that stands at the end has been caught up until this moment without saying so.
func (l *leadership) appending(now time.Time, end int64) {
	for i := range l.followers {
		if f := &l.followers[i]; f.end >= end && !f.lagging {
			f.caughtUpAt = now
		}
	}
}

// fetched records a fetch from a log that agrees with the leader's up to end.
func (l *leadership) fetched(now time.Time, f *progress, brokerEpoch, start, end, leaderEnd int64) {
	switch {
	case brokerEpoch == f.fetchedUnder && cmp.Or(cmp.Compare(end, f.end), cmp.Compare(start, f.start)) < 0:
		return // overtaken on a connection that the follower has given up; it would never be corrected
	case end >= leaderEnd:
		f.caughtUpAt = now
	case end < f.end:
		f.caughtUpAt = time.Time{} // a new run that has lost records; writes must not wait while it copies them again
	case end >= f.leaderEndAtFetch && f.fetchedAt.After(f.caughtUpAt):
		f.caughtUpAt = f.fetchedAt
	}
	f.start, f.end, f.fetchedUnder = start, end, brokerEpoch
	f.fetchedAt, f.leaderEndAtFetch = now, leaderEnd
	f.lagging = l.behind(now, f, leaderEnd)
}

func (l *leadership) behind(now time.Time, f *progress, leaderEnd int64) bool {
	return f.end < leaderEnd && now.Sub(f.caughtUpAt) > l.maxLag
}

// updateLagging decides anew who is lagging. absent reports a broker that has stopped fetching altogether.
func (l *leadership) updateLagging(now time.Time, leaderEnd int64, absent func(id int32) bool) {
	for i := range l.followers {
		f := &l.followers[i]
		f.lagging = l.behind(now, f, leaderEnd) || (f.end >= 0 && absent(f.id))
	}
}

// isIdle reports whether no proposal is under way, and every follower is in the ISR and has everything, or else is
// out of it and fenced, which only an image changes.
func (l *leadership) isIdle(leaderEnd int64) bool {
	return l.proposedAt.IsZero() && !slices.ContainsFunc(l.followers, func(f progress) bool {
		if f.inISR {
			return f.lagging || f.end < leaderEnd
		}
		return f.active || !f.lagging
	})
}

func (l *leadership) isrSize() int {
	n := 1
	for i := range l.followers {
		if l.followers[i].inISR {
			n++
		}
	}
	return n
}

// inSync counts the members of the ISR that keep up. It falls below the ISR's size while the controller has not
// yet agreed to a shrink, which without a quorum it never does.
func (l *leadership) inSync() int {
	n := 1
	for i := range l.followers {
		if f := &l.followers[i]; f.inISR && !f.lagging {
			n++
		}
	}
	return n
}

// watermark returns the high watermark, given the present one and how far the leader's own copy reaches.
func (l *leadership) watermark(present, leaderEnd int64) int64 {
	// Standing still below the minimum is what lets the controller elect a replica that left the ISR then.
	if l.isrSize() < l.minISR {
		return present
	}
	reached := leaderEnd
	for i := range l.followers {
		if f := &l.followers[i]; f.inMaximalISR() {
			reached = min(reached, f.end)
		}
	}
	return max(present, reached)
}

// lowWatermark returns the lowest start offset among the leader and its live followers.
func (l *leadership) lowWatermark(leaderStart int64) int64 {
	low := leaderStart
	for i := range l.followers {
		if f := &l.followers[i]; f.active {
			low = min(low, f.start)
		}
	}
	return low
}

// belongsInISR reports whether the follower should be in the ISR. A newcomer must hold all that is committed. The
// watermark of a new leader may trail its predecessor's, so the epoch's first offset counts too.
func (l *leadership) belongsInISR(f *progress, watermark int64) bool {
	if f.lagging {
		return false
	}
	return f.inISR || (f.eligible() && f.end >= watermark && f.end >= l.epochStart)
}

// propose returns the followers that the controller should be asked to put in the ISR, if it is time to ask.
// No response undoes a proposal, since a copy of it may still be on its way. The leader goes on asking, if need be
// for the ISR it already has, until the partition epoch moves.
func (l *leadership) propose(now time.Time, watermark int64) (members []followerInfo, due bool) {
	if l.proposedAt.IsZero() {
		due = slices.ContainsFunc(l.followers, func(f progress) bool { return f.inISR != l.belongsInISR(&f, watermark) })
	} else {
		due = now.Sub(l.proposedAt) >= proposalInterval
	}
	if !due {
		return nil, false
	}
	l.proposedAt = now
	for i := range l.followers {
		if f := &l.followers[i]; l.belongsInISR(f, watermark) {
			f.proposed = true
			members = append(members, f.followerInfo)
		}
	}
	return members, true
}
