package group

import (
	"slices"
	"time"

	"github.com/weirmq/weir/broker/internal/coord"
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
		budget -= g.bindOffsets(topics, budget)
		if g.share != nil {
			budget -= g.share.forget(func(id topicID) bool { return topics.byID[id].partitions == 0 })
		}
		inUse := g.memberCount() > 0 || g.share != nil && len(g.share.known) > 0 ||
			len(g.offsets) > 0 || len(g.pending) > 0 || g.classic != nil && len(g.classic.pendingMembers) > 0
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

// bindOffsets gives the offsets that have no topic ID that of today's topic, and returns how many it wrote again.
// One that a transaction may change waits, since the later record in the log wins.
func (g *group) bindOffsets(topics *catalog, limit int) int {
	var unbound []offsetKey
	for key, o := range g.offsets {
		if o.topicID == (topicID{}) && o.appliesTo(key, topics) && !g.unstable(key) {
			unbound = append(unbound, key)
		}
	}
	slices.SortFunc(unbound, compareOffsetKeys)
	unbound = unbound[:min(len(unbound), limit)]
	for _, key := range unbound {
		o := g.offsets[key]
		o.topicID = topics.byName[key.topic].id
		g.journal.Write(encodeOffsetKey(g.id, key), encodeOffset(o))
		g.putOffset(coord.NoProducer, key, o)
	}
	return len(unbound)
}
