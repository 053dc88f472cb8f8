package idempotency

import (
	"errors"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Bounds on one commit. A single batch may be larger.
const (
	maxTakeBatches = 1024
	maxTakeBytes   = 8 << 20
)

// storePause is the time between commits of a batch that is held until the store has room.
const storePause = 250 * time.Millisecond

// taking is the plan for taking a lane's oldest batches into custody in one commit.
// The lane itself changes only once that has succeeded.
type taking struct {
	tx       store.Tx
	hole     bool
	hold     bool // if the commit fails, the batches stay in the lane
	prints   []store.Fingerprint
	deferred []*delivery.DeferredResponse // one per batch; nil where the response does not wait
	events   []delivery.Event
	claimed  map[store.MessageID]bool
}

// takeOut takes the oldest batch into custody, and with it those behind that share such a fate.
func (l *Lane) takeOut(r ruling, now time.Time) {
	// An error would lose what an acks=0 client has sent. Holding it slows the client, as the outage itself would.
	oldest := l.queue[0]
	t, bytes := &taking{hold: r.outage && oldest.Unheard && oldest.Rule.OnExhausted != policy.Drop}, 0
	for i, b := range l.queue {
		if i > 0 {
			r = l.fateUnderRule(b, t.hole, now)
			if r.fate < outboxInDoubt || i == maxTakeBatches || bytes > maxTakeBytes || t.repeatsState(b) {
				break
			}
		}
		bytes += len(b.Batch)
		l.plan(t, b, r, now)
	}
	after := l.binding
	after.retired = after.retired || t.hole
	record := l.record(after, l.queue[len(t.deferred)-1].end(), t.prints)
	if record == nil && len(t.tx.Add) == 0 {
		l.taken(t, nil)
		return
	}
	l.taking, l.takingSince = len(t.deferred), now
	l.commit(&t.tx, record, func(err error) { l.taken(t, err) })
}

func (l *Lane) plan(t *taking, b *batch, r ruling, now time.Time) {
	entry := store.Entry{Batch: b.Batch, Meta: store.Meta{
		ID: l.host.NewEntryID(), State: store.Outbox, Partition: l.key.Partition,
		Records: b.Batch.Count(), Bytes: int32(len(b.Batch)), DropInvalid: b.Rule.OnInvalid == policy.Drop,
		Team: b.Rule.Team, Client: b.Client, Reason: r.reason, Error: r.cause.Message, Attempts: b.attempts,
		Time: now, Changed: now,
	}}
	entry.SetPrincipal(b.Principal, l.key.Principal != "")
	t.hole = t.hole || r.fate != outboxInDoubt
	queued := int32(0)
	switch r.fate {
	case sift:
		queued = l.sift(t, b, entry, now)
	case drop, deadLetter:
		t.setAside(entry, r.fate == drop)
	case outboxInDoubt:
		entry.Identity = new(b.flight.Identity)
		l.host.Suppose(b.flight.Identity, !b.flight.InRealDoubt())
		fallthrough
	default:
		queued = entry.Records
		t.add(entry)
	}

	var response *delivery.DeferredResponse
	if r.await && queued > 0 {
		response = &delivery.DeferredResponse{
			Source: entry.ID, Left: queued, Whole: queued == entry.Records,
			Arrived: b.Arrived, LeaveBy: b.LeaveBy, Budget: b.Budget(), Outcome: delivery.Success(delivery.NoOffset),
		}
		l.host.Track(response)
	}
	t.deferred = append(t.deferred, response)
	if !l.stamped {
		f := fingerprint(b, delivery.NoOffset)
		f.Digest = delivery.Digest(b.Batch)
		t.prints = append(t.prints, f)
	}
}

func (t *taking) add(e store.Entry) {
	t.tx.Add = append(t.tx.Add, e)
	t.events = append(t.events, delivery.Stored(&e.Meta))
}

// setAside drops the entry's records, or makes them dead letters.
func (t *taking) setAside(e store.Entry, drop bool) {
	if drop {
		t.events = append(t.events, delivery.About(delivery.RecordsDropped, &e.Meta))
		return
	}
	e.State = store.Dead
	t.add(e)
}

// taken ends a taking with the result of its commit.
func (l *Lane) taken(t *taking, err error) {
	l.taking = 0
	if err != nil {
		for _, response := range t.deferred {
			if response != nil {
				response.Done = func(delivery.Outcome) {}
			}
		}
		seen, known := errors.AsType[*store.SeenError](err)
		switch {
		case known:
			l.learnSeen(seen.IDs, len(t.deferred))
		case t.hold:
			l.storeRetryAt = l.host.Now().Add(storePause)
		default:
			l.giveBack(storeFailure(err))
		}
		return
	}
	for _, event := range t.events {
		l.host.Emit(event)
	}
	for _, f := range t.prints {
		l.recent.add(f)
	}
	for _, response := range t.deferred {
		b := l.pop()
		if response != nil && b.Callback != nil {
			b.failIfLeft(response)
			response.Done, b.Callback = l.laterCallback(b), nil
		} else if response != nil {
			response.Done = func(delivery.Outcome) {}
		}
		b.End(delivery.Success(delivery.NoOffset))
	}
	if t.hole {
		l.retire()
	}
}

// laterCallback returns b's response, which a resend then gets too.
func (l *Lane) laterCallback(b *batch) func(delivery.Outcome) {
	callback, stored := b.Callback, fingerprint(b, 0)
	return func(o delivery.Outcome) {
		if f := l.recent.overlapping(stored.Sequence, stored.Records); f != nil && f.CRC == stored.CRC {
			f.Offset = o.Offset
		}
		callback(o)
	}
}
