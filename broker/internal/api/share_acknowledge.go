package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// ShareAcknowledge, versions 1 and 2.

func (s *Server) shareAcknowledge(c *call, req *kmsg.ShareAcknowledgeRequest) kmsg.Response {
	request := c.shareRequest(req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked := share.Partition{ID: meta.PartitionID{Topic: t.TopicID, Index: p.Partition}}
			for _, b := range p.AcknowledgementBatches {
				asked.Acknowledgements = append(asked.Acknowledgements, inflight.Acknowledgement{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes})
			}
			request.Partitions = append(request.Partitions, asked)
		}
	}
	result := share.Result{Err: c.refuseShareGroup(opRead, request.Group)}
	if result.Err == nil {
		result = s.shares.Serve(c.ctx, request)
	}

	resp := &kmsg.ShareAcknowledgeResponse{AcquisitionLockTimeoutMillis: int32(result.LockDuration.Milliseconds())}
	resp.ErrorCode, resp.ErrorMessage = result.Err.Wire()
	var leaders leaderHints
	for _, partitions := range byTopic(result.Partitions) {
		topic := kmsg.ShareAcknowledgeResponseTopic{TopicID: partitions[0].ID.Topic}
		for _, p := range partitions {
			each := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: p.ID.Index}
			each.ErrorCode, each.ErrorMessage = p.AcknowledgeErr.Wire()
			each.CurrentLeader.LeaderID, each.CurrentLeader.LeaderEpoch = leaders.addForShare(s, p.ID, leaderMoved(each.ErrorCode))
			s.metrics.countError(kmsg.ShareAcknowledge, each.ErrorCode)
			topic.Partitions = append(topic.Partitions, each)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	for _, l := range leaders {
		resp.NodeEndpoints = append(resp.NodeEndpoints, kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: l.id, Host: l.broker.Host, Port: l.broker.Port, Rack: rackOf(l.broker)})
	}
	return resp
}
