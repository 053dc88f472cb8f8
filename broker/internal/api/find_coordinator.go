package api

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/txn"
)

// FindCoordinator, versions 0 to 6. A share group has its state with its group coordinator, so no key is of type
// share. The first request makes the coordinator's topic and, unlike in Kafka, waits for it.

// topicCreationWait is how long a request waits for the controller to make an internal topic.
const topicCreationWait = 3 * time.Second

// coordinatorKinds has, for each type of key, the topic behind it and the resource that the key names.
var coordinatorKinds = map[int8]struct {
	topic    func(*meta.Image) meta.NewTopic
	resource func(key string) meta.Resource
}{
	0: {group.NewTopic, onGroup},
	1: {txn.NewTopic, onTransaction},
}

func (s *Server) findCoordinator(c *call, req *kmsg.FindCoordinatorRequest) kmsg.Response {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	kind, served := coordinatorKinds[req.CoordinatorType]
	// The topic is made only for a caller who may ask.
	ensureTopic := sync.OnceValues(func() (string, *meta.Error) { return s.ensureTopic(c.ctx, kind.topic(s.controller.Image())) })
	find := func(key string) (*meta.Broker, *meta.Error) {
		if !served {
			return nil, meta.Errorf(kerr.InvalidRequest, "there is no coordinator of type %d", req.CoordinatorType)
		}
		if refusal := c.refusal(opDescribe, kind.resource(key)); refusal != nil {
			return nil, refusal
		}
		topic, refusal := ensureTopic()
		if refusal != nil {
			return nil, refusal
		}
		return coordinatorOf(s.controller.Image(), coord.Topic(topic), key)
	}
	resp := kmsg.NewPtrFindCoordinatorResponse()
	for _, key := range keys {
		found := kmsg.FindCoordinatorResponseCoordinator{Key: key, NodeID: -1, Port: -1}
		broker, refusal := find(key)
		found.ErrorCode, found.ErrorMessage = refusal.Wire()
		if refusal == nil {
			found.NodeID, found.Host, found.Port = broker.ID, broker.Host, broker.Port
		}
		resp.Coordinators = append(resp.Coordinators, found)
	}
	if req.Version < 4 {
		only := resp.Coordinators[0]
		resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = only.ErrorCode, only.ErrorMessage, only.NodeID, only.Host, only.Port
	}
	return resp
}

// ensureTopic makes a coordinator's topic if need be, and returns its name.
func (s *Server) ensureTopic(ctx context.Context, topic meta.NewTopic) (string, *meta.Error) {
	ctx, cancel := context.WithTimeout(ctx, topicCreationWait)
	defer cancel()
	if err := s.controller.EnsureTopic(ctx, topic); err != nil {
		s.log.Warn("cannot make a coordinator's topic", "topic", topic.Name, "error", err)
		return "", meta.Errorf(kerr.CoordinatorNotAvailable, "cannot make %s: %v", topic.Name, err)
	}
	return topic.Name, nil
}

func coordinatorOf(image *meta.Image, topic coord.Topic, key string) (*meta.Broker, *meta.Error) {
	if leader := topic.Leader(image, topic.PartitionFor(image, key)); image.Live(leader) {
		return image.Brokers[leader], nil
	}
	return nil, meta.Errorf(kerr.CoordinatorNotAvailable, "its partition of %s has no leader", topic)
}
