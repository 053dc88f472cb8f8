package txn

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// Markers writes the ends of transactions into the partitions that this broker leads.
type Markers struct {
	BrokerID int32
	Replicas *replica.Manager
	Groups   *group.Coordinator
	Peers    *interbroker.Client
}

// Send has a broker, this one or another, write markers.
func (m *Markers) Send(ctx context.Context, broker int32, req *kmsg.WriteTxnMarkersRequest) (*kmsg.WriteTxnMarkersResponse, error) {
	if broker == m.BrokerID {
		return m.Write(ctx, req), nil
	}
	resp, err := m.Peers.Request(ctx, broker, req)
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.WriteTxnMarkersResponse), nil
}

// Write handles WriteTxnMarkers. It appends every marker before it waits for
// any, so that they are replicated together.
func (m *Markers) Write(ctx context.Context, req *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	resp := kmsg.NewPtrWriteTxnMarkersResponse()
	var offsets, waits []func()
	for _, asked := range req.Markers {
		marker := markerOf(&asked)
		written := kmsg.WriteTxnMarkersResponseMarker{ProducerID: asked.ProducerID}
		for _, topic := range asked.Topics {
			partitions := make([]kmsg.WriteTxnMarkersResponseMarkerTopicPartition, len(topic.Partitions))
			written.Topics = append(written.Topics, kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: topic.Topic, Partitions: partitions})
			for i, leaderEpoch := range leaderEpochsOf(&topic) {
				number := topic.Partitions[i]
				tp, response := replica.TopicPartition{Topic: topic.Topic, Partition: number}, &partitions[i]
				response.Partition = number
				switch {
				case marker.ProducerID < 0 || marker.ProducerEpoch < 0 || tp.Topic == meta.TransactionsTopic:
					response.ErrorCode = kerr.InvalidRequest.Code
				case tp.Topic == meta.OffsetsTopic:
					offsets = append(offsets, func() { response.ErrorCode = m.completeOffsets(ctx, tp, leaderEpoch, marker) })
				default:
					write, err := m.Replicas.AppendMarker(tp, leaderEpoch, marker)
					response.ErrorCode = replica.Code(err)
					if err == nil {
						waits = append(waits, func() { response.ErrorCode = replica.Code(write.Wait(ctx)) })
					}
				}
			}
		}
		resp.Markers = append(resp.Markers, written)
	}
	for _, finish := range append(offsets, waits...) {
		finish()
	}
	return resp
}

// completeOffsets goes through the group coordinator, whose memory must follow its log.
func (m *Markers) completeOffsets(ctx context.Context, tp replica.TopicPartition, sentUnder int32, marker log.Marker) int16 {
	batch := log.PrepareMarker(marker, time.Now()).Batch()
	err := m.Groups.Complete(ctx, tp.Partition, batch, func(leaderEpoch int32, _ wire.Batch) (coord.Commit, error) {
		if sentUnder != replica.AnyEpoch && sentUnder != leaderEpoch {
			return nil, kerr.NotLeaderForPartition
		}
		return m.Replicas.AppendMarker(tp, leaderEpoch, marker)
	})
	switch err {
	case nil:
		return 0
	case kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable:
		return kerr.NotLeaderForPartition.Code
	}
	return err.Code
}
