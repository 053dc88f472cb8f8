package group

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// ShareHeartbeat handles ShareGroupHeartbeat.
func (c *Coordinator) ShareHeartbeat(ctx context.Context, caller Caller, req *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	if refusal := checkShareBeat(req); refusal != nil {
		return shareBeatFailure(refusal)
	}
	resp, err := onShard(ctx, c, req.GroupID, func(s *shard) *shareBeatResponse { return s.shareHeartbeat(caller, req) })
	if err != nil {
		return &shareBeatResponse{ErrorCode: err.Code}
	}
	return resp
}

// DescribeShare handles one group of a ShareGroupDescribe.
func (c *Coordinator) DescribeShare(ctx context.Context, group string) (described kmsg.ShareGroupDescribeResponseGroup) {
	err := kerr.InvalidGroupID
	if validGroupID(group) {
		described, err = onShard(ctx, c, group, func(s *shard) kmsg.ShareGroupDescribeResponseGroup { return s.describeShare(group) })
	}
	if err != nil {
		described.Default()
		described.GroupID, described.ErrorCode = group, err.Code
	}
	return described
}

type (
	shareOffsetsTopic     = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
	shareOffsetsPartition = kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition
)

// DescribeShareOffsets handles one group of a DescribeShareGroupOffsets. A nil list of topics asks for all.
// The lag is -1 where the partition's leader does not say where it ends.
func (c *Coordinator) DescribeShareOffsets(ctx context.Context, req kmsg.DescribeShareGroupOffsetsRequestGroup, guard Guard) kmsg.DescribeShareGroupOffsetsResponseGroup {
	described := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: req.GroupID}
	if !validGroupID(req.GroupID) {
		described.ErrorCode = kerr.InvalidGroupID.Code
		return described
	}
	var positions []position
	err := c.runtime.Do(ctx, c.PartitionFor(req.GroupID), func(s *shard) {
		described.Topics = s.describeShareOffsets(req, guard)
		if group, _ := s.findShare(req.GroupID, false); group != nil {
			positions = group.positions("", s.topics())
		}
	})
	if err != nil {
		described.Topics, described.ErrorCode = nil, err.Code
		return described
	}
	ends, lags := c.partitionEnds(positions), map[offsetKey]int64{}
	for _, p := range positions {
		if end, known := ends[p.offsetKey]; known {
			lags[p.offsetKey] = max(0, end-p.offset)
		}
	}
	for _, t := range described.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			if lag, known := lags[offsetKey{t.Topic, p.Partition}]; known && p.ErrorCode == 0 {
				p.Lag = lag
			}
		}
	}
	return described
}

func (s *shard) describeShareOffsets(req kmsg.DescribeShareGroupOffsetsRequestGroup, guard Guard) (described []shareOffsetsTopic) {
	c, _ := s.findShare(req.GroupID, false)
	topics, asked := s.topics(), req.Topics
	if asked == nil && c != nil {
		asked = c.allPartitions(topics)
	}
	for _, each := range asked {
		refusal, t := guard.refusal(each.Topic), topics.byName[each.Topic]
		result := shareOffsetsTopic{Topic: each.Topic}
		if refusal == nil {
			result.TopicID = t.id
		}
		for _, index := range each.Partitions {
			p := shareOffsetsPartition{Partition: index, StartOffset: inflight.Unset, Lag: -1, ErrorCode: code(refusal)}
			if state, known := c.stateOf(partitionID{t.id, index}); known && refusal == nil && index < t.partitions {
				p.StartOffset, p.LeaderEpoch = state.Start, state.LeaderEpoch
			}
			result.Partitions = append(result.Partitions, p)
		}
		described = append(described, result)
	}
	return described
}

// allPartitions lists the partitions of the topics that the group has met, by name.
func (c *shareGroup) allPartitions(topics *catalog) []kmsg.DescribeShareGroupOffsetsRequestGroupTopic {
	all := map[string]kmsg.DescribeShareGroupOffsetsRequestGroupTopic{}
	for id := range c.known {
		t, exists := topics.byID[id]
		if !exists {
			continue
		}
		indexes := make([]int32, t.partitions)
		for i := range indexes {
			indexes[i] = int32(i)
		}
		all[t.name] = kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: t.name, Partitions: indexes}
	}
	return inOrder(all)
}

