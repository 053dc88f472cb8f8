package produce

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// endlessStore is a shared store that never finishes listing its lanes.
type endlessStore struct {
	store.Custody
	moves chan struct{}
}

func (s endlessStore) Moves() <-chan struct{} { return s.moves }

func (endlessStore) SetProbe(func(context.Context, store.OutboxKey) bool) {}

func (endlessStore) Outboxes(context.Context) ([]store.Backlog, error) { return nil, nil }

func (endlessStore) LaneKeys(ctx context.Context, _ time.Time, visit func([]store.LaneKey) error) error {
	for id := int64(0); ctx.Err() == nil; id++ {
		if err := visit([]store.LaneKey{{ProducerID: id}}); err != nil {
			return err
		}
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

func TestASharedStoresLanesHoldUpNeitherStartNorStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared, start := endlessStore{moves: make(chan struct{}, 1)}, time.Now()
		shared.moves <- struct{}{} // as for the first lease
		engine, err := New(Options{Store: shared})
		check(t, err)
		if !engine.loaded.Load() {
			t.Error("producers from before the start may not write")
		}
		if len(shared.moves) > 0 {
			t.Error("a signal from before the start will have everything read again")
		}
		engine.Close()
		if time.Since(start) > 10*time.Millisecond {
			t.Errorf("starting and stopping took %s", time.Since(start))
		}
	})
}

// slowLanes is a shared store that takes a while for each lane record.
type slowLanes struct {
	store.Custody
	reads atomic.Int32
}

func (*slowLanes) Moves() <-chan struct{} { return make(chan struct{}) }

func (s *slowLanes) Lanes(ctx context.Context, keys []store.LaneKey) ([]store.Lane, error) {
	s.reads.Add(1)
	time.Sleep(fallbackAfter / 3)
	return s.Custody.Lanes(ctx, keys)
}

func TestOneRequestDoesNotWaitForTheLaneRecordOfEachPartition(t *testing.T) {
	const partitions = 32
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, "payments"))
	check(t, err)
	t.Cleanup(fake.Close)
	shared := &slowLanes{Custody: openStore(t)}
	engine := engineFor(t, fake, shared, policy.Everything(observing()))
	batches := make([]wire.Batch, partitions)
	for i := range batches {
		batches[i] = batchAt(0)
	}
	sendBatches(engine, &Conn{Cluster: engine.own}, batches...)
	if reads := shared.reads.Load(); reads > 4 {
		t.Errorf("the request waited for %d reads, one after the other", reads)
	}
}
