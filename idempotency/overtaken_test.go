package idempotency

import (
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// spoolingHost has an outbox that every batch should join.
type spoolingHost struct{ *heldHost }

func (spoolingHost) Condition(time.Duration) Condition {
	return Condition{Gated: true, Spooling: true, Open: true}
}

// A client writes one batch to the connection of a sidecar that has gone, and the next to its successor, which has no record
// of the lane. No broker can put them in order if they are stored, or if the cluster never issued the producer's ID.
func TestNoBatchGoesAheadOfOneThatItHasOvertaken(t *testing.T) {
	for _, c := range []struct{ spooling, foreign bool }{{true, false}, {true, true}, {false, true}} {
		for _, oldest := range []int32{5, 6} {
			h := newHeldHost()
			var host Host = h
			if c.spooling {
				host = spoolingHost{h}
			}
			l := New(host, store.LaneKey{ProducerID: clientID}, nil, c.foreign)
			var refused, taken []int32
			for _, sequence := range slices.Compact([]int32{6, 7, oldest, 6, 7}) {
				l.Submit(h.submission(h.newBatch(0, 1, sequence), policy.DefaultRule("team"), func(o delivery.Outcome) {
					if o.Kind.Retriable() {
						refused = append(refused, sequence)
					}
				}))
				taken = append(taken, h.takeEverything()...)
			}
			if want := slices.Compact([]int32{oldest, 6, 7}); !slices.Equal(refused, []int32{6, 7}) || !slices.Equal(taken, want) {
				t.Errorf("%+v: refused %v and took %v, want [6 7] and %v", c, refused, taken, want)
			}
		}
	}
}

// takeEverything lets all that is held succeed, and returns the client's sequences of the batches that were stored or written.
func (h *heldHost) takeEverything() (sequences []int32) {
	for {
		switch {
		case len(h.producers) > 0:
			take(&h.producers, 0)(store.Producer{ID: 512}, delivery.Success(0))
		case len(h.commits) > 0:
			commit := take(&h.commits, 0)
			for _, entry := range commit.tx.Add {
				sequences = append(sequences, entry.Batch.BaseSequence())
			}
			commit.done(nil)
		case len(h.attempts) > 0:
			attempt := take(&h.attempts, 0)
			sequences = append(sequences, attempt.Batch.BaseSequence())
			attempt.done(delivery.Success(0))
		default:
			return sequences
		}
	}
}
