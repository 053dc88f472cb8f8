package standby

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// The fleet's topics, which have one partition on each cluster. MirrorMaker leaves such names alone.
const (
	DecisionsTopic = "__weir_failover"
	ReportsTopic   = "__weir_failover_sidecars"
)

// IsFleetTopic reports whether a topic is one of those.
func IsFleetTopic(name string) bool { return name == DecisionsTopic || name == ReportsTopic }

const (
	fetchBytes = 1 << 20
	// Kafka's names for the ends of a partition.
	latestOffset, earliestOffset = -1, -2
)

var topicSettings = map[string]map[string]string{
	DecisionsTopic: {"cleanup.policy": "compact"},
	ReportsTopic:   {"cleanup.policy": "delete", "retention.ms": "86400000"},
}

var errLeftOut = errors.New("the broker's response leaves out the topic")

// topic is one of the fleet's topics on one cluster.
type topic struct {
	cluster *upstream.Cluster
	name    string
}

// locate asks the cluster for the topic. With create, it makes one that is missing.
func (t topic) locate(ctx context.Context, create bool) (*upstream.Topic, error) {
	for tries := 1; ; tries++ {
		found, err := t.cluster.Resolve(ctx, t.name, [16]byte{})
		missing := errors.Is(err, kerr.UnknownTopicOrPartition)
		if err == nil && (len(found.Partitions) == 0 || found.Partitions[0].Leader == upstream.NoLeader) {
			err = kerr.LeaderNotAvailable
		}
		if missing && create && tries == 1 {
			if err := t.create(ctx, false); err != nil {
				return nil, fmt.Errorf("making topic %s: %w", t.name, err)
			}
		}
		soon := missing && create || errors.Is(err, kerr.LeaderNotAvailable)
		if err == nil {
			return found, nil
		}
		if !soon || tries == 20 || !sleep(ctx, 25*time.Millisecond) {
			return nil, fmt.Errorf("topic %s: %w", t.name, err)
		}
	}
}

