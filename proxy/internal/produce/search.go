package produce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/upstream"
	"github.com/weirmq/weir/internal/wire"
)

const (
	maxSearchBytes = 512 << 20
	fetchBytes     = 1 << 20
	fetchTimeout   = 10 * time.Second
	// clockSlack covers retries and the broker's clock, on a topic that sets its own timestamps.
	clockSlack = 10 * time.Minute

	latestOffset   = -1
	earliestOffset = -2
)

var errNoPartition = errors.New("the broker's answer leaves out the partition")

// unknowable is a reason why the log cannot say, now or later, whether it holds a batch.
type unknowable string

func (u unknowable) Error() string { return string(u) }

// logReader reads one partition from its leader.
type logReader struct {
	cluster *upstream.Cluster
	topic   *upstream.Topic
	index   int32
}

func (d *driver) Search(id store.Identity, since time.Time, done func(delivery.Sighting)) {
	d.look(id.Scope, done, func(ctx context.Context, r logReader) (wire.Batch, error) { return r.search(ctx, id, since) })
}

func (d *driver) ReadBack(offset int64, done func(delivery.Sighting)) {
	d.look(d.Scope(), done, func(ctx context.Context, r logReader) (wire.Batch, error) {
		records, err := r.fetch(ctx, offset)
		if err != nil {
			return nil, err
		}
		b, _, err := wire.ParseBatch(records)
		if err != nil || b.BaseOffset() != offset || b.Count() != b.LastOffsetDelta()+1 {
			return nil, unknowable("the log no longer has the whole batch")
		}
		return b, nil
	})
}

// look runs read in the background, and sorts its result: a nil batch with no error is absent.
func (d *driver) look(scope store.Scope, done func(delivery.Sighting), read func(context.Context, logReader) (wire.Batch, error)) {
	d.background(func(ctx context.Context) func() {
		var found wire.Batch
		t, err := d.resolve(ctx, &scope)
		if err == nil {
			found, err = read(ctx, logReader{d.engine.cluster, t, d.partition.Index})
		}
		seen := delivery.Sighting{Result: delivery.Found, Batch: found}
		switch {
		case err == nil && found == nil, errors.Is(err, errRemade):
			seen.Result = delivery.Absent
		case errors.As(err, new(unknowable)):
			seen.Result, seen.Why = delivery.Unknowable, err.Error()
		case err != nil:
			seen.Result, seen.Why = delivery.Unreachable, err.Error()
		}
		return func() { done(seen) }
	})
}

// searchRange returns the offsets between which the batch can lie, and whether the log still begins before them.
func (r logReader) searchRange(ctx context.Context, id store.Identity, since time.Time) (from, end int64, whole bool, err error) {
	first, err := r.offsetAt(ctx, earliestOffset)
	if err != nil {
		return 0, 0, false, err
	}
	if end, err = r.offsetAt(ctx, latestOffset); err != nil {
		return 0, 0, false, err
	}
	if millis := since.Add(-clockSlack).UnixMilli(); millis > 0 {
		if from, err = r.offsetAt(ctx, millis); err != nil {
			return 0, 0, false, err
		}
		if from < 0 {
			from = end
		}
		from-- // to notice if compaction has been at the edge
	}
	if id.From <= end {
		from = max(from, id.From)
	}
	return max(from, first), end, from >= first || first == 0, nil
}

// search scans the part of the log where the batch can be. It may call it absent only if that part is whole.
func (r logReader) search(ctx context.Context, id store.Identity, since time.Time) (wire.Batch, error) {
	from, end, whole, err := r.searchRange(ctx, id, since)
	if err != nil {
		return nil, err
	}
	for read := 0; from < end; {
		records, err := r.fetch(ctx, from)
		if err != nil {
			return nil, err
		}
		if read += len(records); read > maxSearchBytes {
			return nil, unknowable(fmt.Sprintf("it is not in the first %d MiB of the log where it could be", maxSearchBytes>>20))
		}
		before := from
		for {
			b, rest, err := wire.ParseBatch(records)
			if err != nil { // an answer may end inside a batch
				break
			}
			if b.ProducerID() == id.Producer.ID && b.ProducerEpoch() == id.Producer.Epoch &&
				b.BaseSequence() == id.Sequence && b.LastOffsetDelta() == id.Records-1 {
				return b, nil
			}
			whole = whole && b.BaseOffset() <= from
			records, from = rest, max(from, b.LastOffset()+1)
		}
		if from == before {
			return nil, unknowable(fmt.Sprintf("the log cannot be read past offset %d", from))
		}
	}
	if !whole {
		return nil, unknowable("retention or compaction has removed records where it could have been")
	}
	return nil, nil
}

func (r logReader) ask(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	leader := r.topic.Partitions[r.index].Leader
	if leader == upstream.NoLeader {
		return nil, upstream.ErrNoLeader
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return r.cluster.Request(ctx, leader, req)
}

func readError(code int16) error {
	if code == kerr.TopicAuthorizationFailed.Code || code == kerr.OffsetOutOfRange.Code {
		return unknowable("the sidecar cannot read the log there: " + kerr.ErrorForCode(code).Error())
	}
	return kerr.ErrorForCode(code)
}

// offsetAt returns the first offset at or after a time, or -1.
func (r logReader) offsetAt(ctx context.Context, millis int64) (int64, error) {
	p := kmsg.NewListOffsetsRequestTopicPartition()
	p.Partition, p.Timestamp = r.index, millis
	req := kmsg.NewPtrListOffsetsRequest()
	req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: r.topic.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
	resp, err := r.ask(ctx, req)
	if err != nil {
		return 0, err
	}
	topics := resp.(*kmsg.ListOffsetsResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return 0, errNoPartition
	}
	return topics[0].Partitions[0].Offset, readError(topics[0].Partitions[0].ErrorCode)
}

func (r logReader) fetch(ctx context.Context, offset int64) ([]byte, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = r.index, offset, fetchBytes
	req := kmsg.NewPtrFetchRequest()
	// A batch delivered with acks=1 may not be readable yet, which is worth a short wait.
	req.MaxBytes, req.MinBytes, req.MaxWaitMillis = fetchBytes, 1, 1000
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic.Name, TopicID: r.topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := r.ask(ctx, req)
	if err != nil {
		return nil, err
	}
	topics := resp.(*kmsg.FetchResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return nil, errNoPartition
	}
	return topics[0].Partitions[0].RecordBatches, readError(topics[0].Partitions[0].ErrorCode)
}
