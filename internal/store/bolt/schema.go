package bolt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// The buckets of index.db. Numbers are big-endian u64.
var (
	infoBucket     = []byte("info")     // the keys below
	entriesBucket  = []byte("entries")  // ID → metadata | location of the payload
	partsBucket    = []byte("parts")    // place → nothing, for entries whose source is not their ID
	groupsBucket   = []byte("groups")   // group key → totals
	membersBucket  = []byte("members")  // group key → bucket of: place → nothing
	backlogsBucket = []byte("backlogs") // outbox key → totals
	outboxesBucket = []byte("outboxes") // outbox key → bucket of: position → ID
	filesBucket    = []byte("files")    // payload file's number → bytes of its frames in use
	lanesBucket    = []byte("lanes")    // lane key → lane
	claimsBucket   = []byte("claims")   // message ID → expiry in nanoseconds; only read and expired
	expiriesBucket = []byte("expiries") // expiry | message ID → nothing
	notesBucket    = []byte("notes")    // key → body
	valuesBucket   = []byte("values")   // name → value

	// Since format 2.
	dueBucket       = []byte("due")        // due time | ID → nothing
	laneDaysBucket  = []byte("lane_days")  // day of a change, counted from 1970 | lane key → nothing
	leasesBucket    = []byte("leases")     // lease ID → end in nanoseconds | holder
	leaseEndsBucket = []byte("lease_ends") // end | lease ID → nothing

	// Since format 2, while there are message IDs. The first holds the others (claims.go).
	messageIDsBucket = []byte("message_ids")
	idLogBucket      = []byte("log")    // number of IDs logged so far → claimList
	idRunsBucket     = []byte("runs")   // level u8 | shard u16 → claimList
	idCountsBucket   = []byte("counts") // end of a second, in nanoseconds → number of IDs that expire in it

	formatKey   = []byte("format")
	positionKey = []byte("position") // the last one given out
	usedKey     = []byte("used")
	badKey      = []byte("bad")
	// unindexedKey has the first lane key that lane_days may lack. It exists only for a while after a migration.
	unindexedKey = []byte("unindexed_lanes")
)

// prepareSchema makes the buckets of a new index, and returns the index's format. It writes nothing to any other.
func prepareSchema(db *bbolt.DB) (format uint64, err error) {
	err = db.View(func(tx *bbolt.Tx) error {
		if first, _ := tx.Cursor().First(); first == nil {
			return nil
		}
		if info := tx.Bucket(infoBucket); info != nil {
			format = decodeUint(info.Get(formatKey))
		}
		switch {
		case format == 0:
			return errors.New("index.db is not an index of Weir's")
		case format > store.NewestFormat:
			return fmt.Errorf("index.db has format %d: it %w", format, store.ErrNewerFormat)
		}
		return nil
	})
	if err != nil || format > 0 {
		return format, err
	}
	return store.NewestFormat, db.Update(func(tx *bbolt.Tx) error {
		if err := createBuckets(tx); err != nil {
			return err
		}
		return tx.Bucket(infoBucket).Put(formatKey, encodeUint(store.NewestFormat))
	})
}

func createBuckets(tx *bbolt.Tx) error {
	for _, name := range [][]byte{
		infoBucket, entriesBucket, partsBucket, groupsBucket, membersBucket, backlogsBucket, outboxesBucket,
		filesBucket, lanesBucket, claimsBucket, expiriesBucket, notesBucket, valuesBucket,
		dueBucket, laneDaysBucket, leasesBucket, leaseEndsBucket,
	} {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return nil
}

func encodeUint(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), n) }

// decodeUint reads a missing value as 0.
func decodeUint(b []byte) uint64 {
	if len(b) < 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}

// totals sum up a group or an outbox.
type totals struct{ entries, live, records, bytes int64 }

func (t *totals) add(m *store.Meta, sign int64) {
	t.entries += sign
	t.records += sign * int64(m.Records)
	t.bytes += sign * int64(m.Bytes)
	if m.Live() {
		t.live += sign
	}
}

func (t totals) encode() (b []byte) {
	for _, n := range [...]int64{t.entries, t.live, t.records, t.bytes} {
		b = binary.BigEndian.AppendUint64(b, uint64(n))
	}
	return b
}

// decodeTotals reads a missing value as zeros.
func decodeTotals(b []byte) totals {
	if len(b) < 32 {
		return totals{}
	}
	at := func(i int) int64 { return int64(decodeUint(b[8*i:])) }
	return totals{at(0), at(1), at(2), at(3)}
}

func (t totals) backlog(k store.OutboxKey) store.Backlog {
	return store.Backlog{Partition: k.Partition, Principal: k.Principal, Entries: t.entries, Live: t.live, Records: t.records, Bytes: t.bytes}
}

// stored is a value of the entries bucket.
type stored struct {
	store.Meta
	at location
}

func (e *stored) appendTo(b []byte) []byte { return e.at.appendTo(store.AppendMeta(b, &e.Meta)) }

// finder looks entries up. It is fastest for IDs that ascend, and must not outlive a change to the entries.
type finder struct {
	cursor     *bbolt.Cursor
	key, value []byte // at the cursor
	decoder    store.MetaDecoder
}

// maxSteps is how many neighbours cost less to step over than a search from the root does.
const maxSteps = 16

func newFinder(tx *bbolt.Tx) *finder { return &finder{cursor: tx.Bucket(entriesBucket).Cursor()} }

func (f *finder) find(id store.EntryID) (e stored, found bool, err error) {
	for steps := 0; steps < maxSteps && f.key != nil && bytes.Compare(f.key, id[:]) < 0; steps++ {
		f.key, f.value = f.cursor.Next()
	}
	if !bytes.Equal(f.key, id[:]) {
		f.key, f.value = f.cursor.Seek(id[:])
		if !bytes.Equal(f.key, id[:]) {
			return e, false, nil
		}
	}
	split := max(len(f.value)-locationSize, 0)
	e.Meta, err = f.decoder.Decode(f.value[:split])
	if err != nil {
		return e, false, fmt.Errorf("index.db, entry %s: %w", id, err)
	}
	e.at = decodeLocation(f.value[split:])
	return e, true, nil
}

// listed is find for an entry that an index names.
func (f *finder) listed(id store.EntryID) (stored, error) {
	e, found, err := f.find(id)
	if err == nil && !found {
		err = fmt.Errorf("index.db %w: entry %s is listed but missing", store.ErrDamaged, id)
	}
	return e, err
}
