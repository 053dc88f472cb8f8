package manager

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// restoredValue is the error of an entry that writes a newer value again.
const restoredValue = "it was written while a replay of an older value was on its way, so it is written again behind that"

// keyedRecordsOf lists the keyed records of an attempt that KeepsNewer, and their indexes in its batch.
func keyedRecordsOf(a *delivery.Attempt, p store.Partition) (records []keyedRecord, indexes []int32) {
	index := int32(0)
	for _, e := range a.KeepsNewer {
		s := selection{Entry: e}
		s.decode()
		for i := 0; i < len(s.records) && index < a.Identity.Records; i++ {
			if s.records[i].Key != nil {
				records = append(records, newKeyedRecord(&s.Meta, i, &s.records[i], p))
				indexes = append(indexes, index)
			}
			index++
		}
	}
	return records, indexes
}

// Check takes a last look at the log before an attempt that KeepsNewer. The attempt may go if the outcome's Kind is None.
// Otherwise the outcome stands in for the broker's, and a refusal makes dead letters of the records again.
func (g *ReplayGuard) Check(ctx context.Context, p store.Partition, a *delivery.Attempt) delivery.Outcome {
	records, indexes := keyedRecordsOf(a, p)
	findings, err := g.compare(ctx, p, records, true)
	if IsFinal(err) {
		return delivery.Outcome{Kind: delivery.Unacceptable, Code: kerr.PolicyViolation.Code, Message: unreadableLog(err)}
	}
	if err != nil {
		return delivery.NotSent(fmt.Sprintf("cannot look for newer values in the compacted topic: %v", err))
	}
	// A refusal has one message, so it names the records with the first finding. The others get theirs at the next attempt.
	var refusal delivery.Outcome
	for i, found := range findings {
		if found.why != "" && refusal.Kind == delivery.None {
			refusal = delivery.Failure(kerr.InvalidRecord.Code, found.why)
		}
		if found.why != "" && found.why == refusal.Message {
			refusal.BadRecords = append(refusal.BadRecords, indexes[i])
		}
	}
	return refusal
}

// Restore follows an attempt that KeepsNewer, and that was or may have been written. Kafka has no conditional write,
// so a newer value can slip in between Check and the broker's append. Restore puts each such value in the outbox, to
// be its key's last again, and reports whether there were any.
func (g *ReplayGuard) Restore(ctx context.Context, p store.Partition, a *delivery.Attempt) (restored bool, err error) {
	records, _ := keyedRecordsOf(a, p)
	err = g.follow(ctx, p, records, func(log *keyLog) error {
		if err := g.read(ctx, log); err != nil {
			return err
		}
		now := time.Now()
		for i := range records {
			values := log.overwrittenBy(&records[i], now)
			if values == nil {
				continue
			}
			if err := g.writeAgain(ctx, log, values.last, &a.KeepsNewer[0].Meta); err != nil {
				return err
			}
			values.restored, restored = true, true
		}
		return nil
	})
	return restored, err
}

// writeAgain puts the record at an offset in the outbox. It yields in turn to what is written after that offset.
func (g *ReplayGuard) writeAgain(ctx context.Context, log *keyLog, offset int64, replayed *store.Meta) error {
	var batch wire.Batch
	p := log.reader.partition
	reader := logReader{cluster: g.cluster, partition: p, next: offset}
	err := reader.readTo(ctx, offset+1, func(b wire.Batch, at int64, r *wire.Record) {
		if at == offset {
			batch = wire.NewBatch(b.Codec(), []wire.Record{*r})
		}
	})
	if err != nil {
		return err
	}
	if batch == nil {
		return fmt.Errorf("%w: the newer value at offset %d has been compacted away", errUnreadableLog, offset)
	}
	now := time.Now()
	entry := store.Entry{Batch: batch, Meta: store.Meta{
		ID: store.NewEntryID(now), State: store.Outbox, Partition: p, Records: 1, Bytes: int32(len(batch)), Replay: true, KeepsNewer: true,
		Principal: replayed.Principal, SharedCredential: replayed.SharedCredential,
		Team: replayed.Team, Client: replayed.Client, Reason: store.ReasonSpooled, Error: restoredValue, Replays: 1, Time: now, Changed: now,
	}}
	position, err := store.NewNote(logPositionPrefix+entry.ID.String(), logPosition{Scope: log.topic.Scope, Partition: p, End: offset + 1})
	if err != nil {
		return err
	}
	return g.store.Commit(ctx, &store.Tx{Add: []store.Entry{entry}, Notes: []store.Note{position}})
}

// awaitRestored waits for the values that the outboxes write again because of this replay.
func (r *replayer) awaitRestored(ctx context.Context) error {
	restoring := newReplayer(r.manager, r.options, nil)
	for p := range r.compacted {
		page, err := r.manager.store.ReadOutbox(ctx, store.OutboxKey{Partition: p, Principal: r.checks.guard.principal}, 0, stepEntries, stepBytes)
		if err != nil {
			return err
		}
		for _, e := range page.Entries {
			if e.KeepsNewer && e.Error == restoredValue {
				restoring.window = append(restoring.window, newAwaited(&selection{Entry: store.Entry{Meta: e.Meta}}, foundBeforeReplay))
			}
		}
	}
	err := restoring.shrinkWindow(ctx, 0)
	r.Add(dlq.Progress{Causes: restoring.Causes})
	return err
}
