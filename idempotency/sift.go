package idempotency

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// sieve cuts entries out of one batch. It decodes the batch only if it has to, and
// only now: decoded records can be far larger than what a waiting batch is charged for.
type sieve struct {
	host    Host
	whole   store.Entry
	records []wire.Record
}

// sift sorts a batch's records: invalid ones are set aside, those with a known message
// ID are left out, and the rest enter the outbox with their IDs. It returns how many do.
func (l *Lane) sift(t *taking, b *batch, whole store.Entry, now time.Time) (queued int32) {
	s := &sieve{host: l.host, whole: whole}
	bad := s.setInvalidAside(t, b)
	if bad[-1] {
		return 0
	}
	var good []int
	for i := range int(whole.Records) {
		if !bad[i] && t.claim(b, i, now) {
			good = append(good, i)
		}
	}
	if seen := int(whole.Records) - len(bad) - len(good); seen > 0 {
		event := eventFor(delivery.RecordsSeen, b.Submission)
		event.Records = seen
		t.events = append(t.events, event)
	}
	if len(good) == 0 {
		return 0
	}
	reason := store.ReasonSplit
	if b.Unchecked != "" {
		reason = store.ReasonUnchecked
	} else if b.Rule.Dedupe != nil {
		reason = store.ReasonDedupe
	}
	t.add(s.pick(good, reason, b.Unchecked))
	return int32(len(good))
}

// setInvalidAside makes one entry for each run of invalid records that share a message, and returns their indexes.
func (s *sieve) setInvalidAside(t *taking, b *batch) map[int]bool {
	bad := make(map[int]bool, len(b.Invalid))
	var run []int
	for i, fault := range b.Invalid {
		bad[fault.Index], run = true, append(run, fault.Index)
		if i+1 == len(b.Invalid) || b.Invalid[i+1].Message != fault.Message {
			t.setAside(s.pick(run, store.ReasonInvalid, fault.Message), b.Rule.OnInvalid == policy.Drop)
			run = run[:0]
		}
	}
	return bad
}

// pick returns an entry with some of the records. If that is all of them, their bytes stay as they came.
func (s *sieve) pick(indexes []int, reason store.Reason, why string) store.Entry {
	s.whole.Reason, s.whole.Error = reason, why
	if len(indexes) == int(s.whole.Records) || indexes[0] < 0 {
		return s.whole
	}
	if s.records == nil {
		var err error
		s.records, err = s.whole.Batch.Records(wire.MaxDecompressed)
		if err != nil {
			panic("idempotency: a batch whose records were checked does not decode: " + err.Error())
		}
	}
	return s.whole.Part(s.host.NewEntryID(), s.records, indexes)
}

// claim reports whether record i is new, and if it has a message ID claims that.
// The store has the last word: it refuses the commit if any claim is known.
func (t *taking) claim(b *batch, i int, now time.Time) bool {
	if b.MessageIDs == nil || b.MessageIDs[i] == (store.MessageID{}) {
		return true
	}
	id := b.MessageIDs[i]
	if b.seen[id] || t.claimed[id] {
		return false
	}
	if t.claimed == nil {
		t.claimed = make(map[store.MessageID]bool, len(b.MessageIDs))
	}
	t.claimed[id] = true
	t.tx.Claims = append(t.tx.Claims, store.Claim{ID: id, Expires: now.Add(b.Rule.Dedupe.Window)})
	return true
}

// learnSeen notes which message IDs of the oldest batches the store knows, for the next plan.
func (l *Lane) learnSeen(ids []store.MessageID, batches int) {
	known := make(map[store.MessageID]bool, len(ids))
	for _, id := range ids {
		known[id] = true
	}
	for _, b := range l.queue[:batches] {
		for _, id := range b.MessageIDs {
			if !known[id] {
				continue
			}
			if b.seen == nil {
				b.seen = map[store.MessageID]bool{}
			}
			b.seen[id] = true
		}
	}
}
