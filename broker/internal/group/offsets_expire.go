package group

import (
	"slices"
	"time"
)

// sweep deletes the offsets that have expired or whose topics are gone, and then the groups that have nothing left.
// It reports whether it got through all of them.
func (s *shard) sweep() bool {
	topics, budget := s.topics(), sweepLimit
	for _, g := range inOrder(s.groups) {
		if budget <= 0 {
			break
		}
		budget -= g.expireOffsets(topics, budget)
		inUse := g.memberCount() > 0 || len(g.offsets) > 0 || len(g.pending) > 0 || g.classic != nil && len(g.classic.invited) > 0
		if !inUse {
			g.dropMembership()
			g.forgetIfUnused()
			budget--
		}
	}
	return budget > 0
}

// expireOffsets keeps an offset for the retention time after both its commit and the leaving of the last member,
// and for as long as a member subscribes to its topic. It returns how many it deleted.
func (g *group) expireOffsets(topics *catalog, limit int) int {
	var emptySince time.Time
	switch {
	case g.memberCount() > 0:
	case g.consumer != nil:
		emptySince = g.consumer.emptySince
	case g.classic != nil:
		emptySince = g.classic.stateSince
	}
	subscribed := g.subscribed()
	var expired []offsetKey
	for key, o := range g.offsets {
		old := min(g.now().Sub(time.UnixMilli(o.committedAt)), g.now().Sub(emptySince)) >= g.config.OffsetRetention
		if o.expiresAt != 0 {
			old = g.now().UnixMilli() >= o.expiresAt
		}
		if (old && !subscribed(key.topic) || !o.appliesTo(key, topics)) && !g.unstable(key) {
			expired = append(expired, key)
		}
	}
	slices.SortFunc(expired, compareOffsetKeys)
	expired = expired[:min(len(expired), limit)]
	for _, key := range expired {
		g.deleteOffset(key)
	}
	return len(expired)
}
