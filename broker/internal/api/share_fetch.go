package api

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/broker/internal/share/inflight"
	"github.com/weirmq/weir/internal/sock"
)

// ShareFetch, versions 1 and 2. Transactions' markers are never acquired, where Kafka leaves them to the client.

const (
	// acquireRecordLimit is the acquire mode that holds to MaxRecords exactly.
	acquireRecordLimit = 1
	// maxShareFetchBytes is Kafka's default for fetch.max.bytes.
	maxShareFetchBytes = 55 << 20
)

func (s *Server) shareFetch(c *call, req *kmsg.ShareFetchRequest) error {
	c.conn.drain()
	request := c.shareRequest(req.GroupID, req.MemberID, req.ShareSessionEpoch, req.IsRenewAck)
	limit := c.fetchLimit()
	maxBytes := min(int(req.MaxBytes), int(limit), maxShareFetchBytes)
	request.Fetch = &share.Fetch{
		Connection:  &c.conn.shares,
		HungUp:      func() bool { return sock.HungUp(c.conn.socket) },
		MaxWait:     min(time.Duration(req.MaxWaitMillis)*time.Millisecond, s.limits.Idle/2),
		MinBytes:    min(int(req.MinBytes), maxBytes),
		MaxBytes:    maxBytes,
		MaxRecords:  int64(req.MaxRecords),
		BatchSize:   int64(req.BatchSize),
		RecordLimit: req.ShareAcquireMode == acquireRecordLimit,
	}
	if limit == 0 {
		request.Fetch.MaxRecords = 0 // a client that is over its quota may still acknowledge
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked := share.Partition{ID: meta.PartitionID{Topic: t.TopicID, Index: p.Partition}}
			for _, b := range p.AcknowledgementBatches {
				asked.Acknowledgements = append(asked.Acknowledgements, inflight.Acknowledgement{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes})
			}
			request.Partitions = append(request.Partitions, asked)
		}
	}
	for _, t := range req.ForgottenTopicsData {
		for _, index := range t.Partitions {
			request.Fetch.Forgotten = append(request.Fetch.Forgotten, meta.PartitionID{Topic: t.TopicID, Index: index})
		}
	}
	result := share.Result{Err: cmp.Or(c.refuseShareGroup(opRead, request.Group), checkShareFetch(req))}
	if result.Err == nil {
		result = s.shares.Serve(c.ctx, request)
	}
	defer result.Release()
	err := c.conn.writeShareFetch(c, req.Version, &result)
	if err != nil {
		result.Recall()
	}
	return err
}

func checkShareFetch(req *kmsg.ShareFetchRequest) *meta.Error {
	switch {
	case req.IsRenewAck && (req.MaxBytes != 0 || req.MinBytes != 0 || req.MaxRecords != 0 || req.MaxWaitMillis != 0):
		return meta.Errorf(kerr.InvalidRequest, "a fetch that renews locks must have 0 for its bytes, records and wait")
	case req.ShareAcquireMode < 0 || req.ShareAcquireMode > acquireRecordLimit:
		return meta.Errorf(kerr.InvalidRequest, "there is no acquire mode %d", req.ShareAcquireMode)
	}
	return nil
}

func (c *call) shareRequest(group, member *string, epoch int32, renewing bool) *share.Request {
	var none string
	return &share.Request{
		Group: *cmp.Or(group, &none), Member: *cmp.Or(member, &none), SessionEpoch: epoch, Renewing: renewing,
		MayRead: func(topic string) bool { return c.deniedReading(topic) == 0 },
	}
}

// byTopic returns the partitions of each topic, in the order in which the topics first appear.
func byTopic(partitions []*share.PartitionResult) (topics [][]*share.PartitionResult) {
	places := map[meta.UUID]int{}
	for _, p := range partitions {
		i, seen := places[p.ID.Topic]
		if !seen {
			i, places[p.ID.Topic] = len(topics), len(topics)
			topics = append(topics, nil)
		}
		topics[i] = append(topics[i], p)
	}
	return topics
}

// addForShare returns the leader to name for a partition: none, unless the client has come to the wrong broker.
func (l *leaderHints) addForShare(s *Server, id meta.PartitionID, moved bool) (leader, epoch int32) {
	if !moved {
		return 0, 0 // as in Kafka: clients read these only after such an error
	}
	topic, _ := s.replicas.TopicName(id.Topic) // a topic that is gone has no leader
	hint := s.leaderHint(replica.TopicPartition{Topic: topic, Partition: id.Index})
	if hint.broker == nil || hint.id == s.id {
		return -1, -1 // the latter is a leader that has yet to learn that it was replaced
	}
	l.add(hint)
	return hint.id, hint.epoch
}
