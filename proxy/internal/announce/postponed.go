package announce

import (
	"context"
	"errors"
	"strings"

	"github.com/weirmq/weir/internal/store"
)

// Copies count with the invalid records, which may have filled their half of the store. That must not keep
// an outage's dead letter out of the other half, or an outbox from setting a record aside. So the copy
// of such a dead letter is postponed, by a note with the copy's topic:
//
//	copy/<entry ID of the dead letter>
const postponedPrefix = "copy/"

// copyPostponed makes the postponed copies, oldest first, for as long as they fit.
func (a *Announcer) copyPostponed(ctx context.Context) error {
	for after := ""; ; {
		notes, err := a.store.Notes(ctx, postponedPrefix, after, notePage)
		if err != nil || len(notes) == 0 {
			return err
		}
		for _, note := range notes {
			err := a.copyNow(ctx, note)
			if errors.Is(err, store.ErrFull) {
				return nil
			}
			if err != nil && !errors.Is(err, store.ErrConflict) && !errors.Is(err, store.ErrDamaged) {
				return err
			}
			after = note.Key
		}
	}
}

// copyNow makes one postponed copy. A dead letter that has been replayed or purged meanwhile gets none.
func (a *Announcer) copyNow(ctx context.Context, note store.Note) error {
	topic, errTopic := store.DecodeNote[string](note)
	id, errID := store.ParseEntryID(strings.TrimPrefix(note.Key, postponedPrefix))
	if err := errors.Join(errTopic, errID); err != nil {
		return err
	}
	found, err := a.store.Entries(ctx, []store.EntryID{id})
	if err != nil {
		return err
	}
	tx := store.Tx{Notes: []store.Note{{Key: note.Key}}}
	if len(found) == 0 || found[0].State == store.Replayed {
		return a.store.Commit(ctx, &tx)
	}
	if found[0].State != store.Dead { // its replay may still be refused
		return nil
	}
	// Another sidecar that made the copy before the entry was read has deleted the note. One that makes it
	// afterwards changes the entry's revision, as a purge does, and so this commit conflicts.
	if still, err := a.store.Notes(ctx, note.Key, "", 1); err != nil || len(still) == 0 {
		return err
	}
	to := store.Partition{Topic: topic}
	tx.Update, tx.Add = []store.Meta{found[0].Meta}, copies(&found[0], to)
	if err := a.checkRoom(ctx, tx.Add); err != nil {
		return err
	}
	defer a.wakeLater(store.OutboxKey{Partition: to, Principal: found[0].OutboxKey().Principal})
	return a.store.Commit(ctx, &tx)
}

// checkRoom applies the store's limits to copies whose transaction takes no new records in, and so is never refused.
func (a *Announcer) checkRoom(ctx context.Context, copies []store.Entry) error {
	usage, err := a.store.Usage(ctx)
	if err != nil {
		return err
	}
	return usage.CheckRoom((&store.Tx{Add: copies}).Intake())
}
