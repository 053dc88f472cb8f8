package bolt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// listing is a group or an outbox during a change: its totals, and the edits that its bucket of members is still to get.
//
// bbolt holds a changed page as one slice until the commit, and moves its tail for each key that comes or goes. So the edits
// wait until the end, and are made in the order that moves least: removals from the last key down, then additions upwards.
type listing struct {
	key   []byte
	edits *[]edit
	totals
}

// edit sets a member's value, or removes the member if that is nil.
type edit struct {
	key     store.Place // a position takes its first bytes
	keySize int32
	order   int32
	value   []byte
}

func (l *listing) edit(key, value []byte) {
	e := edit{keySize: int32(len(key)), order: int32(len(*l.edits)), value: value}
	copy(e.key[:], key)
	*l.edits = append(*l.edits, e)
}

// lastEdits returns the last edit of each member, by key.
func (l *listing) lastEdits() []edit {
	edits := *l.edits
	slices.SortFunc(edits, compareEdits)
	last := edits[:0]
	for i, e := range edits {
		if i+1 == len(edits) || edits[i+1].key != e.key {
			last = append(last, e)
		}
	}
	return last
}

func compareEdits(a, b edit) int {
	if x, y := binary.BigEndian.Uint64(a.key[:]), binary.BigEndian.Uint64(b.key[:]); x != y { // as it nearly always is
		return cmp.Compare(x, y)
	}
	return cmp.Or(a.key.Compare(b.key), cmp.Compare(a.order, b.order))
}

func (c *change) openListing(sums, key []byte) *listing {
	return &listing{key: key, edits: editScratch.take(), totals: decodeTotals(c.tx.Bucket(sums).Get(key))}
}

func (c *change) closeListing(sums, lists []byte, l *listing) {
	defer editScratch.give(l.edits)
	members, err := c.tx.Bucket(lists).CreateBucketIfNotExists(l.key)
	switch {
	case err != nil:
		c.fail(err)
	case l.entries > 0:
		c.set(c.tx.Bucket(sums), l.key, l.encode())
		c.editMembers(members, l.lastEdits())
	default:
		c.set(c.tx.Bucket(sums), l.key, nil)
		c.fail(c.tx.Bucket(lists).DeleteBucket(l.key))
	}
}

func (c *change) editMembers(members *bbolt.Bucket, edits []edit) {
	members.FillPercent = appendFill
	cursor := members.Cursor()
	for i := range slices.Backward(edits) {
		e := &edits[i]
		if e.value != nil {
			continue
		}
		// A member that came and went within this change is not there.
		if found, _ := cursor.Seek(e.key[:e.keySize]); bytes.Equal(found, e.key[:e.keySize]) {
			c.fail(cursor.Delete())
		}
	}
	for i := range edits {
		if e := &edits[i]; e.value != nil {
			c.set(members, e.key[:e.keySize], e.value)
		}
	}
}