// onEmptyShare runs op on a share group that has no members.
func (c *Coordinator) onEmptyShare(ctx context.Context, group string, create bool, op func(*shareGroup)) *meta.Error {
	if !validGroupID(group) {
		return meta.Errorf(kerr.InvalidGroupID, "the group ID is empty, or longer than %d bytes", maxNameBytes)
	}
	refusal, err := onShard(ctx, c, group, func(s *shard) *meta.Error {
		found, refusal := s.findShare(group, create)
		if refusal != nil {
			return refusal
		}
		if len(found.members) > 0 {
			return meta.Errorf(kerr.NonEmptyGroup, "the group has members: stop them first")
		}
		op(found)
		return nil
	})
	if err != nil {
		return meta.Errorf(err, "%s", err.Description)
	}
	return refusal
}

// AlterShareOffsets handles AlterShareGroupOffsets. It makes the group if need be.
func (c *Coordinator) AlterShareOffsets(ctx context.Context, req *kmsg.AlterShareGroupOffsetsRequest, guard Guard) *kmsg.AlterShareGroupOffsetsResponse {
	const recordBytes = 64 // besides the group's ID
	resp, size := &kmsg.AlterShareGroupOffsetsResponse{}, 0
	for _, t := range req.Topics {
		size += len(t.Partitions) * (recordBytes + len(req.GroupID))
	}
	err := meta.Errorf(kerr.InvalidRequest, "the offsets would take more than %d bytes: set them in several requests", maxCommitBytes)
	if size <= maxCommitBytes {
		err = c.onEmptyShare(ctx, req.GroupID, true, func(group *shareGroup) { resp.Topics = group.alterOffsets(req.Topics, guard) })
	}
	if err != nil {
		resp.Topics = nil
		resp.ErrorCode, resp.ErrorMessage = err.Wire()
	}
	return resp
}

func (c *shareGroup) alterOffsets(asked []kmsg.AlterShareGroupOffsetsRequestTopic, guard Guard) (results []kmsg.AlterShareGroupOffsetsResponseTopic) {
	for _, each := range asked {
		refusal, t := guard.refusal(each.Topic), c.topics().byName[each.Topic]
		result := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: each.Topic}
		if refusal == nil {
			result.TopicID = t.id
		}
		for _, p := range each.Partitions {
			err := refusal
			switch {
			case err != nil:
			case p.Partition < 0 || p.Partition >= t.partitions:
				err = kerr.UnknownTopicOrPartition
			case p.StartOffset < inflight.Unset:
				err = kerr.InvalidRequest
			default:
				c.meet(t)
				id := partitionID{t.id, p.Partition}
				state, _ := c.stateOf(id)
				state.Reset(p.StartOffset)
				c.saveState(id, &state)
			}
			result.Partitions = append(result.Partitions, kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition, ErrorCode: code(err)})
		}
		results = append(results, result)
	}
	return results
}

// DeleteShareOffsets handles DeleteShareGroupOffsets.
func (c *Coordinator) DeleteShareOffsets(ctx context.Context, req *kmsg.DeleteShareGroupOffsetsRequest, guard Guard) *kmsg.DeleteShareGroupOffsetsResponse {
	resp := &kmsg.DeleteShareGroupOffsetsResponse{}
	err := c.onEmptyShare(ctx, req.GroupID, false, func(group *shareGroup) { resp.Topics = group.deleteShareOffsets(req.Topics, guard) })
	if err != nil {
		resp.Topics = nil
		resp.ErrorCode, resp.ErrorMessage = err.Wire()
	}
	return resp
}

func (c *shareGroup) deleteShareOffsets(asked []kmsg.DeleteShareGroupOffsetsRequestTopic, guard Guard) (results []kmsg.DeleteShareGroupOffsetsResponseTopic) {
	doomed := map[topicID]bool{}
	for _, each := range asked {
		result := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: each.Topic}
		refusal, t := guard.refusal(each.Topic), c.topics().byName[each.Topic]
		switch _, known := c.known[t.id]; {
		case refusal != nil:
			result.ErrorCode = refusal.Code
		case !known:
			result.ErrorCode, result.ErrorMessage = kerr.UnknownTopicOrPartition.Code, new("the group has no offsets for this topic")
		default:
			result.TopicID, doomed[t.id] = t.id, true
		}
		results = append(results, result)
	}
	c.forget(func(id topicID) bool { return doomed[id] })
	return results
}
