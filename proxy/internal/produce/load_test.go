package produce

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// crowdedStore takes long to list its lanes, and has no outboxes.
type crowdedStore struct{ store.Custody }

func (crowdedStore) Moves() <-chan struct{} { return nil }

func (crowdedStore) Outboxes(ctx context.Context) ([]store.Backlog, error) { return nil, ctx.Err() }

func (crowdedStore) Lanes(ctx context.Context) ([]store.Lane, error) {
	time.Sleep(3 * storeTimeout)
	return nil, ctx.Err()
}

func TestLanesAreReadHoweverLongThatTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engine, err := New(Options{Store: crowdedStore{}})
		check(t, err)
		defer engine.Close()
		if !engine.newcomers.mayWrite(7) {
			t.Error("a producer from before the start may not write")
		}
	})
}
