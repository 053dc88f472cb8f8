package bolt

import (
	"bytes"
	"context"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// Message IDs are random, so with a key for each, every one would cost a page of the index. They are kept as a
// log-structured merge tree instead, whose parts are values in the bucket message_ids, and so commit with their entries:
//
//	log     a commit appends its IDs here. The writer also has them in memory, by shard.
//	runs    a shard has one sorted run on each level. A run that outgrows its level is merged into the next.
//	counts  how many IDs expire in each second, which is what the usage needs.
//
// For every flushEvery IDs that enter the log, the next shard in turn moves from memory into its lowest run.
// So each commit does a share of the merging that follows its own size.
//
// Invariants:
//
//   - An ID that has not expired is in a run of its shard, or else both in the log and in memory. It may be in several places.
//   - Every shard has had its turn once logLength further IDs have come. That ends an ID's time in the log, and bounds the memory.
//   - Memory holds no ID that the index lacks, except during a commit. If that fails, it is read from the log again.
const (
	flushEvery = 64
	logLength  = shards * flushEvery

	lowestRunLength = 4 * flushEvery
	levelGrowthBits = 3 // each level holds eight times as many IDs as the one below
)

// recentClaims has the expiries of the IDs that may be only in the log. It belongs to the writer.
type recentClaims struct {
	loaded bool
	shards [shards]map[store.MessageID]uint64
}

func (r *recentClaims) add(id store.MessageID, expiry uint64) {
	shard := &r.shards[shardOf(id)]
	if *shard == nil {
		*shard = map[store.MessageID]uint64{}
	}
	(*shard)[id] = expiry
}

func (r *recentClaims) load(log *bbolt.Bucket) {
	cursor := log.Cursor()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		for list, i := claimList(value), 0; i < list.len(); i++ {
			r.add(list.id(i), list.expiry(i))
		}
	}
	r.loaded = true
}

func (r *recentClaims) forget() { *r = recentClaims{} }

// claimTree is the bucket message_ids within one transaction. That exists only while it has IDs.
type claimTree struct {
	root   *bbolt.Bucket // its sequence is the next shard to purge
	log    *bbolt.Bucket // its sequence counts the IDs that have ever entered it
	runs   *bbolt.Bucket // its sequence counts the levels
	counts *bbolt.Bucket // its sequence is the sum of the counts
}

// openClaimTree returns nil if there is none.
func openClaimTree(tx *bbolt.Tx) *claimTree {
	root := tx.Bucket(messageIDsBucket)
	if root == nil {
		return nil
	}
	return &claimTree{root: root, log: root.Bucket(idLogBucket), runs: root.Bucket(idRunsBucket), counts: root.Bucket(idCountsBucket)}
}

func createClaimTree(tx *bbolt.Tx) error {
	root, err := tx.CreateBucket(messageIDsBucket)
	for _, name := range [][]byte{idLogBucket, idRunsBucket, idCountsBucket} {
		if err == nil {
			_, err = root.CreateBucket(name)
		}
	}
	return err
}

func runKey(level, shard int) []byte { return []byte{byte(level), byte(shard >> 8), byte(shard)} }

func (t *claimTree) levels() int { return int(t.runs.Sequence()) }

func (t *claimTree) run(level, shard int) claimList { return t.runs.Get(runKey(level, shard)) }

// runLimit is how many IDs a run may hold. Shards fill at the same pace, so the limit differs between them, or all
// would make their largest merges at once. Neighbours agree on it, since they share pages of the index.
func runLimit(level, shard int) int {
	limit := lowestRunLength << (levelGrowthBits * level)
	return limit + limit*(shard/4%16)/16
}

// claimTree returns nil if there is none. Otherwise c.recent is loaded.
func (c *change) claimTree() *claimTree {
	tree := openClaimTree(c.tx)
	if tree != nil && !c.recent.loaded {
		c.recent.load(tree.log)
	}
	return tree
}

// seen returns those of tx's message IDs that are known.
func (c *change) seen(tx *store.Tx) (seen []store.MessageID) {
	if len(tx.Claims)+len(tx.Unclaimed) == 0 {
		return nil
	}
	known := c.claimFinder(uint64(time.Now().UnixNano()))
	for _, claim := range tx.Claims {
		if known(claim.ID) {
			seen = append(seen, claim.ID)
		}
	}
	for _, id := range tx.Unclaimed {
		if known(id) {
			seen = append(seen, id)
		}
	}
	return seen
}

