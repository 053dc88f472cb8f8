package server

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// outageStep responds with a retriable error for a broker that cannot be reached.
type outageStep struct{}

func (outageStep) sees(kmsg.Key) bool { return true }

func (outageStep) handle(r request) (kmsg.Response, error) {
	c, start := r.conn, time.Now()
	var resp kmsg.Response
	cause := c.cluster.Health()
	// In a known outage telemetry is not tried, since a producer's batches would wait behind it.
	skipped := cause != nil && isTelemetry(r.api())
	if !skipped {
		resp, cause = r.next()
	}
	if cause == nil || errors.As(cause, new(fault)) || errors.Is(cause, errClientGone) || errors.Is(cause, errCutShort) {
		return resp, cause
	}
	c.cluster.Refresh()
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	if !isTelemetry(r.api()) { // whose responses say when to ask again
		if err := c.pause(outagePace - time.Since(start)); err != nil {
			return nil, err
		}
	}
	resp = c.standInCoordinator(req)
	if resp == nil {
		resp = unavailable(req)
	}
	if resp == nil {
		return nil, fault{"no_broker", fmt.Errorf("relaying %s: %w", r.api().Name(), cause)}
	}
	c.server.metrics.ownResponses.WithLabelValues("unavailable").Inc()
	c.server.noisy.Debug("responded for a broker that cannot be reached", "api", r.api().Name(), "broker", c.broker, "error", cause)
	return resp, nil
}

// The versions of FindCoordinator at which kafkajs and Sarama ask, as they are shipped.
const kafkajsFindCoordinator, saramaFindCoordinator = 2, 3

// standInCoordinator names some broker as a group's coordinator to kafkajs and Sarama, and returns nil for other requests.
// If the guess is wrong, that broker says so once it is back. Both fare better with errors from a coordinator than from FindCoordinator:
//   - A kafkajs consumer restarts after the first kind, and stops for good after ten seconds of the second.
//   - Sarama ends its session after a few seconds of the first kind, as at a dead broker, and after 50 s of the second. By then
//     its group has dropped it, so it would read on when the cluster returns, fail to commit, and read the same records again.
func (c *conn) standInCoordinator(req kmsg.Request) kmsg.Response {
	const group = 0
	find, ok := req.(*kmsg.FindCoordinatorRequest)
	if !ok || find.Version < kafkajsFindCoordinator || find.Version > saramaFindCoordinator || find.CoordinatorType != group {
		return nil
	}
	for _, b := range c.cluster.Brokers() {
		if b.Live {
			return &kmsg.FindCoordinatorResponse{Version: find.Version, NodeID: b.ID, Host: b.Host, Port: b.Port}
		}
	}
	return nil
}

// unavailable returns the retriable error that stands in for the response of a broker
// that cannot be reached, or nil if the API has no way to say so. Closing the
// connection instead would make a producer that shares it send its batches again.
func unavailable(req kmsg.Request) kmsg.Response {
	resp := req.ResponseKind()
	if partitionsUnavailable(req, resp) || coordinatorUnavailable(req, resp) || telemetryUnavailable(req, resp) {
		return resp
	}
	code := kerr.RequestTimedOut.Code
	switch req.(type) {
	case kmsg.GroupCoordinatorRequest, kmsg.TxnCoordinatorRequest, *kmsg.ListGroupsRequest, *kmsg.ListTransactionsRequest,
		*kmsg.ConsumerGroupHeartbeatRequest, *kmsg.ShareGroupHeartbeatRequest, *kmsg.StreamsGroupHeartbeatRequest:
		code = kerr.CoordinatorNotAvailable.Code
	case *kmsg.ShareFetchRequest, *kmsg.ShareAcknowledgeRequest:
		return nil // their sessions end with the connection
	}
	field := reflect.ValueOf(resp).Elem().FieldByName("ErrorCode")
	if !field.IsValid() {
		return nil
	}
	without := string(resp.AppendTo(nil))
	field.SetInt(int64(code))
	if string(resp.AppendTo(nil)) == without { // this version has no such field
		return nil
	}
	return resp
}

// partitionsUnavailable sends a consumer to look for the leader again.
func partitionsUnavailable(req kmsg.Request, into kmsg.Response) bool {
	code := kerr.NotLeaderForPartition.Code
	switch req := req.(type) {
	case *kmsg.FetchRequest:
		resp := into.(*kmsg.FetchResponse)
		if req.Version >= 7 && req.SessionEpoch > 0 {
			// An incremental fetch does not name its partitions. This makes the next one do so.
			resp.ErrorCode = kerr.FetchSessionIDNotFound.Code
			return true
		}
		for _, t := range req.Topics {
			topic := kmsg.FetchResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				partition := kmsg.NewFetchResponseTopicPartition()
				partition.Partition, partition.ErrorCode, partition.HighWatermark = p.Partition, code, -1
				partition.RecordBatches = []byte{}
				topic.Partitions = append(topic.Partitions, partition)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.ListOffsetsRequest:
		resp := into.(*kmsg.ListOffsetsResponse)
		for _, t := range req.Topics {
			topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				partition := kmsg.NewListOffsetsResponseTopicPartition()
				partition.Partition, partition.ErrorCode = p.Partition, code
				topic.Partitions = append(topic.Partitions, partition)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.OffsetForLeaderEpochRequest:
		resp := into.(*kmsg.OffsetForLeaderEpochResponse)
		for _, t := range req.Topics {
			topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				partition := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
				partition.Partition, partition.ErrorCode = p.Partition, code
				topic.Partitions = append(topic.Partitions, partition)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	default:
		return false
	}
	return true
}

// coordinatorUnavailable covers the coordinators' APIs whose errors are not, or not always, at the top.
func coordinatorUnavailable(req kmsg.Request, into kmsg.Response) bool {
	code := kerr.CoordinatorNotAvailable.Code
	switch req := req.(type) {
	case *kmsg.FindCoordinatorRequest:
		resp := into.(*kmsg.FindCoordinatorResponse)
		resp.ErrorCode, resp.NodeID, resp.Port = code, -1, -1
		for _, key := range req.CoordinatorKeys {
			resp.Coordinators = append(resp.Coordinators, kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1, ErrorCode: code})
		}
	case *kmsg.OffsetFetchRequest:
		resp := into.(*kmsg.OffsetFetchResponse)
		resp.ErrorCode = code
		for _, g := range req.Groups {
			resp.Groups = append(resp.Groups, kmsg.OffsetFetchResponseGroup{Group: g.Group, ErrorCode: code})
		}
		for _, t := range req.Topics {
			topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: p, Offset: -1, LeaderEpoch: -1, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	case *kmsg.OffsetCommitRequest:
		resp := into.(*kmsg.OffsetCommitResponse)
		for _, t := range req.Topics {
			topic := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	default:
		return false
	}
	return true
}
