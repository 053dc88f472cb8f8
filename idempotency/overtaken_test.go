package idempotency

import (
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// spoolingHost has an outbox that every batch should join.
type spoolingHost struct{ *heldHost }

func (spoolingHost) Condition(time.Duration) Condition {
	return Condition{Gated: true, Spooling: true, Open: true}
}
func (spoolingHost) Suppose(store.Identity, bool) {}

// A client writes one batch to the connection of a sidecar that has gone, and the next to its successor.
func TestNoBatchIsStoredAheadOfOneThatItHasOvertaken(t *testing.T) {
	for _, oldest := range []int32{5, 6} {
		h := spoolingHost{newHeldHost()}
		l := New(h, store.LaneKey{ProducerID: clientID}, nil, false)
		var refused, stored []int32
		for _, sequence := range slices.Compact([]int32{6, 7, oldest, 6, 7}) {
			b := wire.NewBatch(wire.CodecNone, []wire.Record{{}})
			b.Stamp(clientID, 0, sequence)
			l.Submit(&delivery.Submission{
				Batch: b, Rule: policy.DefaultRule("team"), Acks: -1, Arrived: h.now, LeaveBy: h.now.Add(time.Minute), RespondBy: h.now.Add(time.Minute),
				Callback: func(o delivery.Outcome) {
					if o.Kind.Retriable() {
						refused = append(refused, sequence)
					}
				},
			})
			for len(h.commits) > 0 {
				commit := h.commits[0]
				h.commits = h.commits[1:]
				for _, entry := range commit.tx.Add {
					stored = append(stored, entry.Batch.BaseSequence())
				}
				commit.done(nil)
			}
		}
		if want := slices.Compact([]int32{oldest, 6, 7}); !slices.Equal(refused, []int32{6, 7}) || !slices.Equal(stored, want) {
			t.Errorf("refused %v and stored %v, want [6 7] and %v", refused, stored, want)
		}
	}
}
