package manager

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

func (f *fixture) revision(id dlq.RecordID) dlq.MendOptions {
	f.Helper()
	current, err := f.Mend(f.Context(), id, dlq.Mend{}, dlq.MendOptions{DryRun: true})
	f.must(err)
	return dlq.MendOptions{Revision: current.Revision}
}

func toValue(value string) dlq.Mend { return dlq.Mend{Value: json.RawMessage(`"` + value + `"`)} }

func (f *fixture) lastAudit() string {
	f.Helper()
	log, err := f.Audit(f.Context(), time.Time{}, 1)
	f.must(err)
	return fmt.Sprintln(log[0].Action, log[0].Outcome, log[0].Topics)
}

func TestOfRivalMendsOneWinsAndNeighboursDoNotCollide(t *testing.T) {
	f, batch := newFixture(t, 0), deadLetter(orders, "a", "b", "c")
	f.add(batch)
	var mends sync.WaitGroup
	var saved [3]atomic.Int32
	for i := range saved {
		id := recordID(&batch.Meta, i)
		seen := f.revision(id)
		for range 4 {
			mends.Go(func() {
				_, err := f.Mend(f.Context(), id, toValue(fmt.Sprint("new", i)), seen)
				if err == nil {
					saved[i].Add(1)
				} else if !errors.Is(err, dlq.ErrChanged) {
					t.Error(err)
				}
			})
		}
	}
	mends.Wait()
	f.expect("saved", fmt.Sprint(saved[0].Load(), saved[1].Load(), saved[2].Load()), "1 1 1")
	f.expect("values", f.values(""), "new0 new1 new2")
}

func TestMendChangesOnlyTheDeadLetterThatWasSeen(t *testing.T) {
	f, batch := newFixture(t, 0), deadLetter(orders, "a", "b")
	f.add(batch)
	a, b := recordID(&batch.Meta, 0), recordID(&batch.Meta, 1)
	seenA, seenB := f.revision(a), f.revision(b)
	refused := func(id dlq.RecordID, change dlq.Mend, options dlq.MendOptions, want error) {
		t.Helper()
		if _, err := f.Mend(f.Context(), id, change, options); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
	refused(a, toValue("x"), dlq.MendOptions{}, dlq.ErrBadRequest)
	refused(a, toValue("card [weir:masked]"), seenA, dlq.ErrBadRequest)
	refused(a, dlq.Mend{ValueJSON: new("{")}, seenA, dlq.ErrBadRequest)

	var exported strings.Builder
	f.must(f.Export(f.Context(), dlq.Filter{}, &exported))
	_, err := f.Mend(f.Context(), a, toValue("x"), seenA)
	f.must(err)
	f.expect("audit", f.lastAudit(), "mend 1 mended [orders]\n")
	imported, err := f.Import(f.Context(), strings.NewReader(exported.String()), false)
	f.must(err)
	f.expect("overwritten by an older export", fmt.Sprint(imported.Overwritten), "1")
	refused(a, toValue("y"), seenA, dlq.ErrChanged) // although it is "a" again

	seenA = f.revision(a)
	f.replay("id="+a.String(), dlq.ReplayOptions{})
	refused(a, toValue("y"), seenA, dlq.ErrChanged)
	_, err = f.Purge(f.Context(), f.filter("id="+b.String()), dlq.PurgeOptions{}, nil)
	f.must(err)
	f.expect("audit", f.lastAudit(), "purge 1 purged, 0 left pending [orders]\n")
	refused(b, toValue("y"), seenB, dlq.ErrNoRecord)
	f.expect("pending", f.values(""), "")
}

// stoppingStore ends a context during the first commit that changes records, as a stop can.
type stoppingStore struct {
	store.Store
	stop context.CancelFunc
}

func (s stoppingStore) Commit(ctx context.Context, tx *store.Tx) error {
	err := s.Store.Commit(ctx, tx)
	if len(tx.Update)+len(tx.Delete) > 0 {
		s.stop()
		return errors.Join(err, ctx.Err())
	}
	return err
}

func TestAStoppedReplayOrPurgeHasTrueFigures(t *testing.T) {
	f := newFixture(t, 0)
	const total = stepEntries + 20
	var letters []store.Entry
	for range total {
		letters = append(letters, deadLetter(orders, "v"))
	}
	f.add(letters...)
	inner := f.store
	stopping := func() context.Context {
		ctx, stop := context.WithCancel(f.Context())
		f.store = stoppingStore{inner, stop}
		return ctx
	}
	check := func(action, verb string, got dlq.Progress, err error, before int64) {
		t.Helper()
		stats, errStats := f.Stats(f.Context(), dlq.Filter{})
		f.must(errStats)
		left := stats.Total.Records
		if !errors.Is(err, context.Canceled) || left == 0 || left == before {
			t.Fatalf("it was not stopped midway: %d are left, %v", left, err)
		}
		f.expect(action, tally(got), fmt.Sprintf("%d done, %d left", before-left, left))
		f.expect("audit", f.lastAudit(), fmt.Sprintf("%s %d %s, %d left pending [orders]\n", action, before-left, verb, left))
	}
	replayed, err := f.Replay(stopping(), dlq.Filter{}, dlq.ReplayOptions{Rate: 50}, nil)
	check("replay", "replayed", replayed, err, total)
	purged, err := f.Purge(stopping(), dlq.Filter{}, dlq.PurgeOptions{}, nil)
	check("purge", "purged", purged, err, replayed.Left)
}
