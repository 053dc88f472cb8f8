package idempotency

import (
	"time"

	"github.com/weirmq/weir/internal/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// sift sorts a batch's records: invalid ones are set aside, those with a known message
// ID are left out, and the rest enter the outbox with their IDs. It returns how many do.
func (l *Lane) sift(t *taking, b *batch, whole *store.Entry, now time.Time) (queued int32) {
	bad := l.setInvalidAside(t, b, *whole)
	var good []int
	for i := range b.Records {
		if !bad[i] && !bad[-1] && t.claim(b, i, now) {
			good = append(good, i)
		}
	}
	if seen := len(b.Records) - len(bad) - len(good); seen > 0 && !bad[-1] {
		event := eventFor(delivery.RecordsSeen, b.Submission)
		event.Records = seen
		t.events = append(t.events, event)
	}
	if len(good) == 0 {
		return 0
	}
	if whole.Reason = store.ReasonSplit; b.Rule.Dedupe != nil {
		whole.Reason = store.ReasonDedupe
	}
	t.add(l.pick(whole, b, good))
	return int32(len(good))
}

// setInvalidAside makes one entry for each run of invalid records that share a message, and returns their indexes.
func (l *Lane) setInvalidAside(t *taking, b *batch, whole store.Entry) map[int]bool {
	bad := make(map[int]bool, len(b.Invalid))
	var run []int
	for i, fault := range b.Invalid {
		bad[fault.Index], run = true, append(run, fault.Index)
		if i+1 < len(b.Invalid) && b.Invalid[i+1].Message == fault.Message {
			continue
		}
		whole.Reason, whole.Error = store.ReasonInvalid, fault.Message
		t.setAside(l.pick(&whole, b, run), b.Rule.OnInvalid == policy.Drop)
		run = run[:0]
	}
	return bad
}

// pick returns an entry with some of b's records. If that is all of them, their bytes stay as they came.
func (l *Lane) pick(whole *store.Entry, b *batch, indexes []int) store.Entry {
	if len(indexes) == int(whole.Records) || indexes[0] < 0 {
		return *whole
	}
	return whole.Part(l.host.NewEntryID(), b.Records, indexes)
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
		t.claimed = make(map[store.MessageID]bool, len(b.Records))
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
