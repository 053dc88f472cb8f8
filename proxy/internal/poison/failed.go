package poison

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/retry"
)

// retryTopicTimeout bounds the question for a retry topic's partitions, which a consumer's fetch may be waiting behind.
const retryTopicTimeout = time.Second

// failedRecord is a record that a group failed on, traced back to its origin if it was read from a retry topic.
type failedRecord struct {
	dlq.Failure
	origin retry.Origin
	rule   *policy.Rule // for the origin; may be nil
	record wire.Record
	codec  wire.Codec
	// final says that it is not to be retried, whatever its rule says.
	final bool
	// id is that of its entry. If it is zero, a new one is made.
	id store.EntryID
}

// trace believes a record's retry headers only in the topic to which the policy sends that origin's retries.
// Elsewhere they have been copied along by a service, and the count starts anew.
func (w *Watcher) trace(f dlq.Failure, found *foundRecord, rule *policy.Rule) *failedRecord {
	failed := &failedRecord{Failure: f, rule: rule, record: found.asConsumed(), codec: found.batch.Codec()}
	failed.origin = retry.Origin{
		Partition: store.Partition{Topic: f.Topic, Index: f.Partition}, Offset: f.Offset, Timestamp: failed.record.Timestamp, Group: f.Group,
	}
	origin, isRetry := retry.OriginOf(&failed.record)
	if !isRetry {
		return failed
	}
	if rule := w.Policies.Load().RetryingRule(origin.Group, origin.Partition.Topic, f.Topic); rule != nil {
		failed.origin, failed.rule, failed.record = origin, rule, origin.Original(failed.record)
	}
	return failed
}

// storeFailure commits tx with the record: as its next retry, or as a dead letter if it has none left.
func (w *Watcher) storeFailure(ctx context.Context, f *failedRecord, tx store.Tx, how string) (dlq.RecordID, error) {
	entry := f.deadLetter()
	entry.SetPrincipal(f.Principal, w.Principals.PerPrincipal())
	id := dlq.RecordID{Source: dlq.SourceID(entry.ID)}
	if plan := f.rule.RetryFor(f.origin.Group); plan != nil && !f.final && f.origin.Retries < len(plan.After) {
		tx.Add = []store.Entry{f.delayed(entry, plan.After[f.origin.Retries], w.retryPartition(ctx, f, plan))}
		err := w.Store.Commit(ctx, &tx)
		if !errors.Is(err, store.ErrNeedsFormat2) {
			return id, err
		}
		w.log.Error("cannot retry a record, so it becomes a dead letter", "group", f.Group, "topic", f.Topic, "error", err)
		entry.Error = "not retried: " + store.ErrNeedsFormat2.Error() + ". " + entry.Error
	}
	tx.Add = []store.Entry{entry}
	return id, w.commitLetter(ctx, &tx, entry.Team, how)
}

// commitLetter commits a transaction that makes one dead letter, along with its announcements.
func (w *Watcher) commitLetter(ctx context.Context, tx *store.Tx, team, how string) error {
	announcements, err := w.Announcer.Prepare(ctx, tx)
	if err == nil {
		err = announcements.CommitWith(ctx, w.Store, tx)
	}
	if err == nil {
		w.metrics.letters.WithLabelValues(team, how).Inc()
	}
	return err
}

// retryPartition keeps the records of one partition together. If the topic cannot be found it chooses the partition
// that every topic has, where the outbox waits for it.
func (w *Watcher) retryPartition(ctx context.Context, f *failedRecord, plan *policy.ConsumerRetry) store.Partition {
	to := store.Partition{Topic: plan.TopicFor(f.origin.Group)}
	cluster := w.Principals.For(f.Principal)
	t, known := cluster.Topic(to.Topic)
	if !known {
		ctx, cancel := context.WithTimeout(ctx, retryTopicTimeout)
		defer cancel()
		var err error
		t, err = cluster.Resolve(ctx, to.Topic, [16]byte{})
		if err != nil {
			w.log.Warn("cannot find a retry topic, so its records wait; create it, and let the sidecar or the consumer's principal write to it",
				"topic", to.Topic, "group", f.Group, "error", err)
			return to
		}
	}
	to.Index = f.origin.Partition.Index % int32(max(len(t.Partitions), 1))
	return to
}

func (f *failedRecord) deadLetter() store.Entry {
	now, batch := time.Now(), wire.NewBatch(f.codec, []wire.Record{f.record})
	entry := store.Entry{Batch: batch, Meta: store.Meta{
		ID: cmp.Or(f.id, store.NewEntryID(now)), State: store.Dead, Partition: f.origin.Partition, Records: 1, Bytes: int32(len(batch)),
		Consumed: &store.Consumed{Group: f.origin.Group, Offset: f.origin.Offset},
		Client:   f.ClientID, Reason: store.ReasonPoison, Error: f.Error, Time: now, Changed: now,
		Attempts: max(f.Attempts, f.Attempts+int32(f.origin.Retries)),
	}}
	if f.rule != nil {
		entry.Team = f.rule.Team
	}
	return entry
}

// delayed turns the record's dead letter into its next retry.
func (f *failedRecord) delayed(entry store.Entry, delay time.Duration, to store.Partition) store.Entry {
	entry.State, entry.Due = store.Delayed, entry.Time.Add(delay)
	entry.Partition, entry.Home = to, &f.origin.Partition
	entry.Batch = wire.NewBatch(f.codec, []wire.Record{f.origin.Next(f.record, entry.Due)})
	entry.Bytes = int32(len(entry.Batch))
	return entry
}
