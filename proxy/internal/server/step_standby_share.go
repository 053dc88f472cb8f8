package server

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/poison"
	"github.com/weirmq/weir/proxy/internal/position"
)

// The types of acknowledgement that standbyShareStep tells apart, as on the wire.
const shareRelease, shareRenew int8 = 2, 4

// standbyShareStep keeps share groups from skipping after a switch of clusters. No mirror carries their state, so each is held
// until an operator releases it: its members can neither join nor fetch, and it stays empty for a reset. An
// acknowledgement that may be about the other cluster's record becomes a release, and its member is told that it failed.
type standbyShareStep struct {
	consumers *consumers
	locks     position.ShareLocks
}

func (s *standbyShareStep) sees(api kmsg.Key) bool {
	return s.consumers != nil && (api == kmsg.ShareGroupHeartbeat || api == kmsg.ShareFetch || api == kmsg.ShareAcknowledge)
}

func (s *standbyShareStep) handle(r request) (kmsg.Response, error) {
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	heartbeat, isHeartbeat := req.(*kmsg.ShareGroupHeartbeatRequest)
	group, member := poison.ShareMemberOf(req)
	switch {
	case isHeartbeat && (heartbeat.MemberEpoch < 0 || !s.holds(r, heartbeat.GroupID)):
		return r.next()
	case isHeartbeat && heartbeat.MemberEpoch > 0:
		return refusal(req, kerr.UnknownMemberID), nil
	case isHeartbeat:
		return refusal(req, kerr.CoordinatorLoadInProgress), r.conn.pause(heldJoinPace)
	case group != "" && s.holds(r, group):
		return refusal(req, kerr.ShareSessionNotFound), r.conn.pause(heldFetchPace)
	}
	return s.pass(r, req, position.ShareHolder{Principal: r.conn.producer.Principal, Group: group, MemberID: member})
}

func (s *standbyShareStep) holds(r request, group string) bool {
	ledger := s.consumers.ledger(r.conn.state)
	held := ledger.Doubts(time.Now(), r.consumer(), group)
	if held {
		ledger.HoldShareGroup(time.Now(), r.consumer(), group)
	}
	return held
}

// shareBatch is a batch of acknowledgements. Its types are the request's own.
type shareBatch struct {
	holder  position.ShareHolder
	offsets position.ShareRange
	types   []int8
}

func (s *standbyShareStep) pass(r request, req kmsg.Request, member position.ShareHolder) (kmsg.Response, error) {
	state := r.conn.state
	in := func(topic [16]byte, partition int32) position.ShareHolder {
		holder := member
		holder.Topic, holder.Partition = topic, partition
		return holder
	}
	batches := shareBatchesOf(req, state.Number, in)
	foreign := map[position.ShareHolder]bool{}
	for _, b := range batches {
		if s.locks.Foreign(b.holder, b.offsets) {
			foreign[b.holder] = true
			for i := range b.types {
				b.types[i] = shareRelease
			}
		}
	}
	var acquired []acquiredRange
	r.acquired = func(a acquiredRange) { acquired = append(acquired, a) }
	if len(foreign) > 0 {
		r = r.with(req)
		r.wantsResponse = true
	}
	resp, err := r.next()

	// A response that was streamed is not seen. Its refusals leave nothing to guard, since it had no foreign offset.
	refused := map[position.ShareHolder]bool{}
	outcome := func(holder position.ShareHolder, code *int16) {
		refused[holder] = *code != 0
		if foreign[holder] && *code == 0 {
			*code = kerr.InvalidRecordState.Code
		}
	}
	switch resp := resp.(type) {
	case *kmsg.ShareFetchResponse:
		for _, t := range resp.Topics {
			for i, p := range t.Partitions {
				outcome(in(t.TopicID, p.Partition), &t.Partitions[i].AcknowledgeErrorCode)
				t.Partitions[i].CurrentLeader.LeaderEpoch = state.ShowEpoch(p.CurrentLeader.LeaderEpoch)
				for _, a := range p.AcquiredRecords {
					acquired = append(acquired, acquiredRange{t.TopicID, p.Partition, a.FirstOffset, a.LastOffset})
				}
			}
		}
	case *kmsg.ShareAcknowledgeResponse:
		for _, t := range resp.Topics {
			for i, p := range t.Partitions {
				outcome(in(t.TopicID, p.Partition), &t.Partitions[i].ErrorCode)
				t.Partitions[i].CurrentLeader.LeaderEpoch = state.ShowEpoch(p.CurrentLeader.LeaderEpoch)
			}
		}
	}
	responded := err == nil && (resp == nil || *errorCodeOf(resp) == 0)
	for _, b := range batches {
		if responded && !refused[b.holder] && !slices.Contains(b.types, shareRenew) {
			s.locks.Acknowledged(b.holder, b.offsets)
		}
	}
	for _, a := range acquired {
		s.locks.Served(time.Now(), in(a.topic, a.partition), position.ShareRange{Decision: state.Number, First: a.first, Last: a.last})
	}
	return resp, err
}

func shareBatchesOf(req kmsg.Request, decision int64, in func([16]byte, int32) position.ShareHolder) (batches []shareBatch) {
	add := func(topic [16]byte, partition int32, first, last int64, types []int8) {
		batches = append(batches, shareBatch{in(topic, partition), position.ShareRange{Decision: decision, First: first, Last: last}, types})
	}
	switch req := req.(type) {
	case *kmsg.ShareFetchRequest:
		for _, t := range req.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					add(t.TopicID, p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	case *kmsg.ShareAcknowledgeRequest:
		for _, t := range req.Topics {
			for _, p := range t.Partitions {
				for _, b := range p.AcknowledgementBatches {
					add(t.TopicID, p.Partition, b.FirstOffset, b.LastOffset, b.AcknowledgeTypes)
				}
			}
		}
	}
	return batches
}