func (t topic) create(ctx context.Context, validateOnly bool) error {
	wanted := kmsg.CreateTopicsRequestTopic{Topic: t.name, NumPartitions: 1}
	for name, value := range topicSettings[t.name] {
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	live := 0
	for _, b := range t.cluster.Brokers() {
		if b.Live {
			live++
		}
	}
	wanted.ReplicationFactor = int16(min(live, 3)) // a cluster's default is often 1
	req := &kmsg.CreateTopicsRequest{
		Topics: []kmsg.CreateTopicsRequestTopic{wanted}, TimeoutMillis: int32(publishTimeout.Milliseconds()), ValidateOnly: validateOnly,
	}
	resp, err := t.cluster.Request(ctx, t.cluster.Controller(), req)
	if err != nil {
		return err
	}
	for _, made := range resp.(*kmsg.CreateTopicsResponse).Topics {
		if made.ErrorCode != kerr.TopicAlreadyExists.Code {
			return kerr.ErrorForCode(made.ErrorCode)
		}
	}
	return nil
}

// CheckTopics says why a cluster would not carry the fleet's decisions and reports. It changes nothing.
func CheckTopics(ctx context.Context, cluster *upstream.Cluster) error {
	resp, err := cluster.Metadata(ctx, &kmsg.MetadataRequest{
		Topics: []kmsg.MetadataRequestTopic{{Topic: new(DecisionsTopic)}, {Topic: new(ReportsTopic)}}, IncludeTopicAuthorizedOperations: true,
	})
	if err != nil {
		return err
	}
	for _, found := range resp.Topics {
		t := topic{cluster, *found.Topic}
		if err := t.check(ctx, found); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}

func (t topic) check(ctx context.Context, found kmsg.MetadataResponseTopic) error {
	switch {
	case found.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		if err := t.create(ctx, true); err != nil {
			return fmt.Errorf("it is missing, and the sidecar cannot make it: %w", err)
		}
	case found.ErrorCode != 0:
		return kerr.ErrorForCode(found.ErrorCode)
	case !t.cluster.MayRead(ctx, found):
		return errors.New("the sidecar may not read it")
	case !t.cluster.MayWrite(ctx, found):
		return errors.New("the sidecar may not write to it")
	}
	return nil
}

// append writes one record. A repeat does no harm, so it tries again while the leader is being found.
func (t topic) append(ctx context.Context, key string, value []byte) error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	batch := wire.NewBatch(wire.CodecGzip, []wire.Record{{Key: []byte(key), Value: value, Timestamp: time.Now().UnixMilli()}})
	for {
		found, err := t.locate(ctx, true)
		if err != nil {
			return err
		}
		resp, err := t.cluster.Request(ctx, found.Partitions[0].Leader, &kmsg.ProduceRequest{
			Acks: -1, TimeoutMillis: int32(publishTimeout.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{Topic: t.name, TopicID: found.ID, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}},
		})
		if err != nil {
			return err
		}
		topics := resp.(*kmsg.ProduceResponse).Topics
		if len(topics) == 0 || len(topics[0].Partitions) == 0 {
			return errLeftOut
		}
		err = kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
		if err == nil {
			return nil
		}
		if !kerr.IsRetriable(err) || !sleep(ctx, 100*time.Millisecond) {
			return fmt.Errorf("writing to %s: %w", t.name, err)
		}
	}
}

// reader reads a topic on a connection of its own, on which it may wait.
type reader struct {
	conn  *upstream.Conn
	topic *upstream.Topic
	next  int64
}

// open returns a reader from the first record since a timestamp, or from earliestOffset. The caller closes its conn.
func (t topic) open(ctx context.Context, since int64, create bool) (*reader, error) {
	found, err := t.locate(ctx, create)
	if err != nil {
		return nil, err
	}
	next, err := t.cluster.ListOffset(ctx, found, 0, since)
	if err == nil && next < 0 {
		next, err = t.cluster.ListOffset(ctx, found, 0, latestOffset)
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", t.name, err)
	}
	conn, err := t.cluster.Dial(ctx, found.Partitions[0].Leader)
	return &reader{conn, found, next}, err
}

// read visits the next records, for which it waits so long, and reports whether they were the last.
func (r *reader) read(ctx context.Context, wait time.Duration, visit func(*wire.Record)) (atEnd bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, wait+publishTimeout)
	defer cancel()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.FetchOffset, partition.PartitionMaxBytes = r.next, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.MinBytes, req.MaxBytes, req.MaxWaitMillis = 1, fetchBytes, int32(wait.Milliseconds())
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic.Name, TopicID: r.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := r.conn.Request(ctx, req)
	if err != nil {
		return false, err
	}
	topics := resp.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return false, errLeftOut
	}
	fetched := &topics[0].Partitions[0]
	if err := kerr.ErrorForCode(fetched.ErrorCode); err != nil {
		return false, fmt.Errorf("reading %s: %w", r.topic.Name, err)
	}
	for records := fetched.RecordBatches; ; {
		batch, rest, err := wire.ParseBatch(records)
		if err != nil { // a response may end inside a batch
			return r.next >= fetched.HighWatermark, nil
		}
		_ = batch.EachRecord(wire.MaxDecompressed, func(record *wire.Record) error { // what does not decode is no sidecar's
			visit(record)
			return nil
		})
		records, r.next = rest, max(r.next, batch.LastOffset()+1)
	}
}

// readAll visits the records since a timestamp. A topic that does not exist has none.
func (t topic) readAll(ctx context.Context, since int64, visit func(*wire.Record)) error {
	r, err := t.open(ctx, since, false)
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	if err != nil {
		return err
	}
	defer r.conn.Close()
	for atEnd := false; !atEnd && err == nil; {
		atEnd, err = r.read(ctx, 0, visit)
	}
	return err
}
