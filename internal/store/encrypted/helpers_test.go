package encrypted

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/redis"
	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var (
	orders = store.Partition{Topic: "orders"}
	oldKey = strings.Repeat("0a", keyBytes)
	nowKey = strings.Repeat("1b", keyBytes)
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keysOf returns nil for no lines.
func keysOf(t testing.TB, lines ...string) *Keys {
	t.Helper()
	if len(lines) == 0 {
		return nil
	}
	keys, err := LoadKeys(harness.WriteFile(t, filepath.Join(t.TempDir(), "store.key"), strings.Join(lines, "\n")))
	check(t, err)
	return keys
}

func embedded(t testing.TB, dir string, maxBytes int64) store.Store {
	t.Helper()
	backend, err := bolt.Open(dir, bolt.Options{MaxBytes: maxBytes})
	check(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

func inRedis(t testing.TB, server *harness.Redis, namespace, dir string, maxBytes int64) store.Store {
	t.Helper()
	settings := redis.Settings{Namespace: namespace, MaxBytes: maxBytes, Redis: &redis.Server{Addrs: []string{server.Addr}, Lease: harness.Patience, AllowVolatile: true}}
	backend, err := redis.Open(context.Background(), settings, redis.Options{Dir: dir})
	check(t, err)
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

func over(t testing.TB, backend store.Store, lines ...string) *Store {
	t.Helper()
	s, err := Open(context.Background(), backend, Options{Keys: keysOf(t, lines...)})
	check(t, err)
	return s
}

// settle does what Run would until all is under the first key.
func settle(t *testing.T, s *Store) {
	t.Helper()
	for range 2 {
		_, err := s.updateKeyring(t.Context())
		check(t, err)
		check(t, s.reencrypt(t.Context()))
	}
}

func filesHold(dir string, text []byte) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		found = found || bytes.Contains(data, text)
		return nil
	})
	return found
}
