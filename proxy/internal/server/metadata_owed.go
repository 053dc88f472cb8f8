package server

// After a switch the active cluster may lack a topic, or some of its partitions, that clients know from the other.
// Producers that can be spooled go on seeing them, and no client's Metadata makes such a topic with a broker's defaults.

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// owed returns how clients have seen a topic, if the connection's principal knows it from the cluster that was left.
func (c *conn) owed(name string) (id [16]byte, partitions int, ok bool) {
	if c.producer.Left == nil {
		return id, 0, false
	}
	t, known := c.producer.Left.Topic(name)
	id, partitions, shown := c.server.opts.Standby.Shown(c.state, name)
	if !known || !shown || t.Internal {
		return id, 0, false
	}
	return id, min(partitions, len(t.Partitions)), true
}

// createNoOwedTopic takes the right to create topics from a request that names an owed one. Its other topics are asked for apart.
func (c *conn) createNoOwedTopic(ctx context.Context, req *kmsg.MetadataRequest) {
	if c.producer.Left == nil || !req.AllowAutoTopicCreation {
		return
	}
	others := kmsg.MetadataRequest{AllowAutoTopicCreation: true}
	for _, t := range req.Topics {
		if t.Topic == nil {
			continue
		}
		if _, exists := c.cluster.Topic(*t.Topic); exists {
			continue
		}
		if _, _, owed := c.owed(*t.Topic); owed {
			req.AllowAutoTopicCreation = false
		} else {
			others.Topics = append(others.Topics, t)
		}
	}
	if !req.AllowAutoTopicCreation && len(others.Topics) > 0 {
		ctx, cancel := context.WithTimeout(ctx, ownResponseAfter)
		defer cancel()
		_, _ = c.cluster.Metadata(ctx, &others) // the request itself shows what came of it
	}
}

// showOwed adds the owed topics and partitions that ride out an outage, under any leader: Produce is routed whichever port it comes in on.
func (c *conn) showOwed(req *kmsg.MetadataRequest, resp *kmsg.MetadataResponse, ridesOut func(string) bool) {
	if c.producer.Left == nil {
		return
	}
	if len(resp.Brokers) == 0 { // the active cluster has never been seen
		for _, b := range c.producer.Left.Brokers() {
			resp.Brokers = append(resp.Brokers, describeBroker(b))
		}
	}
	if req.Topics == nil {
		for _, t := range c.producer.Left.Topics() {
			_, exists := c.cluster.Topic(t.Name)
			if _, _, owed := c.owed(t.Name); owed && !exists && ridesOut(t.Name) {
				lacking := kmsg.NewMetadataResponseTopic()
				lacking.Topic, lacking.ErrorCode = &t.Name, kerr.UnknownTopicOrPartition.Code
				resp.Topics = append(resp.Topics, lacking)
			}
		}
	}
	lackingCodes := []int16{kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.LeaderNotAvailable.Code}
	for i := range resp.Topics {
		t := &resp.Topics[i]
		name, _ := c.server.opts.Standby.TopicName(t.TopicID)
		if t.Topic != nil && *t.Topic != "" {
			name = *t.Topic
		}
		id, partitions, owed := c.owed(name)
		lacking := slices.Contains(lackingCodes, t.ErrorCode) && len(t.Partitions) == 0
		if !owed || len(resp.Brokers) == 0 || t.ErrorCode != 0 && !lacking || len(t.Partitions) >= partitions || !ridesOut(name) {
			continue
		}
		if lacking {
			t.ErrorCode, t.Topic, t.TopicID = 0, &name, id
		}
		leader := slices.MinFunc(resp.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return int(a.NodeID - b.NodeID) }).NodeID
		for p := len(t.Partitions); p < partitions; p++ {
			t.Partitions = append(t.Partitions, kmsg.MetadataResponseTopicPartition{
				Partition: int32(p), Leader: leader, Replicas: []int32{leader}, ISR: []int32{leader},
			})
		}
	}
}

// knownCluster is the active cluster or, while nothing is known of that, the one that was left.
func (c *conn) knownCluster() *upstream.Cluster {
	if c.producer.Left != nil && c.cluster.Versions() == nil {
		return c.producer.Left
	}
	return c.cluster
}

// clusterWith returns the cluster whose settings count for a topic: the active one, unless only the one that was left has it.
func (s *Server) clusterWith(principal, topic string) *upstream.Cluster {
	active := s.opts.Principals.For(principal)
	if s.opts.Standby == nil {
		return active
	}
	state := s.opts.Standby.State()
	if _, exists := active.Topic(topic); exists || state.Number == 0 {
		return active
	}
	left := s.opts.Principals.On(state.Active().Other(), principal)
	if _, exists := left.Topic(topic); exists {
		return left
	}
	return active
}
