package proxy

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmq/weir/internal/store"
)

func TestDoubtsOfOneOutboxDoNotWaitForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		outboxes := map[store.OutboxKey][]sentBatch{}
		for index := range int32(2 * outboxesAtOnce) {
			partition := store.Partition{Topic: "payments", Index: index}
			key := (&store.Meta{Partition: partition}).OutboxKey()
			for sequence := range int32(3) {
				outboxes[key] = append(outboxes[key], sentBatch{partition, store.Identity{Sequence: sequence}})
			}
		}
		var settled [2 * outboxesAtOnce]int32
		unreachable, began := errors.New("unreachable"), time.Now()
		err := settleEach(outboxes, func(batch sentBatch) error {
			time.Sleep(time.Second)
			if batch.partition.Index == 0 {
				return unreachable
			}
			if batch.identity.Sequence == settled[batch.partition.Index] {
				settled[batch.partition.Index]++
			}
			return nil
		})
		if took := time.Since(began); !errors.Is(err, unreachable) || took != 6*time.Second {
			t.Errorf("it took %v and returned %v, want 6s and the one failure", took, err)
		}
		for index, n := range settled[1:] {
			if n != 3 {
				t.Errorf("partition %d had %d batches settled in their order, want 3", index+1, n)
			}
		}
	})
}