// claimFinder returns a function that tells whether an ID is known. It must not outlive a change to the IDs.
func (c *change) claimFinder(now uint64) func(store.MessageID) bool {
	tree, keyed := c.claimTree(), c.tx.Bucket(claimsBucket)
	anyKeyed, _ := keyed.Cursor().First()
	return func(id store.MessageID) bool {
		if anyKeyed != nil && decodeUint(keyed.Get(bytes.Clone(id[:]))) > now {
			return true
		}
		if tree == nil {
			return false
		}
		shard := shardOf(id)
		found := c.recent.shards[shard][id] > now
		for level := 0; level < tree.levels() && !found; level++ {
			found = tree.run(level, shard).find(id) > now
		}
		return found
	}
}

// claim writes message IDs that are not known.
func (c *change) claim(claims []store.Claim) {
	if len(claims) == 0 {
		return
	}
	if c.tx.Bucket(messageIDsBucket) == nil {
		c.fail(createClaimTree(c.tx))
	}
	if c.err != nil {
		return
	}
	tree := c.claimTree()
	c.changedRecent = true
	tree.log.FillPercent = appendFill
	before := tree.log.Sequence()
	logged, perSecond := before, map[uint64]uint64{}
	for chunk := range slices.Chunk(claims, flushEvery) {
		list := make(claimList, 0, len(chunk)*claimSize)
		for _, claim := range chunk {
			expiry := uint64(max(claim.Expires.UnixNano(), 0))
			list = list.with(claim.ID, expiry)
			c.recent.add(claim.ID, expiry)
			perSecond[expiry-expiry%uint64(time.Second)+uint64(time.Second)]++
		}
		logged += uint64(len(chunk))
		c.set(tree.log, encodeUint(logged), list)
	}
	c.fail(tree.log.SetSequence(logged))
	for end, count := range perSecond {
		key := encodeUint(end)
		c.set(tree.counts, key, encodeUint(decodeUint(tree.counts.Get(key))+count))
	}
	c.fail(tree.counts.SetSequence(tree.counts.Sequence() + uint64(len(claims))))
	c.usage.Used += int64(len(claims)) * store.ClaimCost

	now := uint64(time.Now().UnixNano())
	for turn := before / flushEvery; turn < logged/flushEvery; turn++ {
		c.flushShard(tree, int(turn%shards), now)
	}
	c.trimLog(tree, func(position uint64, _ claimList) bool { return position+logLength <= logged })
}

// flushShard moves a shard's IDs from memory into its runs.
func (c *change) flushShard(tree *claimTree, shard int, now uint64) {
	run := runOf(c.recent.shards[shard])
	c.recent.shards[shard] = nil
	for level := 0; len(run) > 0; level++ {
		run = mergeRuns(run, tree.run(level, shard), now)
		if run.len() <= runLimit(level, shard) {
			c.set(tree.runs, runKey(level, shard), run)
			c.fail(tree.runs.SetSequence(uint64(max(tree.levels(), level+1))))
			return
		}
		c.set(tree.runs, runKey(level, shard), nil)
	}
}

// trimLog deletes the oldest lists of the log for as long as they are unneeded.
func (c *change) trimLog(tree *claimTree, unneeded func(position uint64, list claimList) bool) {
	var positions []uint64
	cursor := tree.log.Cursor()
	for key, list := cursor.First(); key != nil && unneeded(decodeUint(key), list); key, list = cursor.Next() {
		positions = append(positions, decodeUint(key))
	}
	for _, position := range positions {
		c.set(tree.log, encodeUint(position), nil)
	}
}

// Claims returns the first limit message IDs that are above after and have not expired, in that order.
func (s *Store) Claims(ctx context.Context, after store.MessageID, limit int) (claims []store.Claim, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		now, tree := uint64(time.Now().UnixNano()), openClaimTree(tx)
		recent := new(recentClaims)
		if tree != nil {
			recent.load(tree.log)
		}
		cursor, keyed := tx.Bucket(claimsBucket).Cursor(), 0
		for id, expiry := seekAfter(cursor, after[:]); id != nil && keyed < limit; id, expiry = cursor.Next() {
			if decodeUint(expiry) > now {
				recent.add(store.MessageID(id), decodeUint(expiry))
				keyed++
			}
		}
		for shard := shardOf(after); shard < shards && len(claims) < limit; shard++ {
			run := mergeRuns(runOf(recent.shards[shard]), nil, now)
			for level := 0; tree != nil && level < tree.levels(); level++ {
				run = mergeRuns(run, tree.run(level, shard), now)
			}
			for i := 0; i < run.len() && len(claims) < limit; i++ {
				if bytes.Compare(run.key(i), after[:]) > 0 {
					claims = append(claims, store.Claim{ID: run.id(i), Expires: time.Unix(0, int64(run.expiry(i)))})
				}
			}
		}
		return nil
	})
	return claims, err
}
