package group

import (
	"cmp"
	"maps"
	"slices"
	"unique"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
)

type offsetKey struct {
	topic     string
	partition int32
}

func compareOffsetKeys(a, b offsetKey) int {
	return cmp.Or(cmp.Compare(a.topic, b.topic), cmp.Compare(a.partition, b.partition))
}

type committedOffset struct {
	offset      int64
	leaderEpoch int32
	metadata    string
	// topicID keeps the offset from applying to a later topic of the same name. It is zero in a record of
	// version 1, until a sweep binds it.
	topicID topicID
	// committedAt and expiresAt are Unix milliseconds. Only old clients set an expiry of their own.
	committedAt, expiresAt int64
	order                  uint64
}

// appliesTo reports whether the topic that the offset was committed for still exists.
func (o committedOffset) appliesTo(key offsetKey, topics *catalog) bool {
	t, ok := topics.byName[key.topic]
	return ok && (o.topicID == t.id || o.topicID == topicID{})
}

// putOffset applies an offset record.
func (g *group) putOffset(producerID int64, key offsetKey, o committedOffset) {
	g.commits++
	o.order = g.commits
	key.topic = unique.Make(key.topic).Value() // one copy of the name for all its partitions
	if producerID == coord.NoProducer {
		g.offsets[key] = o
		return
	}
	if g.pending == nil {
		g.pending = map[int64]map[offsetKey]committedOffset{}
	}
	if g.pending[producerID] == nil {
		g.pending[producerID] = map[offsetKey]committedOffset{}
	}
	if g.inTransaction[producerID] == nil {
		g.inTransaction[producerID] = map[*group]struct{}{}
	}
	g.pending[producerID][key] = o
	g.inTransaction[producerID][g] = struct{}{}
}

// removeOffset applies an offset's tombstone. Compaction will drop every earlier record of that key, so the tombstone
// cancels those of open transactions too.
func (g *group) removeOffset(key offsetKey) {
	delete(g.offsets, key)
	for _, offsets := range g.pending {
		delete(offsets, key)
	}
}

func (g *group) deleteOffset(key offsetKey) {
	g.removeOffset(key)
	g.journal.Write(encodeOffsetKey(g.id, key), nil)
}

// ReplayMarker implements coord.Machine. Of two commits the later in the log wins, as it will in compaction.
func (s *shard) ReplayMarker(producerID int64, commit bool) {
	for g := range s.inTransaction[producerID] {
		for key, o := range g.pending[producerID] {
			if commit && o.order > g.offsets[key].order {
				g.offsets[key] = o
			}
		}
		delete(g.pending, producerID)
		g.forgetIfUnused()
	}
	delete(s.inTransaction, producerID)
}

// unstable reports whether an open transaction may yet change the offset.
func (g *group) unstable(key offsetKey) bool {
	for _, offsets := range g.pending {
		if _, ok := offsets[key]; ok {
			return true
		}
	}
	return false
}

// allOffsetKeys lists the partitions that have an offset, committed or pending, in order.
func (g *group) allOffsetKeys() []offsetKey {
	keys := slices.Collect(maps.Keys(g.offsets))
	for _, offsets := range g.pending {
		keys = slices.AppendSeq(keys, maps.Keys(offsets))
	}
	slices.SortFunc(keys, compareOffsetKeys)
	return slices.Compact(keys)
}

// subscribed returns a test for the topics that the group's members use.
func (g *group) subscribed() func(topic string) bool {
	switch {
	case g.memberCount() == 0 || g.share != nil:
		return func(string) bool { return false }
	case g.consumer != nil:
		return g.consumer.subscribedTo()
	}
	return g.classic.subscribedTo()
}

// deleteOffsets handles OffsetDelete.
func (s *shard) deleteOffsets(req *kmsg.OffsetDeleteRequest, guard Guard) *kmsg.OffsetDeleteResponse {
	g := s.groups[req.Group]
	if g == nil || g.share != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.GroupIDNotFound.Code}
	}
	if g.classic != nil && g.memberCount() > 0 && g.classic.protocolType != consumerProtocolType {
		return &kmsg.OffsetDeleteResponse{ErrorCode: kerr.NonEmptyGroup.Code}
	}
	resp, subscribed, topics := &kmsg.OffsetDeleteResponse{}, g.subscribed(), s.topics()
	for _, t := range req.Topics {
		response := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		refusal := guard.refusal(t.Topic)
		for _, p := range t.Partitions {
			key, err := offsetKey{t.Topic, p.Partition}, refusal
			switch _, committed := g.offsets[key]; {
			case err != nil:
			case p.Partition < 0 || p.Partition >= topics.byName[t.Topic].partitions:
				err = kerr.UnknownTopicOrPartition
			case subscribed(t.Topic):
				err = kerr.GroupSubscribedToTopic
			case committed || g.unstable(key):
				g.deleteOffset(key)
			}
			response.Partitions = append(response.Partitions, kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: code(err)})
		}
		resp.Topics = append(resp.Topics, response)
	}
	g.forgetIfUnused()
	return resp
}
