package failover

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
)

const (
	// maxRequestsAtOnce bounds the requests that one check has under way, and with it the batches in memory.
	maxRequestsAtOnce = 16

	latestOffset   = -1
	earliestOffset = -2
)

type partition struct {
	topic string
	index int32
}

func (p partition) String() string { return fmt.Sprintf("%s/%d", p.topic, p.index) }

// inParallel keeps the results in the order of the items.
func inParallel[Item, Result any](items []Item, work func(Item) Result) []Result {
	results := make([]Result, len(items))
	var group errgroup.Group
	group.SetLimit(maxRequestsAtOnce)
	for i, item := range items {
		group.Go(func() error {
			results[i] = work(item)
			return nil
		})
	}
	_ = group.Wait() // errors are results
	return results
}

// listOffsets asks each leader once, for all its partitions.
func listOffsets(ctx context.Context, cluster *upstream.Cluster, partitions []partition, timestamp int64) (map[partition]int64, error) {
	requests := map[int32]*kmsg.ListOffsetsRequest{}
	for _, p := range partitions {
		topic, known := cluster.Topic(p.topic)
		if !known || int(p.index) >= len(topic.Partitions) || topic.Partitions[p.index].Leader == upstream.NoLeader {
			return nil, fmt.Errorf("%s: %w", p, upstream.ErrNoLeader)
		}
		leader := topic.Partitions[p.index].Leader
		if requests[leader] == nil {
			requests[leader] = kmsg.NewPtrListOffsetsRequest()
		}
		request := requests[leader]
		if n := len(request.Topics); n == 0 || request.Topics[n-1].Topic != p.topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: p.topic})
		}
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition, asked.Timestamp = p.index, timestamp
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, asked)
	}
	offsets := map[partition]int64{}
	for leader, request := range requests {
		response, err := cluster.Request(ctx, leader, request)
		if err != nil {
			return nil, err
		}
		for _, topic := range response.(*kmsg.ListOffsetsResponse).Topics {
			for _, listed := range topic.Partitions {
				p := partition{topic.Topic, listed.Partition}
				if err := kerr.ErrorForCode(listed.ErrorCode); err != nil {
					return nil, fmt.Errorf("%s: %w", p, err)
				}
				offsets[p] = listed.Offset
			}
		}
	}
	if len(offsets) < len(partitions) {
		return nil, errors.New("a broker's response leaves out a partition")
	}
	return offsets, nil
}

// readBatches shows visit the batches that hold the offsets from one up to end, aborted ones too, until it returns false.
// It returns the offset after the last of them.
func readBatches(ctx context.Context, cluster *upstream.Cluster, p partition, from, end int64, visit func(wire.Batch) (bool, error)) (int64, error) {
	topic, known := cluster.Topic(p.topic)
	if !known {
		return from, kerr.UnknownTopicOrPartition
	}
	for from < end {
		fetched, err := cluster.Fetch(ctx, topic, p.index, from, upstream.FetchOptions{})
		if err != nil {
			return from, err
		}
		before := from
		for data := fetched.RecordBatches; from < end; {
			batch, rest, err := wire.ParseBatch(data)
			if errors.Is(err, wire.ErrShortBatch) {
				break
			}
			if err != nil {
				return from, err
			}
			more, err := visit(batch)
			if err != nil {
				return from, err
			}
			data, from = rest, max(from, batch.LastOffset()+1)
			if !more {
				return from, nil
			}
		}
		if from == before {
			return from, fmt.Errorf("the broker returned nothing at offset %d", from)
		}
	}
	return from, nil
}
