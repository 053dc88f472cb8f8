package redis

import (
	"errors"
	"strings"
	"testing"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

func TestStuckTopicLeavesRoomUnderAMaxMemoryBelowTheLimit(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t, "--maxmemory", "12mb")
	cfg := settings(t, server.URL)
	cfg.MaxBytes = 1 << 30
	s := open(t, cfg, t.TempDir())
	add := func(topic string) error {
		entry := storetest.Entry(store.Outbox, store.Partition{Topic: topic}, strings.Repeat("x", 64<<10))
		return s.Commit(t.Context(), &store.Tx{Add: []store.Entry{entry}})
	}
	var err error
	entries := 0
	for ; err == nil; entries++ {
		err = add("stuck")
	}
	if !errors.Is(err, store.ErrFull) || !strings.Contains(err.Error(), "for topic stuck") || entries < 80 {
		t.Fatalf("after %d entries: %v", entries, err)
	}
	must(t, add("healthy"))
}

func TestWhenMaxMemoryCapsTheStore(t *testing.T) {
	const lasting, expiring = "keys=9,expires=0,avg_ttl=0", "keys=9,expires=5,avg_ttl=10"
	for _, c := range []struct {
		limit, policy, keys string
		capped              bool
	}{
		{"0", "noeviction", lasting, false},
		{"", "", "", false},
		{"1000", "noeviction", expiring, true},
		{"1000", "volatile-lru", lasting, true},
		{"1000", "volatile-lru", expiring, false}, // a cache fills the memory, and makes way
	} {
		if got := (serverInfo{"maxmemory": c.limit, "maxmemory_policy": c.policy, "db0": c.keys}).capped(); got != c.capped {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
