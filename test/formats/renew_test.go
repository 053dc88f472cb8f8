package formats

import (
	"bytes"
	"encoding/binary"
	"errors"
	"path/filepath"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// No setting keeps a lane record beyond 30 days or a message ID beyond a year,
// so their times are moved to the present in each copy of a fixture.

func renewFolder(t *testing.T, dataDir string) {
	t.Helper()
	expiry := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(time.Hour).UnixNano()))
	editBolt(t, filepath.Join(dataDir, "store", "index.db"), func(tx *bbolt.Tx) {
		rewriteBucket(t, tx, "lanes", func(_, lane []byte) []byte { return renewLane(t, lane) })
		if ids := tx.Bucket([]byte("message_ids")); ids != nil {
			renewMessageIDs(t, ids, expiry)
			return
		}
		expiries := tx.Bucket([]byte("expiries"))
		rewriteBucket(t, tx, "claims", func(id, old []byte) []byte {
			must(t, expiries.Delete(append(old, id...)))
			must(t, expiries.Put(append(bytes.Clone(expiry), id...), nil))
			return expiry
		})
	})
}

// renewMessageIDs renews those of the last commit, which are all that a fixture has.
func renewMessageIDs(t *testing.T, ids *bbolt.Bucket, expiry []byte) {
	t.Helper()
	log, counts := ids.Bucket([]byte("log")), ids.Bucket([]byte("counts"))
	last, list := log.Cursor().Last()
	list = bytes.Clone(list)
	for at := 16; at < len(list); at += 24 {
		copy(list[at:], expiry)
	}
	must(t, log.Put(bytes.Clone(last), list))
	end, count := counts.Cursor().Last()
	count = bytes.Clone(count)
	must(t, counts.Delete(end))
	must(t, counts.Put(expiry, count))
}

func (r redisServer) renew() {
	r.t.Helper()
	r.rewrite("lanes", func(lane []byte) []byte { return renewLane(r.t, lane) })
	for key, at := range map[string]time.Time{"lane_ages": time.Now(), "claims": time.Now().Add(time.Hour)} {
		for _, member := range r.ZRange(r.t.Context(), keyPrefix+key, 0, -1).Val() {
			must(r.t, r.ZAdd(r.t.Context(), keyPrefix+key, goredis.Z{Member: member, Score: float64(at.UnixMilli())}).Err())
		}
	}
}

func renewLane(t *testing.T, stored []byte) []byte {
	t.Helper()
	lane, err := store.DecodeLane(stored)
	must(t, err)
	lane.Changed = time.Now()
	return store.AppendLane(nil, &lane)
}

func editBolt(t *testing.T, path string, edit func(*bbolt.Tx)) {
	t.Helper()
	db, err := bbolt.Open(path, 0o600, nil)
	must(t, err)
	err = db.Update(func(tx *bbolt.Tx) error {
		edit(tx)
		return nil
	})
	must(t, errors.Join(err, db.Close()))
}

// rewriteBucket changes each value of a bucket, which must not be empty.
func rewriteBucket(t *testing.T, tx *bbolt.Tx, name string, change func(key, value []byte) []byte) {
	t.Helper()
	bucket, values := tx.Bucket([]byte(name)), map[string][]byte{}
	must(t, bucket.ForEach(func(key, value []byte) error {
		values[string(key)] = bytes.Clone(value)
		return nil
	}))
	if len(values) == 0 {
		t.Fatalf("the fixture has no %s", name)
	}
	for key, value := range values {
		must(t, bucket.Put([]byte(key), change([]byte(key), value)))
	}
}
