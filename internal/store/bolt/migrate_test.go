package bolt

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
)

// closeInFormat1 leaves a store as format 1 has it, with bad as its total.
func closeInFormat1(t *testing.T, s *Store, bad int64) {
	t.Helper()
	must(t, s.Close())
	db, err := openIndex(s.indexPath())
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{dueBucket, laneDaysBucket, leasesBucket, leaseEndsBucket} {
			must(t, tx.DeleteBucket(name))
		}
		info := tx.Bucket(infoBucket)
		return errors.Join(info.Put(formatKey, encodeUint(store.Format1)), info.Put(badKey, encodeUint(uint64(bad))))
	}))
	must(t, db.Close())
}

func countKeys(t *testing.T, s *Store, bucket []byte) (n int) {
	t.Helper()
	must(t, s.view(t.Context(), func(tx *bbolt.Tx) error {
		n = tx.Bucket(bucket).Stats().KeyN
		return nil
	}))
	return n
}

func TestMigrationCountsCopiesOnce(t *testing.T) {
	t.Parallel()
	copied, invalid := storetest.Entry(store.Outbox, orders, "copy"), storetest.Entry(store.Dead, orders, "invalid")
	copied.Copy, copied.Reason, invalid.Reason = true, store.ReasonCopy, store.ReasonInvalid
	s := open(t, t.TempDir(), 0)
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{copied, invalid}}))
	closeInFormat1(t, s, invalid.Cost())
	for range 2 {
		s = open(t, s.dir, 0)
		usage, err := s.Usage(t.Context())
		must(t, errors.Join(err, s.Close()))
		if want := copied.Cost() + invalid.Cost(); usage.Bad != want {
			t.Fatalf("%d bytes count as invalid, want %d", usage.Bad, want)
		}
	}
}

func TestExpiredLanesAreDeletedWhicheverFormatWroteThem(t *testing.T) {
	t.Parallel()
	const each = 2*lanesPerStep + 1
	longAgo := time.Now().Add(-store.LaneRetention - 25*time.Hour)
	write := func(s *Store, topic string, changed time.Time) {
		var tx store.Tx
		for id := range int64(each) {
			tx.Lanes = append(tx.Lanes, store.Lane{Key: store.LaneKey{Partition: store.Partition{Topic: topic}, ProducerID: id}, Changed: changed})
		}
		must(t, s.Commit(t.Context(), &tx))
	}
	withoutHousekeeping := func(dir string) *Store {
		s, err := Open(dir, Options{tick: time.Hour})
		must(t, err)
		return s
	}
	s := withoutHousekeeping(t.TempDir())
	write(s, "expired in format 1", longAgo)
	write(s, "fresh in format 1", time.Now())
	closeInFormat1(t, s, 0)
	s = withoutHousekeeping(s.dir)
	write(s, "expired", longAgo)
	write(s, "changed again", longAgo)
	write(s, "changed again", time.Now())
	must(t, s.Commit(t.Context(), &store.Tx{Leases: []store.Lease{{Expires: time.Now()}}}))
	must(t, s.Close())

	s = open(t, s.dir, 0)
	eventually(t, "only the fresh records are left, and are indexed", func() bool {
		return countKeys(t, s, lanesBucket) == 2*each && countKeys(t, s, laneDaysBucket) == 2*each &&
			countKeys(t, s, leasesBucket)+countKeys(t, s, leaseEndsBucket) == 0
	})
}

func TestMigrationOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, 16<<20)
	s := open(t, filepath.Join(disk, "store"), 0)
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "spooled")}}))
	closeInFormat1(t, s, 0)
	_ = os.WriteFile(filepath.Join(disk, "other"), make([]byte, 16<<20), 0o600) // as much as fits
	if drained := drain(t, open(t, s.dir, 0)); drained != 1 {
		t.Errorf("drained %d entries", drained)
	}
}
