package poison

import (
	"context"
	"log/slog"
	"slices"
	"testing"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/principal"
)

// lateResponses applies the commits that add a dead letter, and says that their outcome is unknown.
type lateResponses struct{ store.Store }

func (s lateResponses) Commit(ctx context.Context, tx *store.Tx) error {
	if err := s.Store.Commit(ctx, tx); err != nil || len(tx.Add) == 0 {
		return err
	}
	return store.ErrUnknown
}

func TestRecordIsLeftOutAfterALostResponseFromTheStore(t *testing.T) {
	t.Parallel()
	for _, reloaded := range []bool{true, false} {
		letters, err := bolt.Open(t.TempDir(), bolt.Options{})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = letters.Close() })
		announcer := announce.New(announce.Options{Store: letters, Policies: policy.NewHolder(policy.Everything(policy.DefaultRule("team")))})
		w := New(Options{Principals: principal.New(principal.Options{}), Store: lateResponses{letters}, Announcer: announcer, Logger: slog.New(slog.DiscardHandler)})
		world := newWorld(1, 2)
		g, p := &watched{group: world.group, loaded: true}, world.at(0)
		deadLetterFirst := func(offset int64) error {
			p.Offset, p.Deliveries, p.changed = offset, 2, true
			defer w.save(t.Context(), g)
			return w.deadLetterSuspect(t.Context(), policy.Client{}, g, p, &foundRecord{offset: offset, batch: wire.NewBatch(wire.CodecNone, make([]wire.Record, 1))})
		}
		if err := deadLetterFirst(7); err == nil || len(p.SetAside) > 0 {
			t.Fatalf("with no response from the store: %v, and %v are left out", err, p.SetAside)
		}
		if reloaded {
			w.load(t.Context(), g)
		}
		for _, offset := range []int64{7, 8} { // the second has had no success before it
			if err := deadLetterFirst(offset); err != nil || !slices.Equal(p.SetAside, []int64{7}) {
				t.Errorf("reloaded %v, offset %d: %v, and %v are left out", reloaded, offset, err, p.SetAside)
			}
		}
		if groups, err := letters.Groups(t.Context()); err != nil || len(groups) != 1 || groups[0].Records != 1 {
			t.Errorf("the store has %+v, %v", groups, err)
		}
	}
}
