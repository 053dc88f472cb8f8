package group

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// A share group's coordinator keeps the state of its share-partitions for their leaders. Each record holds a whole
// state, so compaction alone bounds the log, and deleting or resetting a group is one atomic batch.

// ShareState is one share-partition in an exchange between its leader and the coordinator.
type ShareState struct {
	ID meta.PartitionID
	// Stored is never changed once it is set: the coordinator and the leader may hold the same one.
	Stored *inflight.Stored
	Err    *kerr.Error
}

// ClaimShareStates makes a leader the owner of share-partitions. Each of them brings only its LeaderEpoch, and
// gets the stored state or an error.
func (c *Coordinator) ClaimShareStates(ctx context.Context, group string, states []ShareState) *kerr.Error {
	return c.runtime.Do(ctx, c.PartitionFor(group), func(s *shard) { s.claimShareStates(group, states) })
}

// WriteShareStates stores an owner's states as one batch, and sets the error of those that it refuses.
func (c *Coordinator) WriteShareStates(ctx context.Context, group string, states []ShareState) *kerr.Error {
	return c.runtime.Do(ctx, c.PartitionFor(group), func(s *shard) { s.writeShareStates(group, states) })
}

func (s *shard) claimShareStates(group string, claims []ShareState) {
	c, _ := s.findShare(group, false)
	for i := range claims {
		claim, p := &claims[i], partitionID{claims[i].ID.Topic, claims[i].ID.Index}
		state, known := c.stateOf(p)
		if !known {
			claim.Err = kerr.UnknownTopicOrPartition
			continue
		}
		claim.Err = state.Claim(claim.Stored.LeaderEpoch, s.newID())
		if claim.Err == nil {
			claim.Stored = &state
			c.saveState(p, &state)
		}
	}
}

func (s *shard) writeShareStates(group string, writes []ShareState) {
	c, _ := s.findShare(group, false)
	for i := range writes {
		write, p := &writes[i], partitionID{writes[i].ID.Topic, writes[i].ID.Index}
		state, _ := c.stateOf(p) // one that is gone has no owner
		var changed bool
		changed, write.Err = state.Update(write.Stored)
		if changed {
			c.saveState(p, &state)
		}
	}
}

// stateOf returns a copy of a share-partition's state, if the group exists and has met the topic. A partition that was
// added since then starts at its first record, whatever share.auto.offset.reset says.
func (c *shareGroup) stateOf(p partitionID) (state inflight.Stored, known bool) {
	if c == nil {
		return state, false
	}
	if stored := c.states[p]; stored != nil {
		return *stored, true
	}
	partitions, known := c.known[p.topic]
	if !known || p.index < partitions {
		state.Start = inflight.Unset
	}
	return state, known
}

// meet lets leaders keep state for a topic.
func (c *shareGroup) meet(t topic) {
	if _, known := c.known[t.id]; !known {
		c.known[t.id] = t.partitions
		c.saveTopic(t.id)
	}
}

// forget deletes all state of the topics that it picks, and returns how many records that takes.
func (c *shareGroup) forget(picks func(topicID) bool) (records int) {
	doomed := partitionSet{}
	for p := range c.states {
		if picks(p.topic) {
			doomed[p] = struct{}{}
		}
	}
	for _, t := range doomed.byTopic() {
		for _, index := range t.indexes {
			delete(c.states, partitionID{t.id, index})
			c.journal.Write(c.stateKey(partitionID{t.id, index}), nil)
		}
	}
	records = len(doomed)
	for _, id := range slices.SortedFunc(maps.Keys(c.known), func(a, b topicID) int { return bytes.Compare(a[:], b[:]) }) {
		if picks(id) {
			delete(c.known, id)
			c.journal.Write(c.topicKey(id), nil)
			records++
		}
	}
	return records
}

// erase deletes a group that has no members.
func (c *shareGroup) erase() {
	c.forget(func(topicID) bool { return true })
	c.journal.Write(c.key(kindShareGroup), nil)
}

// positions tells how far the group has come in each partition, counting the records that are done out of turn.
func (c *shareGroup) positions(label string, topics *catalog) (positions []position) {
	for p, state := range c.states {
		if t, exists := topics.byID[p.topic]; exists && state.Start != inflight.Unset {
			positions = append(positions, position{label, offsetKey{t.name, p.index}, state.Start + state.Done()})
		}
	}
	return positions
}
