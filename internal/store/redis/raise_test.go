package redis

import (
	"errors"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

func expectFormat(t *testing.T, s *Store, want int) {
	t.Helper()
	format, err := s.Format(t.Context())
	must(t, err)
	if format != want {
		t.Fatalf("the format is %d, want %d", format, want)
	}
}

func TestFormatStaysWhileAnOlderSidecarHasALease(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	cfg, admin, ctx := settings(t, server.URL), control(t, server.Addr), t.Context()
	const prefix, older = "weir:{checkout}:", "OLDERSIDECARNAME"
	must(t, admin.HSet(ctx, prefix+"state", "format", 1).Err())
	must(t, admin.HSet(ctx, prefix+"tokens", older, "2ATOKENOFTHEFIRSTRELEASE").Err())
	// Its lease has run out, and yet it goes on until somebody adopts it.
	must(t, admin.ZAdd(ctx, prefix+"leases", goredis.Z{Member: older, Score: 1}).Err())

	tool := open(t, cfg, "")
	if err := tool.RaiseFormat(ctx); !errors.Is(err, store.ErrOlderSidecars) {
		t.Fatalf("raising got %v", err)
	}
	expectFormat(t, tool, store.Format1)

	s := open(t, cfg, t.TempDir())
	_, err := s.runLease(ctx, "renew", s.lease.grant.Load(), true)
	must(t, err)
	expectFormat(t, s, store.Format1)
	must(t, tool.RaiseFormat(ctx))
	expectFormat(t, s, store.Format2)
}

func TestEmptyNamespaceGetsTheFormatThatItLastHad(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	cfg, admin := settings(t, server.URL), control(t, server.Addr)
	state := namespaceKeys(cfg.Namespace)[0]
	s := open(t, cfg, t.TempDir())
	expectFormat(t, s, store.NewestFormat)

	must(t, admin.HSet(t.Context(), state, "format", 1).Err())
	expectFormat(t, s, store.Format1)
	must(t, admin.FlushAll(t.Context()).Err())
	must(t, s.Put(t.Context(), "name", []byte("value")))
	if format := admin.HGet(t.Context(), state, "format").Val(); format != "1" {
		t.Errorf("a namespace of format 1 that lost its data has format %q", format)
	}
}

func TestFormat1KeepsCustodyWithoutAPrincipalsName(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	cfg := settings(t, server.URL)
	must(t, control(t, server.Addr).HSet(t.Context(), namespaceKeys(cfg.Namespace)[0], "format", 1).Err())
	s := open(t, cfg, t.TempDir())
	entry := storetest.Entry(store.Outbox, store.Partition{Topic: "orders"}, "record")

	entry.SetPrincipal("ann", true)
	if err := s.Commit(t.Context(), &store.Tx{Add: []store.Entry{entry}}); !errors.Is(err, store.ErrNeedsFormat2) {
		t.Errorf("a principal's own outbox got %v", err)
	}
	entry.SetPrincipal("ann", false)
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{entry}}))
	page, err := s.ReadOutbox(t.Context(), entry.OutboxKey(), 0, 10, 1<<20)
	if err != nil || len(page.Entries) != 1 || page.Entries[0].Principal != "" {
		t.Errorf("the outbox has %+v (%v)", page.Entries, err)
	}
}
