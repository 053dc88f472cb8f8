package server

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/position"
)

// commitStep notes the offsets that groups are given, and refuses a commit whose position came from the other cluster.
type commitStep struct{ consumers *consumers }

func (s commitStep) sees(api kmsg.Key) bool {
	switch api {
	case kmsg.OffsetFetch, kmsg.OffsetCommit, kmsg.TxnOffsetCommit, kmsg.DescribeGroups, kmsg.ConsumerGroupDescribe:
		return s.consumers != nil
	}
	return false
}

func (s commitStep) handle(r request) (kmsg.Response, error) {
	if r.conn.state.Number == 0 {
		return r.next()
	}
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	g := groupRequest{r, s.consumers.ledger(r.conn.state)}
	switch req := req.(type) {
	case *kmsg.OffsetFetchRequest:
		return g.fetchOffsets(req)
	case *kmsg.OffsetCommitRequest:
		return g.commit(req)
	case *kmsg.TxnOffsetCommitRequest:
		return g.commitInTransaction(req)
	case *kmsg.DescribeGroupsRequest:
		g.inspect(req.Groups...)
	case *kmsg.ConsumerGroupDescribeRequest:
		g.inspect(req.Groups...)
	}
	return r.next()
}

func (g groupRequest) inspect(groups ...string) {
	for _, group := range groups {
		g.ledger.Inspected(time.Now(), g.consumer(), group)
	}
}

// fetchedOffset is one partition of an OffsetFetch response.
type fetchedOffset struct {
	at       position.Partition
	offset   *int64
	epoch    *int32
	metadata **string
}

func (g groupRequest) fetchOffsets(req *kmsg.OffsetFetchRequest) (kmsg.Response, error) {
	const firstWithGroups = 8
	response, err := g.exchange()
	if err != nil {
		return response, err
	}
	resp := response.(*kmsg.OffsetFetchResponse)
	if req.Version < firstWithGroups && resp.ErrorCode == 0 {
		var offsets []fetchedOffset
		for _, t := range resp.Topics {
			for i := range t.Partitions {
				if p := &t.Partitions[i]; p.ErrorCode == 0 {
					offsets = append(offsets, fetchedOffset{position.Partition{Topic: t.Topic, Index: p.Partition}, &p.Offset, &p.LeaderEpoch, &p.Metadata})
				}
			}
		}
		g.noteOffsets(req.Group, req.Topics == nil, offsets)
	}
	for _, group := range resp.Groups {
		var offsets []fetchedOffset
		for _, t := range group.Topics {
			for i := range t.Partitions {
				if p := &t.Partitions[i]; p.ErrorCode == 0 && group.ErrorCode == 0 {
					offsets = append(offsets, fetchedOffset{position.Partition{Topic: t.Topic, Index: p.Partition}, &p.Offset, &p.LeaderEpoch, &p.Metadata})
				}
			}
		}
		all := slices.ContainsFunc(req.Groups, func(asked kmsg.OffsetFetchRequestGroup) bool {
			return asked.Group == group.Group && asked.Topics == nil
		})
		g.noteOffsets(group.Group, all, offsets)
	}
	return resp, nil
}

// noteOffsets may lower the offsets. all says that the client asked for the whole group's.
func (g groupRequest) noteOffsets(group string, all bool, offsets []fetchedOffset) {
	if all {
		g.inspect(group)
	}
	var missing []position.Partition
	for _, each := range offsets {
		if *each.offset < 0 {
			missing = append(missing, each.at)
		} else {
			g.noteOffset(group, each)
		}
	}
	reset := position.ResetAsAsked
	if len(missing) > 0 && g.ledger.Doubts(time.Now(), g.consumer(), group) {
		where := position.Offsets{Active: position.Present, Other: g.presenceOnOther(group)}
		if len(missing) == len(offsets) {
			where.Active, _ = presenceOn(g.context(), g.conn.cluster, group)
		}
		reset = g.ledger.ResetFor(time.Now(), group, where)
	}
	for _, at := range missing {
		g.ledger.Uncommitted(time.Now(), g.consumer(), group, at, reset)
	}
}

