package manager

import (
	"context"
	"errors"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	receiptRetention = 90 * 24 * time.Hour
	receiptsEvery    = 5 * time.Second
	// Receipts may take maxReceiptBytes, or one part in receiptShare of the store's limit if that is less.
	maxReceiptBytes = 64 << 20
	receiptShare    = 64
	// noteOverhead is what a back end needs for a note besides its key and body.
	noteOverhead = 128
	// receiptSpans is about how many spans a full budget has.
	receiptSpans = 32

	receiptTallyKey = "receipt-tally"
)

// receiptTally knows the size of the receipts, so that each is read only once for that. They are counted and deleted in spans.
// Deleting a span twice does no harm, so the sidecars of a shared store need no lock, and whichever tally is written last is true.
type receiptTally struct {
	Spans []receiptSpan `json:"spans"` // oldest first
	// Deleted is the key of the last note that has been deleted.
	Deleted string `json:"deleted"`
}

// receiptSpan is the notes behind the span before it, up to the key Last.
type receiptSpan struct {
	Last  string `json:"last"`
	Bytes int64  `json:"bytes"`
}

func (t *receiptTally) counted() string {
	if len(t.Spans) == 0 {
		return t.Deleted
	}
	return t.Spans[len(t.Spans)-1].Last
}

func (t *receiptTally) add(note store.Note, spanBytes int64) {
	last := len(t.Spans) - 1
	if last < 0 || t.Spans[last].Bytes >= spanBytes || !sameDay(receiptTime(t.Spans[last].Last), receiptTime(note.Key)) {
		t.Spans = append(t.Spans, receiptSpan{})
	}
	span := &t.Spans[len(t.Spans)-1]
	span.Last = note.Key
	span.Bytes += int64(len(note.Key) + len(note.Body) + noteOverhead)
}

func sameDay(a, b time.Time) bool {
	return a.Truncate(24 * time.Hour).Equal(b.Truncate(24 * time.Hour))
}

// receiptTime is when a note of receipts was committed. It is 1970 for what is no such key.
func receiptTime(key string) time.Time {
	end := min(len(store.FirstReceiptKey(time.Time{})), len(key))
	id, _ := store.ParseEntryID(key[min(len(store.ReceiptPrefix), end):end])
	return id.Time()
}

// trim drops the oldest spans until the rest are young enough and fit the budget.
func (t *receiptTally) trim(budget int64, now time.Time) {
	for _, span := range t.Spans {
		budget -= span.Bytes
	}
	for len(t.Spans) > 0 && (budget < 0 || now.Sub(receiptTime(t.Spans[0].Last)) > receiptRetention) {
		budget += t.Spans[0].Bytes
		t.Deleted, t.Spans = t.Spans[0].Last, t.Spans[1:]
	}
}

// expireReceipts deletes the oldest receipts. They count towards no limit, and get only room that entries do not use.
func (mgr *Manager) expireReceipts(ctx context.Context, now time.Time) error {
	usage, err := mgr.store.Usage(ctx)
	if err != nil {
		return err
	}
	tally, _, err := readNote[receiptTally](ctx, mgr.store, receiptTallyKey)
	if err != nil {
		return err
	}
	counted, deleted := tally.counted(), tally.Deleted
	share, end := min(usage.Limit/receiptShare, maxReceiptBytes), store.FirstReceiptKey(now)
	err = eachNote(ctx, mgr.store, store.ReceiptPrefix, counted[min(len(store.ReceiptPrefix), len(counted)):], 1024, func(note store.Note) error {
		if note.Key >= end { // counting what a fast clock wrote would skip all until then
			return errStop
		}
		tally.add(note, max(share/receiptSpans, 1))
		return nil
	})
	if err != nil && !errors.Is(err, errStop) {
		return err
	}
	tally.trim(min(share, usage.Limit-usage.Used), now)
	if tally.counted() == counted && tally.Deleted == deleted {
		return nil
	}
	note, err := store.NewNote(receiptTallyKey, tally)
	if err != nil {
		return err
	}
	// The tally goes first, so that no receipt is gone unannounced. What a crash leaves goes with the next span.
	if err := mgr.store.Commit(ctx, &store.Tx{Notes: []store.Note{note}}); err != nil || tally.Deleted == deleted {
		return err
	}
	return deleteNotesBelow(ctx, mgr.store, store.ReceiptPrefix, tally.Deleted+"\x00")
}
