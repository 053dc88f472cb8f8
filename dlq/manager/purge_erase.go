package manager

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// Each deletion of a purge is committed with a note, which goes once the bytes are erased.
// So a purge that was interrupted, or whose sidecar was killed, is still followed by its erasure.
const erasurePrefix = "erase/"

func newErasureNote() store.Note {
	note, _ := store.NewNote(erasurePrefix+store.NewEntryID(time.Now()).String(), struct{}{}) // this always encodes
	return note
}

// erase ends a purge. What it cannot finish is left to Run.
func (p *purger) erase(ctx context.Context) error {
	kept, err := p.manager.erase(ctx)
	if err != nil {
		p.manager.erased.Store(false)
		return fmt.Errorf("the deleted records are not erased from the store's files yet; purge again to finish: %w", err)
	}
	if kept != "" {
		p.warn(kept)
	}
	return nil
}

// erase removes all that the store still has of deleted records, and says what it cannot reach.
func (mgr *Manager) erase(ctx context.Context) (kept string, err error) {
	var done []store.Note
	err = eachNote(ctx, mgr.store, erasurePrefix, "", dlq.MaxPageSize, func(note store.Note) error {
		done = append(done, store.Note{Key: note.Key})
		return nil
	})
	if err != nil {
		return "", err
	}
	if mgr.forget != nil {
		if err := mgr.forget(ctx, mgr.store); err != nil {
			return "", err
		}
	}
	kept, err = mgr.store.Erase(ctx)
	if err != nil || len(done) == 0 {
		return kept, err
	}
	return kept, mgr.store.Commit(ctx, &store.Tx{Notes: done})
}

// finishErasing erases after purges that did not get that far, in this run or an earlier one.
func (mgr *Manager) finishErasing(ctx context.Context) error {
	if mgr.erased.Swap(true) {
		return nil
	}
	notes, err := mgr.store.Notes(ctx, erasurePrefix, "", 1)
	if err == nil && len(notes) > 0 {
		_, err = mgr.erase(ctx)
	}
	if err != nil {
		mgr.erased.Store(false)
	}
	return err
}

const (
	// withheldError replaces an error that quoted a purged record.
	withheldError = "the error quoted a record of the same batch, and was purged with it"
	// minQuote is the shortest text that counts as quoted. Shorter ones match by chance.
	minQuote = 4
)

var errorWords = regexp.MustCompile(`[\pL\pN][\pL\pN._@+-]*[\pL\pN]`)

// errorWithoutQuotes is the error for what remains of a decoded entry. The records of an entry share one error,
// so it goes if it has a word that a chosen record has and no remaining one does.
func (s *selection) errorWithoutQuotes() string {
	holdsWord := func(indexes []int, word []byte) bool {
		return slices.ContainsFunc(indexes, func(i int) bool {
			return s.anyVersion(i, func(r *wire.Record) bool { return holds(r, word) })
		})
	}
	rest := s.unpicked()
	for _, word := range errorWords.FindAll([]byte(s.Error), -1) {
		if len(word) >= minQuote && holdsWord(s.picks, word) && !holdsWord(rest, word) {
			return withheldError
		}
	}
	return s.Error
}

func holds(r *wire.Record, text []byte) bool {
	return bytes.Contains(r.Key, text) || bytes.Contains(r.Value, text) ||
		slices.ContainsFunc(r.Headers, func(h wire.Header) bool { return bytes.Contains(h.Key, text) || bytes.Contains(h.Value, text) })
}
