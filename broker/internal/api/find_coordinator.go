package api

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/meta"
)

// FindCoordinator, versions 0 to 6, without share groups. The first request makes the coordinator's topic and,
// unlike in Kafka, waits for it.

// topicCreationWait is how long a request waits for the controller to make an internal topic.
const topicCreationWait = 3 * time.Second

// coordinatorTopics describes the topic behind each type of key.
var coordinatorTopics = map[int8]func(*meta.Image) meta.NewTopic{
	0: group.NewTopic,
}

func (s *Server) findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	name, refusal := s.coordinatorTopic(c.ctx, req.CoordinatorType)
	image := s.controller.Image()
	resp := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range keys {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		if refusal != nil {
			found.ErrorCode, found.ErrorMessage = refusal.Wire()
		} else if broker := coordinatorOf(image, name, key); broker != nil {
			found.NodeID, found.Host, found.Port = broker.ID, broker.Host, broker.Port
		} else {
			found.ErrorCode, found.ErrorMessage = meta.Errorf(kerr.CoordinatorNotAvailable, "its partition of %s has no leader", name).Wire()
		}
		resp.Coordinators = append(resp.Coordinators, found)
	}
	if req.Version < 4 {
		only := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = only.ErrorCode, only.ErrorMessage, only.NodeID, only.Host, only.Port
	}
	return resp
}

// coordinatorTopic names the topic for a type of key, and makes it if need be.
func (s *Server) coordinatorTopic(ctx context.Context, keyType int8) (string, *meta.Error) {
	describe := coordinatorTopics[keyType]
	if describe == nil {
		return "", meta.Errorf(kerr.InvalidRequest, "there is no coordinator of type %d", keyType)
	}
	ctx, cancel := context.WithTimeout(ctx, topicCreationWait)
	defer cancel()
	topic := describe(s.controller.Image())
	if err := s.controller.EnsureTopic(ctx, topic); err != nil {
		s.log.Warn("cannot make a coordinator's topic", "topic", topic.Name, "error", err)
		return "", meta.Errorf(kerr.CoordinatorNotAvailable, "cannot make %s: %v", topic.Name, err)
	}
	return topic.Name, nil
}

// coordinatorOf returns nil while the key's partition has no live leader.
func coordinatorOf(image *meta.Image, topic, key string) *meta.Broker {
	t := image.Topics[topic]
	if t == nil {
		return nil
	}
	if leader := t.Partitions[coord.PartitionFor(key, len(t.Partitions))].Leader; image.Live(leader) {
		return image.Brokers[leader]
	}
	return nil
}
