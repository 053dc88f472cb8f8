package redis

import (
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/test/harness"
)

func TestAParkedSpoolKeepsItsOrderWhereverItsPrincipalReturns(t *testing.T) {
	t.Parallel()
	cfg, anns := settings(t, harness.StartRedis(t).URL), store.OutboxKey{Partition: orders, Principal: "ann"}
	cfg.Redis.Lease = 2 * time.Second
	var annIsAt atomic.Int32
	sidecars := make([]*Store, 2)
	for i := range sidecars {
		sidecars[i] = open(t, cfg, t.TempDir())
		sidecars[i].SetPrincipals(func(string) bool { return int(annIsAt.Load()) == i })
	}
	add := func(s *Store, value string) store.EntryID {
		tx := spooled(value)
		tx.Add[0].SetPrincipal("ann", true)
		must(t, s.Commit(t.Context(), tx))
		return tx.Add[0].ID
	}
	read := func(s *Store) (ids []store.EntryID, backlog store.Backlog) {
		page, err := s.ReadOutbox(t.Context(), anns, 0, 10, 1<<20)
		must(t, err)
		for _, e := range page.Entries {
			ids = append(ids, e.ID)
		}
		return ids, page.Backlog
	}

	want := []store.EntryID{add(sidecars[0], "a")}
	annIsAt.Store(-1)
	for i, s := range sidecars {
		harness.Eventually(t, "it has none of the spool, and queues behind it", func() bool {
			_, backlog := read(s)
			return backlog.Behind && backlog.Records == 0
		})
		if listed := s.spools.partitions(); i == 0 && !slices.Contains(listed, anns) {
			t.Errorf("the data folder lists %v, so a restart without Redis would overtake the spool", listed)
		}
	}
	want = append(want, add(sidecars[1], "b"))
	annIsAt.Store(1)
	harness.Eventually(t, "it is claimed", func() bool {
		_, backlog := read(sidecars[1])
		return !backlog.Behind
	})
	want = append(want, add(sidecars[1], "c"))
	if got, _ := read(sidecars[1]); !slices.Equal(got, want) {
		t.Errorf("the outbox holds %v, want %v", got, want)
	}
}
