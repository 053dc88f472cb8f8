package manager

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// ledger names records that have left the store, and holds none of their contents. Each
// of its notes is committed in the transaction that it tells of.
//
//	PREFIX/TIME-OF-THE-COMMIT → recordSet
type ledger struct {
	prefix    string
	retention time.Duration
}

var (
	// replayedLedger outlasts the history, so that importing an old export cannot double a record.
	replayedLedger = ledger{"replayed/", 90 * 24 * time.Hour}
	// purgedLedger tells a replay that a record for which it waits was purged, and not delivered.
	purgedLedger = ledger{"purged/", 24 * time.Hour}
)

// recordSet has the first and last ordinals of each run of records, by their source's name.
type recordSet map[string][][2]int32

func (s recordSet) has(id dlq.RecordID) bool {
	return slices.ContainsFunc(s[id.Source.String()], func(run [2]int32) bool { return run[0] <= id.Ordinal && id.Ordinal <= run[1] })
}

// record adds the records to the ledger as part of tx. It spells the JSON of a recordSet itself, in a tenth of the time that making one takes.
func (l ledger) record(tx *store.Tx, runs []store.Run) {
	if len(runs) == 0 {
		return
	}
	slices.SortStableFunc(runs, func(a, b store.Run) int { return a.Source.Compare(b.Source) })
	body := append(make([]byte, 0, 32*len(runs)), store.Format1, '{')
	for i, run := range runs {
		if i == 0 || run.Source != runs[i-1].Source {
			body = append(append(append(body, '"'), run.Source.String()...), `":[`...)
		}
		body = strconv.AppendInt(append(body, '['), int64(run.First), 10)
		body = strconv.AppendInt(append(body, ','), int64(run.First+run.Count-1), 10)
		if i+1 == len(runs) || run.Source != runs[i+1].Source {
			body = append(body, ']')
		}
		body = append(body, "],"...)
	}
	body[len(body)-1] = '}'
	tx.Notes = append(slices.Clip(tx.Notes), store.Note{Key: l.prefix + store.NewEntryID(time.Now()).String(), Body: body})
}

// each visits the notes since a time, by any sidecar's clock.
func (l ledger) each(ctx context.Context, backend store.Letters, since time.Time, visit func(store.Note) error) error {
	return eachNote(ctx, backend, l.prefix, store.FirstEntryID(since.Add(-idSlack)).String(), 64, visit)
}

func (l ledger) keys(ctx context.Context, backend store.Letters, since time.Time) (map[string]bool, error) {
	keys := map[string]bool{}
	err := l.each(ctx, backend, since, func(note store.Note) error {
		keys[note.Key] = true
		return nil
	})
	return keys, err
}

// read returns what the ledger has gained since a time about the sources that are wanted, leaving out some notes.
func (l ledger) read(ctx context.Context, backend store.Letters, since time.Time, wanted func(source string) bool, leftOut map[string]bool) (recordSet, error) {
	found := recordSet{}
	err := l.each(ctx, backend, since, func(note store.Note) error {
		if leftOut[note.Key] {
			return nil
		}
		records, err := store.DecodeNote[recordSet](note)
		for source, runs := range records {
			if wanted(source) {
				found[source] = append(found[source], runs...)
			}
		}
		return err
	})
	return found, err
}

func (l ledger) expire(ctx context.Context, backend store.Letters, now time.Time) error {
	return deleteNotesBelow(ctx, backend, l.prefix, l.prefix+store.FirstEntryID(now.Add(-l.retention)).String())
}

// recordPurge adds to tx which of the records that it purges a replay may be waiting for.
func recordPurge(tx *store.Tx, step []*selection) {
	var purged []store.Run
	for _, s := range step {
		if s.State == store.Outbox || s.State == store.Dead && s.Changed.After(s.Time) {
			purged = s.appendRuns(purged)
		}
	}
	purgedLedger.record(tx, purged)
}

// expireReplayState deletes what replays and imports no longer need to know.
func (mgr *Manager) expireReplayState(ctx context.Context, now time.Time) error {
	return errors.Join(
		replayedLedger.expire(ctx, mgr.store, now), purgedLedger.expire(ctx, mgr.store, now),
		mgr.expireLogPositions(ctx), mgr.expireImportedFiles(ctx, now),
	)
}
