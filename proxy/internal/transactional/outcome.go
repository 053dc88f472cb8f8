package transactional

// What became of a producer, or of its commit, under an earlier decision.

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/standby"
)

// outcomeTimeout is how long a commit in doubt waits for the word of its cluster.
const outcomeTimeout = 3 * time.Second

// Outcome is what has become of a commit.
type Outcome int

// The kinds of Outcome.
const (
	NotCommitted Outcome = iota
	Committed
	Fenced  // its cluster has a later epoch, and no longer says
	Unknown // its cluster does not respond
)

// endTxnUpTo4 stays clear of the protocol in which an abort after a commit succeeds, as one of an empty transaction.
type endTxnUpTo4 struct{ *kmsg.EndTxnRequest }

func (endTxnUpTo4) MaxVersion() int16 { return 4 }

// CommitOutcome is for a commit that does not Pass, and may be a repeat. It is decided by an abort on its cluster:
// that fails if the commit has arrived, and otherwise keeps it from ever taking effect. Even one that was confirmed is
// asked about, since the producer may have begun another transaction past this sidecar.
func (p *Producer) CommitOutcome(ctx context.Context, state *standby.State, on Clusters) Outcome {
	was := p.snapshot()
	if was.commit == notSent {
		return NotCommitted
	}
	id, who := p.key.TransactionalID, was.held[was.home]
	err := insist(ctx, outcomeTimeout, func(ctx context.Context) error {
		abort := endTxnUpTo4{&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: who.ID, ProducerEpoch: who.Epoch}}
		resp, err := on.of(was.home, state).RequestTransactionCoordinator(ctx, id, abort)
		if err != nil {
			return err
		}
		return kerr.ErrorForCode(resp.(*kmsg.EndTxnResponse).ErrorCode)
	})
	switch {
	case err == nil:
		return NotCommitted
	case errors.Is(err, kerr.InvalidTxnState):
		return Committed
	case errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch):
		return Fenced
	case was.commit == confirmed:
		return Committed
	}
	return Unknown
}

// MayHaveCommitted reports whether the last transaction of an ID that is not remembered has committed, on either cluster.
// Without the word of the one that was left, only a transaction since the switch counts.
func MayHaveCommitted(ctx context.Context, state *standby.State, on Clusters, id string) (bool, error) {
	last, err := describe(ctx, on.Active, id)
	if err != nil && Passing(err) {
		return false, err
	}
	if last.StartTimestamp >= state.Time.UnixMilli() {
		return hasCommitted(last), nil
	}
	there, err := describeLeft(ctx, on.Other, id)
	if there.StartTimestamp > last.StartTimestamp {
		last = there
	}
	return err == nil && hasCommitted(last), nil
}

func hasCommitted(last description) bool {
	return last.State == "PrepareCommit" || last.State == "CompleteCommit"
}

// WasFenced reports whether the cluster that was left has a later instance than shown, a producer that is not remembered.
// It can tell only if shown is of the decision before this one: an older producer may have had other epochs there since.
func WasFenced(ctx context.Context, state *standby.State, on Clusters, id string, shown Identity) bool {
	realID, justBefore := state.FormerProducerID(shown.ID)
	if !justBefore {
		return false
	}
	there, err := describeLeft(ctx, on.Other, id)
	who := Identity{realID, shown.Epoch}
	return err == nil && (there.ProducerID != who.ID || there.ProducerEpoch > who.Epoch && !abortedFor(who, there))
}
