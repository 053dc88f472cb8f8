package idempotency

import (
	"testing"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// The last run may have written the batch. Stored without its identity, it would be written again.
func TestAnUncheckedBatchInDoubtStaysWithItsClient(t *testing.T) {
	h := newHeldHost()
	batch := wire.NewBatch(wire.CodecNone, []wire.Record{{Timestamp: h.now.UnixMilli()}})
	batch.Stamp(clientID, 0, 0)
	var response delivery.Outcome
	New(h, store.LaneKey{ProducerID: clientID}, nil, false).Submit(&delivery.Submission{
		Batch: batch, Rule: policy.DefaultRule("team"), Acks: -1, Unchecked: "the registry is away",
		Arrived: h.now, LeaveBy: delivery.Never, RespondBy: delivery.Never, Callback: func(o delivery.Outcome) { response = o },
	})
	if !response.Kind.Retriable() || len(h.commits)+len(h.attempts) > 0 {
		t.Errorf("the client heard %+v, after %d commits and %d attempts", response, len(h.commits), len(h.attempts))
	}
}
