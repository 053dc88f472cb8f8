package api

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// Produce, versions 3 to 13. Unlike Kafka, a connection's next request is appended while earlier ones still wait
// for their replicas; the responses keep their order. A waiting write is failed with
// NOT_ENOUGH_REPLICAS_AFTER_APPEND as soon as too few replicas are in sync, and does not wait for its timeout.

const (
	firstZstdProduce    = 7
	firstTopicIDProduce = 13

	// maxApplyWait is how long a write waits for metadata that is being applied, before it is sent elsewhere.
	maxApplyWait = time.Second
)

// pendingProduce is a Produce request whose batches have been appended or refused.
type pendingProduce struct {
	call    *call
	resp    kmsg.ProduceResponse
	waiting []waitingWrite
}

type waitingWrite struct {
	write  *replica.Write
	name   replica.TopicPartition
	result *kmsg.ProduceResponseTopicPartition
}

func (s *Server) produce(c *call, req *kmsg.ProduceRequest) error {
	p := &pendingProduce{call: c}
	p.resp.Version, p.resp.Topics = req.Version, make([]kmsg.ProduceResponseTopic, len(req.Topics))
	var refused error
	verified := s.verifyProduce(c, req)
	for i := range req.Topics {
		topic, results := &req.Topics[i], &p.resp.Topics[i]
		results.Topic, results.TopicID = topic.Topic, topic.TopicID
		results.Partitions = make([]kmsg.ProduceResponseTopicPartition, len(topic.Partitions))
		for j, partition := range topic.Partitions {
			result := &results.Partitions[j]
			result.Default()
			result.Partition, result.BaseOffset = partition.Partition, -1
			one := replica.ProduceRequest{
				TopicPartition: replica.TopicPartition{Topic: topic.Topic, Partition: partition.Partition},
				TopicID:        topic.TopicID, Records: partition.Records, AcksAll: req.Acks == -1,
				Timeout: time.Duration(req.TimeoutMillis) * time.Millisecond,
			}
			write, err := s.appendBatch(c, req, &one, verified)
			if err != nil {
				refused = err
				s.failProduce(p, one.TopicPartition, result, err)
				result.LogStartOffset = s.logStartAfterRefusal(&one, result.ErrorCode)
				continue
			}
			p.waiting = append(p.waiting, waitingWrite{write, one.TopicPartition, result})
		}
	}
	p.resp.ThrottleMillis = c.throttleProduce(req.Acks)
	if req.Acks != 0 {
		return c.conn.queueResponse(p)
	}
	c.observeLatency()
	if refused != nil {
		// Hanging up is the only way to make a client that expects no response refresh its metadata.
		s.log.Warn("closed a connection whose acks=0 write failed", "client", c.host, "client_id", c.clientID, "error", refused)
		return errHangUp
	}
	return nil
}

func (s *Server) appendBatch(c *call, req *kmsg.ProduceRequest, one *replica.ProduceRequest, verified *verification) (*replica.Write, error) {
	if req.Acks < -1 || req.Acks > 1 {
		return nil, kerr.InvalidRequiredAcks
	}
	if req.Version >= firstTopicIDProduce {
		var err error
		one.Topic, err = s.replicas.TopicName(one.TopicID)
		if err != nil {
			return nil, err
		}
	}
	if refusal := c.refusal(opWrite, onTopic(one.Topic)); refusal != nil {
		return nil, refusal
	}
	if meta.IsInternal(one.Topic) {
		return nil, meta.Errorf(kerr.InvalidTopicException, "only brokers write to the internal topic %s", one.Topic)
	}
	if batch, _, err := wire.ParseBatch(one.Records); err == nil {
		if batch.Codec() == wire.CodecZstd && req.Version < firstZstdProduce {
			return nil, kerr.UnsupportedCompressionType
		}
		if batch.Transactional() {
			one.Guard, err = verified.guard(one.TopicPartition, batch)
			if err != nil {
				return nil, err
			}
		}
	}
	applying := s.replicas.Applying()
	write, err := s.replicas.Produce(one)
	if applying != nil && leaderMoved(replica.Code(err)) {
		// The client may know of an election or a new topic a moment before the replica does.
		select {
		case <-applying:
			return s.replicas.Produce(one)
		case <-time.After(maxApplyWait):
		case <-c.ctx.Done():
		}
	}
	return write, err
}

func (s *Server) failProduce(p *pendingProduce, name replica.TopicPartition, result *kmsg.ProduceResponseTopicPartition, err error) {
	result.ErrorCode = replica.Code(err)
	s.metrics.countError(kmsg.Produce, result.ErrorCode)
	if _, bare := err.(*kerr.Error); !bare { //nolint:errorlint // a wrapped one has more to say than its code
		result.ErrorMessage = kmsg.StringPtr(err.Error())
	}
	var refusal *log.Refusal
	if errors.As(err, &refusal) {
		s.log.Warn("refused a batch", "partition", name, "client", p.call.host, "client_id", p.call.clientID,
			"error", fmt.Sprintf("%s: %s", errorName(result.ErrorCode), refusal.Message))
		for _, r := range refusal.Records {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{
				RelativeOffset: r.Index, ErrorMessage: kmsg.StringPtr(r.Message),
			})
		}
	}
	if !leaderMoved(result.ErrorCode) {
		return
	}
	hint := s.leaderHint(name)
	result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = hint.id, hint.epoch
	for _, known := range p.resp.Brokers {
		if known.NodeID == hint.id {
			return
		}
	}
	if b := hint.broker; b != nil {
		p.resp.Brokers = append(p.resp.Brokers, kmsg.ProduceResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b)})
	}
}

// logStartAfterRefusal lets a producer whose batch the log has checked tell retention from loss. Otherwise it is -1.
func (s *Server) logStartAfterRefusal(one *replica.ProduceRequest, code int16) int64 {
	if _, rest, err := wire.ParseBatch(one.Records); err != nil || len(rest) > 0 {
		return -1
	}
	switch code {
	case kerr.InvalidRecord.Code, kerr.InvalidTimestamp.Code, kerr.OutOfOrderSequenceNumber.Code, kerr.InvalidProducerEpoch.Code:
		start, _ := s.replicas.ListOffset(one.TopicPartition, replica.AnyEpoch, replica.Earliest, false) // -1 after an error
		return start.Offset
	}
	return -1
}

func (p *pendingProduce) finished() bool {
	for _, w := range p.waiting {
		if !w.write.Finished() {
			return false
		}
	}
	return true
}

// appendResponse waits for the writes, and appends the response's frame.
func (p *pendingProduce) appendResponse(dst []byte) []byte {
	for _, w := range p.waiting {
		if err := w.write.Wait(p.call.ctx); err != nil {
			p.call.conn.server.failProduce(p, w.name, w.result, err)
			continue
		}
		w.result.BaseOffset, w.result.LogAppendTime = w.write.BaseOffset, w.write.LogAppendTime
		w.result.LogStartOffset = w.write.LogStartOffset
	}
	p.call.observeLatency()
	return wire.AppendResponse(dst, p.call.correlationID, &p.resp)
}
