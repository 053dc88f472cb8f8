package manager

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
)

// copyOf is what waits for a dead-letter topic.
func copyOf(f *fixture, e store.Entry) store.Entry {
	records, err := e.Batch.Records(wire.MaxDecompressed)
	f.must(err)
	for i := range records {
		records[i].Value = fmt.Appendf(nil, "copy-%s", records[i].Value)
		records[i].Headers = []wire.Header{{Key: []byte(dlq.CopyIDHeader), Value: []byte(idOf(e, i))}}
	}
	copied := storetest.Entry(store.Outbox, clicks, "")
	copied.Batch, copied.Copy, copied.Reason = wire.NewBatch(wire.CodecNone, records), true, store.ReasonCopy
	copied.Records, copied.Bytes = e.Records, int32(len(copied.Batch))
	return copied
}

func TestPurgeTakesTheCopiesOfWhatItDeletes(t *testing.T) {
	for _, c := range []struct{ filter, result, left string }{
		{"id=FIRST", "1 done, 0 left", "b c copy-b copy-c"},
		{"topic=orders&key=key-1", "1 done, 0 left", "a c copy-a copy-c"},
		{"key=key-1", "2 done, 0 left", "a c copy-a copy-c"},
		{"reason=invalid", "1 done, 0 left", "a b copy-a copy-b"},
		{"", "3 done, 0 left", ""},
	} {
		t.Run(c.filter, func(t *testing.T) {
			f := newFixture(t, 0)
			f.down["clicks"] = true
			first, second := deadLetter(orders, "a", "b"), deadLetter(orders, "c")
			second.Reason = store.ReasonInvalid
			f.add(first, second, copyOf(f, first), copyOf(f, second))
			for _, dryRun := range []bool{true, false} {
				result, err := f.Purge(t.Context(), f.filter(strings.Replace(c.filter, "FIRST", idOf(first, 0), 1)), dlq.PurgeOptions{DryRun: dryRun}, nil)
				f.must(err)
				f.expect("purge", tally(result), c.result)
			}
			f.expect("pending", f.values(""), c.left)
		})
	}
}

func TestPurgeByAFieldWarnsOfWhatItCannotSearch(t *testing.T) {
	for _, c := range []struct{ where, value, want string }{
		{"body.id=7", `{"body":{"id":7}}`, "1 done, 0 warnings"},
		{"body.id=7", `{"body":{"id":8},"note":"{}"}`, "0 done, 0 warnings"},
		{"body.id=7", `{"body":[{"type_url":"a/B","value":"CAc="}]}`, "0 done, 1 warnings"},
		{"body.id=7", `{"body":"eyJpZCI6N30="}`, "0 done, 1 warnings"},
		{"body.id=7&where=kind=a", `{"body":"eyJpZCI6N30=","kind":"b"}`, "0 done, 0 warnings"},
		{"*.id=7", `{"body":"{\"id\":7}"}`, "0 done, 1 warnings"},
		{"*.id=7", `{"note":"text"}`, "0 done, 0 warnings"},
		{"id=7", "\x08\x07", "0 done, 1 warnings"},
		{"id=7", "id: 8\n", "0 done, 0 warnings"},
	} {
		t.Run(c.where+" of "+c.value, func(t *testing.T) {
			f := newFixture(t, 0)
			f.add(deadLetter(orders, c.value))
			result, err := f.Purge(t.Context(), f.filter("where="+c.where), dlq.PurgeOptions{}, nil)
			f.must(err)
			f.expect("purge", fmt.Sprintf("%d done, %d warnings", result.Done, len(result.Warnings)), c.want)
		})
	}
}

func TestPurgeTakesAnErrorThatQuotesItsRecord(t *testing.T) {
	f := newFixture(t, 0)
	quoting, other := deadLetter(orders, "a", `{"ann@example.com": 1}`), deadLetter(orders, "b", `{"ann@example.com": 1}`)
	quoting.Error = `"/ann@example.com" is of type number, not string`
	f.add(quoting, other)
	_, err := f.Purge(t.Context(), f.filter("key=key-1"), dlq.PurgeOptions{}, nil)
	f.must(err)
	f.expect("the error that quoted", mustShow(f, dlq.RecordID{Source: dlq.SourceID(quoting.ID)}).Error, withheldError)
	f.expect("the other", mustShow(f, dlq.RecordID{Source: dlq.SourceID(other.ID)}).Error, other.Error)
}

func TestPurgeByKeyHashesKeysThatTheAuditLogHas(t *testing.T) {
	f := newFixture(t, 0)
	old, err := store.NewNote(auditKey(store.NewEntryID(time.Now())), dlq.AuditEntry{Action: "export", Request: url.Values{"key": {"customer-7"}}})
	f.must(errors.Join(err, f.store.Commit(t.Context(), &store.Tx{Notes: []store.Note{old}})))
	_, err = f.Purge(t.Context(), f.filter("key=customer-7"), dlq.PurgeOptions{}, nil)
	f.must(err)
	notes, err := f.store.Notes(t.Context(), auditPrefix, "", 9)
	f.must(err)
	if len(notes) != 2 || strings.Contains(string(notes[0].Body)+string(notes[1].Body), "customer-7") {
		t.Errorf("the audit log has %s", notes)
	}
}

// erasures counts calls of Erase, and fails them while err is set.
type erasures struct {
	store.Store
	done int
	err  error
}

func (s *erasures) Erase(ctx context.Context) (string, error) {
	if s.err != nil {
		return "", s.err
	}
	s.done++
	return s.Store.Erase(ctx)
}

func TestErasingThatWasCutShortIsFinishedAfterARestart(t *testing.T) {
	f := newFixture(t, 0)
	f.add(deadLetter(orders, "a"))
	s := &erasures{Store: f.store, err: context.Canceled}
	if _, err := New(Options{Store: s}).Purge(t.Context(), dlq.Filter{}, dlq.PurgeOptions{}, nil); err == nil {
		t.Fatal("a purge that did not erase has succeeded")
	}
	s.err = nil
	for range 2 {
		f.must(New(Options{Store: s}).finishErasing(t.Context()))
	}
	f.expect("erasures", fmt.Sprint(s.done), "1")
}

func TestPurgeGoesOnInPartsWhereRemaindersFindNoRoom(t *testing.T) {
	f := newFixture(t, 0)
	for i := range 7 {
		f.add(deadLetter(orders, fmt.Sprint(i), "gone"))
	}
	manager := New(Options{Store: interposed{f.store, func(tx *store.Tx) error {
		if len(tx.Rewrite) > 2 {
			return store.ErrFull
		}
		return nil
	}}})
	result, err := manager.Purge(t.Context(), f.filter("key=key-1"), dlq.PurgeOptions{}, nil)
	f.must(err)
	f.expect("purge", tally(result), "7 done, 0 left")
	f.expect("pending", f.values(""), "0 1 2 3 4 5 6")
}
