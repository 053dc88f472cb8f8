package bolt

import (
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

const (
	// A round of housekeeping takes no further second's count once this many IDs have expired.
	maxExpiredClaims = 50_000
	maxExpiredKeys   = 10_000 // a round
	// purgeRatio is how many IDs are read for each that expires. So about one in that many is left in the runs past its time.
	purgeRatio = 4
)

// expireClaims takes the message IDs that have expired out of the usage, and purges as many shards as they pay for.
func (s *Store) expireClaims() (more bool, err error) {
	now := uint64(time.Now().UnixNano())
	var ends []uint64
	var expired uint64
	err = s.db.View(func(tx *bbolt.Tx) error {
		tree := openClaimTree(tx)
		if tree == nil {
			return nil
		}
		cursor := tree.counts.Cursor()
		for end, count := cursor.First(); end != nil && decodeUint(end) <= now && !more; end, count = cursor.Next() {
			ends, expired = append(ends, decodeUint(end)), expired+decodeUint(count)
			more = expired >= maxExpiredClaims || len(ends) == maxExpiredKeys
		}
		return nil
	})
	if expired == 0 {
		return false, err
	}
	return more, s.tidy(func(c *change) {
		tree := openClaimTree(c.tx)
		held := tree.counts.Sequence()
		c.usage.Used -= int64(expired) * store.ClaimCost
		if expired == held {
			c.fail(c.tx.DeleteBucket(messageIDsBucket))
			c.recent.forget()
			return
		}
		for _, end := range ends {
			c.set(tree.counts, encodeUint(end), nil)
		}
		c.fail(tree.counts.SetSequence(held - expired))
		c.trimLog(tree, func(_ uint64, list claimList) bool { return list.expired(now) == list.len() })
		c.purgeShards(tree, min(1+shards*purgeRatio*expired/held, shards), now)
	})
}

// purgeShards drops the expired IDs from the runs of the next n shards.
func (c *change) purgeShards(tree *claimTree, n, now uint64) {
	next := tree.root.Sequence()
	for turn := next; turn < next+n; turn++ {
		shard := int(turn % shards)
		for level := range tree.levels() {
			if run := tree.run(level, shard); run.expired(now) > 0 {
				c.set(tree.runs, runKey(level, shard), mergeRuns(run, nil, now))
			}
		}
	}
	c.fail(tree.root.SetSequence((next + n) % shards))
}

// expireKeyedClaims deletes expired message IDs that have a key each, as format 1 wrote them.
func (s *Store) expireKeyedClaims() (more bool, err error) {
	expired, err := s.keysBelow(expiriesBucket, uint64(time.Now().UnixNano()), maxExpiredKeys)
	if len(expired) == 0 {
		return false, err
	}
	return len(expired) == maxExpiredKeys, s.tidy(func(c *change) {
		for _, key := range expired {
			c.set(c.tx.Bucket(expiriesBucket), key, nil)
			c.set(c.tx.Bucket(claimsBucket), key[8:], nil)
			c.usage.Used -= store.ClaimCost
		}
	})
}
