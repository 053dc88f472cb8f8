package bolt

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"sort"

	"github.com/weirmq/weir/internal/store"
)

// claimList is message IDs with their expiries, in nanoseconds:
//
//	ID [16] | expiry u64 | ID [16] | expiry u64 ...
//
// A run is a list whose IDs ascend, and belong to one shard.
type claimList []byte

const (
	idSize    = len(store.MessageID{})
	claimSize = idSize + 8

	shardBits = 11
	shards    = 1 << shardBits
)

// shardOf spreads IDs evenly, since they are hashes. Shards ascend with their IDs.
func shardOf(id store.MessageID) int { return int(binary.BigEndian.Uint16(id[:]) >> (16 - shardBits)) }

func (l claimList) len() int                 { return len(l) / claimSize }
func (l claimList) key(i int) []byte         { return l[i*claimSize:][:idSize] }
func (l claimList) id(i int) store.MessageID { return store.MessageID(l.key(i)) }
func (l claimList) expiry(i int) uint64      { return decodeUint(l[i*claimSize+idSize:]) }

func (l claimList) with(id store.MessageID, expiry uint64) claimList {
	return binary.BigEndian.AppendUint64(append(l, id[:]...), expiry)
}

// expired counts the IDs whose time is over.
func (l claimList) expired(now uint64) (n int) {
	for i := range l.len() {
		if l.expiry(i) <= now {
			n++
		}
	}
	return n
}

// find returns the expiry that a run has for id, or 0. It looks first around the place that
// an even spread would give id, so that a long run costs no more pages than a short one.
func (l claimList) find(id store.MessageID) uint64 {
	n := l.len()
	guess := int(uint64(binary.BigEndian.Uint32(id[:])<<shardBits) * uint64(n) >> 32)
	margin := 2 * int(math.Sqrt(float64(n))) // four standard deviations
	from, to := max(guess-margin, 0), min(guess+margin, n)
	search := func(from, to int) int {
		return from + sort.Search(to-from, func(i int) bool { return bytes.Compare(l.key(from+i), id[:]) >= 0 })
	}
	i := search(from, to)
	if i == from || i == to {
		i = search(0, n)
	}
	if i == n || l.id(i) != id {
		return 0
	}
	return l.expiry(i)
}

// runOf sorts the IDs of one shard.
func runOf(expiries map[store.MessageID]uint64) claimList {
	ids := make([]store.MessageID, 0, len(expiries))
	for id := range expiries {
		ids = append(ids, id)
	}
	slices.SortFunc(ids, func(a, b store.MessageID) int { return bytes.Compare(a[:], b[:]) })
	run := make(claimList, 0, len(ids)*claimSize)
	for _, id := range ids {
		run = run.with(id, expiries[id])
	}
	return run
}

// mergeRuns returns a new run with the IDs of both that have not expired, or nil. Of two expiries the later counts.
func mergeRuns(a, b claimList, now uint64) claimList {
	merged := make(claimList, 0, len(a)+len(b))
	for a.len()+b.len() > 0 {
		if a.len() == 0 || b.len() > 0 && bytes.Compare(b[:claimSize], a[:claimSize]) < 0 {
			a, b = b, a
		}
		superseded := b.len() > 0 && a.id(0) == b.id(0)
		if !superseded && a.expiry(0) > now {
			merged = append(merged, a[:claimSize]...)
		}
		a = a[claimSize:]
	}
	if len(merged) == 0 {
		return nil
	}
	return merged
}