func (g groupRequest) noteOffset(group string, fetched fetchedOffset) {
	stored := position.GroupOffset{Offset: *fetched.offset, Epoch: *fetched.epoch, Metadata: textOf(*fetched.metadata)}
	told := g.ledger.Committed(time.Now(), g.consumer(), group, fetched.at, stored)
	if told.Offset != stored.Offset {
		g.conn.server.noisy.Warn("a group's offset was moved past the switch by a mirror, or by a tool that bypasses the sidecars; the group repeats from the switch",
			"group", group, "topic", fetched.at.Topic, "partition", fetched.at.Index, "offset", stored.Offset, "from", told.Offset)
	}
	if told != stored {
		*fetched.offset, *fetched.epoch, *fetched.metadata = told.Offset, told.Epoch, &told.Metadata
	}
}

func textOf(nullable *string) string {
	if nullable == nil {
		return ""
	}
	return *nullable
}

// commitError returns the error code for one partition of a commit, or 0.
func (g groupRequest) commitError(group, memberID, topic string, index int32, offset int64, epoch int32) int16 {
	if memberID != "" && !g.ledger.Knows(time.Now(), g.member(group, memberID, "")) {
		return kerr.UnknownMemberID.Code
	}
	commit := position.Commit{Client: g.consumer(), Group: group, MemberID: memberID, Partition: position.Partition{Topic: topic, Index: index}, Offset: offset}
	if _, fromMetadata := g.conn.state.RealEpoch(epoch); !fromMetadata { // the present leader's says nothing of a record
		commit.Epoch = epoch
	}
	switch g.ledger.Commit(time.Now(), commit) {
	case position.Lands:
		return 0
	case position.Waits:
		return kerr.CoordinatorLoadInProgress.Code
	}
	g.conn.server.noisy.Warn("refused a commit whose offset did not come from the active cluster",
		"group", group, "client", g.ClientID, "topic", topic, "partition", index, "offset", offset)
	if g.ledger.ProtocolOf(group, memberID) != position.Classic {
		return kerr.UnknownMemberID.Code // the newer protocols have no generations
	}
	return kerr.IllegalGeneration.Code
}

// commit passes on the partitions that may land.
func (g groupRequest) commit(req *kmsg.OffsetCommitRequest) (kmsg.Response, error) {
	refused := map[string][]kmsg.OffsetCommitResponseTopicPartition{}
	for i := range req.Topics {
		t := &req.Topics[i]
		var passing []kmsg.OffsetCommitRequestTopicPartition
		for _, p := range t.Partitions {
			if code := g.commitError(req.Group, req.MemberID, t.Topic, p.Partition, p.Offset, p.LeaderEpoch); code != 0 {
				refused[t.Topic] = append(refused[t.Topic], kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
				continue
			}
			p.LeaderEpoch, p.Metadata = g.conn.logEpoch(p.LeaderEpoch), new(g.ledger.Mark(p.Offset, textOf(p.Metadata)))
			passing = append(passing, p)
		}
		t.Partitions = passing
	}
	req.Topics = slices.DeleteFunc(req.Topics, func(t kmsg.OffsetCommitRequestTopic) bool { return len(t.Partitions) == 0 })
	if len(refused) == 0 {
		return g.with(req).next()
	}
	resp := kmsg.NewPtrOffsetCommitResponse()
	if len(req.Topics) > 0 {
		response, err := g.with(req).exchange()
		if err != nil {
			return nil, err
		}
		resp = response.(*kmsg.OffsetCommitResponse)
	}
	for i, t := range resp.Topics {
		resp.Topics[i].Partitions = append(t.Partitions, refused[t.Topic]...)
		delete(refused, t.Topic)
	}
	for topic, partitions := range refused {
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: topic, Partitions: partitions})
	}
	return resp, nil
}

// commitInTransaction passes on all of the partitions or none. After a refusal the client aborts.
func (g groupRequest) commitInTransaction(req *kmsg.TxnOffsetCommitRequest) (kmsg.Response, error) {
	var code int16
	for _, t := range req.Topics {
		for i, p := range t.Partitions {
			code = cmp.Or(code, g.commitError(req.Group, req.MemberID, t.Topic, p.Partition, p.Offset, p.LeaderEpoch))
			t.Partitions[i].LeaderEpoch, t.Partitions[i].Metadata = g.conn.logEpoch(p.LeaderEpoch), new(g.ledger.Mark(p.Offset, textOf(p.Metadata)))
		}
	}
	if code == 0 {
		return g.with(req).next()
	}
	resp := kmsg.NewPtrTxnOffsetCommitResponse()
	for _, t := range req.Topics {
		topic := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp, nil
}
