package produce

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// LookFor searches a cluster for the batch that a dead letter went out in before a switch.
//
// It calls the batch absent only while the partition takes writes. One that lacks replicas may hold it above its high watermark.
func LookFor(ctx context.Context, cluster *upstream.Cluster, letter *store.Entry) delivery.SearchResult {
	ctx = upstream.WithClientID(ctx, letter.Client)
	index := letter.Partition.Index
	t, err := cluster.Resolve(ctx, letter.Partition.Topic, [16]byte{})
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && int(index) >= len(t.Partitions) {
		return delivery.SearchResult{Result: delivery.Unreachable, Why: "it lacks the partition"} // as a broker does that is starting
	}
	if err == nil {
		err = takesWrites(ctx, cluster, t, index)
	}
	var found wire.Batch
	if err == nil {
		whole, since := letter.Batch, letter.Time
		if letter.Records != letter.Identity.Records { // it was merged, under a producer ID that only the sidecar uses
			whole = nil
		}
		if written := time.UnixMilli(letter.Batch.FirstTimestamp()); written.Before(since) {
			since = written
		}
		found, err = logReader{cluster, t, index}.search(ctx, delivery.NewQuery(*letter.Identity, whole, since))
	}
	switch {
	case found != nil:
		return delivery.SearchResult{Result: delivery.Found, Batch: found}
	case err != nil && errors.As(err, new(unknowable)):
		return delivery.SearchResult{Result: delivery.Unknowable, Why: err.Error()}
	case err != nil && !errors.Is(err, errDisplaced):
		return delivery.SearchResult{Result: delivery.Unreachable, Why: err.Error()}
	case t.ID != letter.Identity.Scope.TopicID:
		return delivery.SearchResult{Result: delivery.Unknowable, Why: "the topic has been made again, perhaps after it was mirrored"}
	}
	return delivery.SearchResult{Result: delivery.Absent}
}

func takesWrites(ctx context.Context, cluster *upstream.Cluster, t *upstream.Topic, index int32) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	leader := t.Partitions[index].Leader
	if leader == upstream.NoLeader {
		return upstream.ErrNoLeader
	}
	conn, err := cluster.Dial(ctx, leader)
	if err != nil {
		return err
	}
	defer conn.Close()
	probe := isolatedAttempt{cluster: cluster, topic: t, index: index, timeout: askTimeout}
	if o, _ := probe.produce(ctx, conn, wire.ProbeBatch()); o.Kind.Retriable() && !o.Violation() {
		return fmt.Errorf("the partition takes no writes yet: %s", o.Message)
	}
	return nil
}
