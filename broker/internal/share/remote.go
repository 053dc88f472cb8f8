package share

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// Between brokers, a claim is a ReadShareGroupState and a write a WriteShareGroupState. Kafka's fields lack the owner
// and the epochs, so a state travels whole in a tagged field of its partition. Each topic entry has one partition,
// and a response has the order of its request.

const stateTag = 10_000

var errMismatch = errors.New("the coordinator's response does not match the request")

func stateIn(tags *kmsg.Tags) (*inflight.Stored, error) {
	var encoded []byte
	tags.Each(func(tag uint32, content []byte) {
		if tag == stateTag {
			encoded = content
		}
	})
	return inflight.Decode(encoded)
}

func (m *Manager) askRemote(ctx context.Context, coordinator int32, op operation, groupID string, states []group.ShareState) error {
	var req kmsg.Request
	if op == claiming {
		req = claimRequest(groupID, states)
	} else {
		req = writeRequest(groupID, states)
	}
	response, err := m.options.Peers.Request(ctx, coordinator, req)
	switch resp := response.(type) {
	case *kmsg.ReadShareGroupStateResponse:
		return readClaims(resp, states)
	case *kmsg.WriteShareGroupStateResponse:
		return readWrites(resp, states)
	}
	return err
}

func claimRequest(groupID string, states []group.ShareState) *kmsg.ReadShareGroupStateRequest {
	req := &kmsg.ReadShareGroupStateRequest{GroupID: groupID}
	for _, s := range states {
		p := kmsg.ReadShareGroupStateRequestTopicPartition{Partition: s.ID.Index, LeaderEpoch: s.Stored.LeaderEpoch}
		req.Topics = append(req.Topics, kmsg.ReadShareGroupStateRequestTopic{TopicID: s.ID.Topic, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{p}})
	}
	return req
}

func writeRequest(groupID string, states []group.ShareState) *kmsg.WriteShareGroupStateRequest {
	req := &kmsg.WriteShareGroupStateRequest{GroupID: groupID}
	for _, s := range states {
		p := kmsg.WriteShareGroupStateRequestTopicPartition{Partition: s.ID.Index}
		p.UnknownTags.Set(stateTag, s.Stored.AppendTo(nil))
		req.Topics = append(req.Topics, kmsg.WriteShareGroupStateRequestTopic{TopicID: s.ID.Topic, Partitions: []kmsg.WriteShareGroupStateRequestTopicPartition{p}})
	}
	return req
}

// takeCode gives a state the coordinator's verdict on it. Any other error is one of the whole exchange.
func takeCode(s *group.ShareState, code int16) error {
	switch err := kerr.TypedErrorForCode(code); err {
	case nil, kerr.FencedLeaderEpoch, kerr.FencedStateEpoch, kerr.UnknownTopicOrPartition:
		s.Err = err
		return nil
	default:
		return err
	}
}

func readClaims(resp *kmsg.ReadShareGroupStateResponse, states []group.ShareState) error {
	for i := range states {
		if i >= len(resp.Topics) || len(resp.Topics[i].Partitions) != 1 {
			return errMismatch
		}
		p := &resp.Topics[i].Partitions[0]
		err := takeCode(&states[i], p.ErrorCode)
		if p.ErrorCode == 0 {
			states[i].Stored, err = stateIn(&p.UnknownTags)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readWrites(resp *kmsg.WriteShareGroupStateResponse, states []group.ShareState) error {
	for i := range states {
		if i >= len(resp.Topics) || len(resp.Topics[i].Partitions) != 1 {
			return errMismatch
		}
		if err := takeCode(&states[i], resp.Topics[i].Partitions[0].ErrorCode); err != nil {
			return err
		}
	}
	return nil
}

// codeOf is the error code for one state of an exchange that ended with err.
func codeOf(s group.ShareState, err error) int16 {
	if err == nil && s.Err != nil {
		return s.Err.Code
	}
	return replica.Code(err)
}

// ServeClaim handles another broker's ReadShareGroupState. Every partition gets refusal, if that is not nil.
func (m *Manager) ServeClaim(ctx context.Context, req *kmsg.ReadShareGroupStateRequest, refusal error) *kmsg.ReadShareGroupStateResponse {
	var states []group.ShareState
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			states = append(states, group.ShareState{ID: meta.PartitionID{Topic: t.TopicID, Index: p.Partition}, Stored: &inflight.Stored{LeaderEpoch: p.LeaderEpoch}})
		}
	}
	err := refusal
	if err == nil {
		err = m.askLocal(ctx, claiming, req.GroupID, states)
	}
	resp := &kmsg.ReadShareGroupStateResponse{}
	for _, s := range states {
		p := kmsg.ReadShareGroupStateResponseTopicPartition{Partition: s.ID.Index, ErrorCode: codeOf(s, err)}
		if p.ErrorCode == 0 {
			p.UnknownTags.Set(stateTag, s.Stored.AppendTo(nil))
		}
		resp.Topics = append(resp.Topics, kmsg.ReadShareGroupStateResponseTopic{TopicID: s.ID.Topic, Partitions: []kmsg.ReadShareGroupStateResponseTopicPartition{p}})
	}
	return resp
}

// ServeWrite is ServeClaim for a WriteShareGroupState.
func (m *Manager) ServeWrite(ctx context.Context, req *kmsg.WriteShareGroupStateRequest, refusal error) *kmsg.WriteShareGroupStateResponse {
	var states []group.ShareState
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			stored, err := stateIn(&p.UnknownTags)
			if err != nil && refusal == nil {
				refusal = kerr.InvalidRequest
			}
			states = append(states, group.ShareState{ID: meta.PartitionID{Topic: t.TopicID, Index: p.Partition}, Stored: stored})
		}
	}
	err := refusal
	if err == nil {
		err = m.askLocal(ctx, writing, req.GroupID, states)
	}
	resp := &kmsg.WriteShareGroupStateResponse{}
	for _, s := range states {
		p := kmsg.WriteShareGroupStateResponseTopicPartition{Partition: s.ID.Index, ErrorCode: codeOf(s, err)}
		resp.Topics = append(resp.Topics, kmsg.WriteShareGroupStateResponseTopic{TopicID: s.ID.Topic, Partitions: []kmsg.WriteShareGroupStateResponseTopicPartition{p}})
	}
	return resp
}
