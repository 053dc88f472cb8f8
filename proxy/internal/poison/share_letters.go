package poison

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// A copy has these notes:
//
//	poison/copy/<ID of its entry>     the cluster and topic ID of its record, until it is due
//	poison/last/<hash of the record>  the entry of a last delivery: the copy, and then its dead letter
const (
	copyPrefix, lastDeliveryPrefix = notePrefix + "copy/", notePrefix + "last/"
	// lettersAtOnce is how many dead letters are made side by side, so that their commits share a sync.
	lettersAtOnce = 32
)

func (k copyKey) failureID() store.MessageID {
	return failureID(k.group, k.scope, k.partition, k.offset)
}

func (k copyKey) lastDeliveryKey() string {
	return fmt.Sprintf("%s%x", lastDeliveryPrefix, k.failureID())
}

func (c *recordCopy) notes() []store.Note {
	origin := noteBody{ClusterID: c.scope.ClusterID, TopicID: c.scope.TopicID[:], LastDelivery: c.final()}
	notes := []store.Note{origin.under(copyPrefix + c.id.String())}
	if c.final() {
		notes = append(notes, noteBody{Entry: c.id[:]}.under(c.lastDeliveryKey()))
	}
	return notes
}

func (w *Watcher) note(ctx context.Context, key string) (body noteBody, found bool, err error) {
	notes, err := w.Store.Notes(ctx, key, "", 1)
	if err != nil || len(notes) == 0 {
		return body, false, err
	}
	body, err = store.DecodeNote[noteBody](notes[0])
	return body, true, err
}

// GiveUp turns copies that are due into dead letters, or into retries. Each change is conditional on the copy's revision, so
// of the sidecars that share a store exactly one makes it. If it fails, the copy is due again later.
func (w *Watcher) GiveUp(ctx context.Context, due []store.Meta) error {
	var all errgroup.Group
	all.SetLimit(lettersAtOnce)
	for _, m := range due {
		all.Go(func() error {
			err := w.giveUp(ctx, m)
			if err == nil || errors.Is(err, store.ErrConflict) || ctx.Err() != nil {
				return err
			}
			w.log.Error("cannot make a dead letter of a record that a share group gave up; its copy stays in the store as delayed", "id", m.ID, "error", err)
			m.Due = time.Now().Add(storePause)
			return w.Store.Commit(ctx, &store.Tx{Update: []store.Meta{m}})
		})
	}
	return all.Wait()
}

func (w *Watcher) giveUp(ctx context.Context, m store.Meta) error {
	entries, err := w.Store.Entries(ctx, []store.EntryID{m.ID})
	if err != nil || len(entries) == 0 {
		return err
	}
	found, err := served{bytes: entries[0].Batch}.first(0, nil)
	if found == nil {
		return errors.Join(errors.New("the copy cannot be decoded"), err)
	}
	origin, known, err := w.note(ctx, copyPrefix+m.ID.String())
	if err != nil {
		return err
	}
	rule := w.consumerRule(policy.Client{ID: m.Client, Principal: m.Principal}, &upstream.Topic{Name: m.Partition.Topic})
	if rule == nil {
		rule = policy.DefaultRule(m.Team)
	}
	failed := w.trace(dlq.Failure{
		Group: m.Consumed.Group, Topic: m.Partition.Topic, Partition: m.Partition.Index, Offset: m.Consumed.Offset,
		ClientID: m.Client, Principal: m.Principal, Attempts: m.Attempts, Error: m.Error,
	}, found, rule)
	failed.id = store.NewEntryID(time.Now())

	removal := store.Tx{Delete: []store.Ref{m.Ref()}, Notes: []store.Note{{Key: copyPrefix + m.ID.String()}}}
	key := copyKey{sharePartition: sharePartition{m.Consumed.Group, m.Partition, origin.scope()}, offset: m.Consumed.Offset}
	tx := removal
	if known {
		tx.Claims = []store.Claim{{ID: key.failureID(), Expires: time.Now().Add(reportMemory)}}
	}
	if origin.LastDelivery {
		tx.Notes = append(tx.Notes, noteBody{Entry: failed.id[:]}.under(key.lastDeliveryKey()))
	}
	id, err := w.storeFailure(ctx, failed, tx, "found")
	if errors.Is(err, store.ErrFull) {
		id, err = dlq.RecordID{Source: dlq.SourceID(m.ID)}, w.giveUpInPlace(ctx, m, key.failureID())
	}
	if errors.As(err, new(*store.SeenError)) { // it was reported, or rejected, before
		return w.Store.Commit(ctx, &removal)
	}
	if err == nil {
		w.log.Warn("stored a record that a share group gave up", "group", key.group, "topic", m.Partition.Topic, "partition", m.Partition.Index, "offset", key.offset, "deliveries", m.Attempts, "id", id)
	}
	return err
}

// giveUpInPlace needs no room, so the record can be replayed out of a full store. It gets no retry.
func (w *Watcher) giveUpInPlace(ctx context.Context, m store.Meta, failure store.MessageID) error {
	m.State, m.Due, m.Changed = store.Dead, time.Time{}, time.Now()
	tx := store.Tx{Update: []store.Meta{m}, Unclaimed: []store.MessageID{failure}, Notes: []store.Note{{Key: copyPrefix + m.ID.String()}}}
	return w.commitLetter(ctx, &tx, m.Team, "found")
}
