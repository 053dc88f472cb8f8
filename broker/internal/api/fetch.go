package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
)

// Fetch, versions 4 to 18. An incremental session belongs to its connection and ends with it. A follower
// serves only consumers that name a rack. Followers are served on the peer port alone.

const firstReplicaStateFetch = 15

func (s *Server) fetch(c *call, req *kmsg.FetchRequest) error {
	conn := c.conn
	conn.drain()
	follower := req.ReplicaID
	if req.Version >= firstReplicaStateFetch {
		follower = req.ReplicaState.ID
	}
	follower = max(follower, noPeer)
	if follower != conn.peer {
		s.log.Warn("refused a fetch that poses as another kind of reader", "client", c.host, "client_id", c.clientID, "replica_id", follower)
		return conn.writeFetch(c, req.Version, refuseFetch(req, kerr.ClusterAuthorizationFailed), 0)
	}
	if conn.session == nil {
		conn.session = s.replicas.NewSession(follower)
	}
	if err := conn.session.Begin(req, func(topic string) bool { return c.denied(opRead, onTopic(topic)) == 0 }); err != nil {
		s.metrics.countError(kmsg.Fetch, replica.Code(err))
		return conn.writeFetch(c, req.Version, &replica.FetchResult{}, replica.Code(err))
	}
	limit := c.fetchLimit()
	if limit == 0 {
		return conn.writeFetch(c, req.Version, conn.session.Throttled(), 0)
	}
	conn.session.Limit(int(limit))
	result := conn.awaitRecords(c, time.Duration(req.MaxWaitMillis)*time.Millisecond)
	defer result.Release()
	return conn.writeFetch(c, req.Version, &result, 0)
}

func (c *connection) awaitRecords(to *call, wait time.Duration) replica.FetchResult {
	result, ready := c.session.Collect(wait <= 0)
	if ready {
		return result
	}
	// Half the idle limit leaves time to write the response.
	wait = min(wait, c.server.limits.Idle/2)
	if c.fetchTimer == nil {
		c.fetchTimer = time.NewTimer(wait)
	} else {
		c.fetchTimer.Reset(wait)
	}
	defer c.fetchTimer.Stop()
	for !ready {
		final := true
		select {
		case <-c.session.Wake():
			final = false
		case <-c.fetchTimer.C:
		case <-to.ctx.Done():
		}
		result, ready = c.session.Collect(final)
	}
	return result
}

func refuseFetch(req *kmsg.FetchRequest, err error) *replica.FetchResult {
	var result replica.FetchResult
	for _, topic := range req.Topics {
		for _, partition := range topic.Partitions {
			result.Partitions = append(result.Partitions, replica.PartitionResult{
				TopicPartition: replica.TopicPartition{Topic: topic.Topic, Partition: partition.Partition},
				TopicID:        topic.TopicID, Err: err, Start: -1, LastStable: -1, HighWatermark: -1,
			})
		}
	}
	return &result
}
