package formats

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/test/harness"
)

const (
	keyPrefix = "weir:{checkout}:"
	dumpFile  = "keys.json"
	ownerFile = "redis-owner"
)

// dumpedItem is a hash's field, or a sorted set's member. A dump lists them by key, since
// Redis's own dumps do not load into a server that is older than their writer.
type dumpedItem struct {
	Name  []byte   `json:"name"`
	Value []byte   `json:"value,omitempty"`
	Score *float64 `json:"score,omitempty"`
}

type redisServer struct {
	*goredis.Client
	t      *testing.T
	config string // for proxy.yaml
}

func startRedis(t *testing.T) redisServer {
	t.Helper()
	server := harness.StartRedis(t)
	client := goredis.NewClient(&goredis.Options{Addr: server.Addr})
	t.Cleanup(func() { client.Close() })
	return redisServer{client, t, "store: {redis: '" + server.URL + "', namespace: checkout}"}
}

func (r redisServer) dump() string {
	r.t.Helper()
	ctx := r.t.Context()
	keys, err := r.Keys(ctx, "*").Result()
	must(r.t, err)
	dump := map[string][]dumpedItem{}
	for _, key := range keys {
		var items []dumpedItem
		if r.Type(ctx, key).Val() == "hash" {
			fields, err := r.HGetAll(ctx, key).Result()
			must(r.t, err)
			for name, value := range fields {
				items = append(items, dumpedItem{Name: []byte(name), Value: []byte(value)})
			}
		} else {
			members, err := r.ZRangeWithScores(ctx, key, 0, -1).Result()
			must(r.t, err)
			for _, m := range members {
				items = append(items, dumpedItem{Name: []byte(m.Member.(string)), Score: &m.Score})
			}
		}
		slices.SortFunc(items, func(a, b dumpedItem) int { return bytes.Compare(a.Name, b.Name) })
		for _, item := range items {
			checkAnonymous(r.t, key, string(item.Name)+string(item.Value))
		}
		dump[key] = items
	}
	text, err := json.MarshalIndent(dump, "", " ")
	must(r.t, err)
	return string(text)
}

func (r redisServer) load(text string) {
	r.t.Helper()
	var dump map[string][]dumpedItem
	must(r.t, json.Unmarshal([]byte(text), &dump))
	pipe := r.Pipeline()
	for key, items := range dump {
		for _, item := range items {
			if item.Score != nil {
				pipe.ZAdd(r.t.Context(), key, goredis.Z{Member: item.Name, Score: *item.Score})
			} else {
				pipe.HSet(r.t.Context(), key, item.Name, item.Value)
			}
		}
	}
	_, err := pipe.Exec(r.t.Context())
	must(r.t, err)
}

// rewrite changes each value of one of the namespace's hashes, which must not be empty.
func (r redisServer) rewrite(key string, change func([]byte) []byte) {
	r.t.Helper()
	fields := r.HGetAll(r.t.Context(), keyPrefix+key).Val()
	if len(fields) == 0 {
		r.t.Fatalf("the dump has no %s", key)
	}
	for name, value := range fields {
		must(r.t, r.HSet(r.t.Context(), keyPrefix+key, name, change([]byte(value))).Err())
	}
}
