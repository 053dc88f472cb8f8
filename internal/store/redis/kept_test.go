package redis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

func deduped(values ...string) *store.Tx {
	tx := spooled(values...)
	for i := range tx.Add {
		tx.Add[i].Reason = store.ReasonDedupe
	}
	return tx
}

func TestPayloadsUnderDedupeAreNotReadBackUnlessTheyChanged(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	s := open(t, settings(t, server.URL), t.TempDir())
	large := strings.Repeat("x", 1<<20)
	tx := deduped("old", large, "last")
	must(t, s.Commit(t.Context(), tx))
	rewritten := storetest.Entry(store.Outbox, orders, "new")
	rewritten.ID, rewritten.Revision = tx.Add[0].ID, 1
	must(t, s.Commit(t.Context(), &store.Tx{Rewrite: []store.Entry{rewritten}}))

	for _, wantFromRedis := range []bool{false, true} {
		server.Do("CONFIG", "RESETSTAT")
		_, values, err := outbox(t, s)
		if must(t, err); !slices.Equal(values, []string{"new", large, "last"}) {
			t.Fatalf("the outbox holds %.10q", values)
		}
		_, stats, _ := strings.Cut(server.Do("INFO", "stats"), "total_net_output_bytes:")
		var sent int
		_, err = fmt.Sscan(stats, &sent)
		if must(t, err); sent > len(large) != wantFromRedis {
			t.Errorf("Redis sent %d bytes; the large payload should be among them: %v", sent, wantFromRedis)
		}
	}
}

func TestKeptPayloadsAreBounded(t *testing.T) {
	t.Parallel()
	var kept keptPayloads
	for range 20 {
		kept.keep(deduped(strings.Repeat("x", 1<<20)))
	}
	if n := len(kept.take(store.OutboxKey{Partition: orders})); n == 0 || n<<20 > maxKeptBytes || kept.bytes != 0 {
		t.Errorf("%d payloads were kept, and %d bytes still count", n, kept.bytes)
	}
}
