package manager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// expected is a record that a receipt says is in a log.
type expected struct {
	id    dlq.RecordID
	batch *store.Delivery
	index int32

	offsets   []int64 // where it was found, and then its copies
	displaced bool    // another record has its offset
	hasKey    bool
	digest    uint64

	result, why string
}

// stamp is what a record was written under. A log has each once, unless a client has used a sequence twice.
type stamp struct {
	store.Producer
	sequence int32
}

func stampIn(b wire.Batch, r *wire.Record) stamp {
	return stamp{store.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}, wire.AddSequence(b.BaseSequence(), r.OffsetDelta)}
}

func stampOf(d *store.Delivery, index int32) stamp {
	return stamp{d.Identity.Producer, wire.AddSequence(d.Identity.Sequence, index)}
}

func (e *expected) offset() int64 { return e.batch.OffsetOf(int(e.index)) }

// logCheck looks for records in one log. Receipts know nothing of their records' contents, so it reads twice:
//
//  1. A record is there if its offset holds its producer and sequence. That gives its contents' digest.
//  2. Any other record with that digest is a copy, unless it has a receipt under another name, or is the original
//     of a record that was replayed to its source. A copy has the same timestamp, so the log is read from the earliest of those to its end.
//
// For example, a batch in doubt was written at offset 7 as producer 3's, and a replay wrote it again at 20 as producer 9's.
// Its receipt says 20. The first pass finds it there, and the second finds the same record at 7, which no receipt names.
type logCheck struct {
	logKey
	manager *Manager
	topic   TopicFacts
	key     []byte
	records []expected

	cluster    Cluster
	start, end int64
	timestamps map[int64]bool // of the records that were found
	placements map[*store.Delivery]bool
}

// stray is a record that equals an expected one, and is none.
type stray struct {
	offset int64
	digest uint64
}

// verifyPatience is how long a verification waits for a partition that cannot be read.
const verifyPatience = 5 * time.Second

// run gives every record its result.
func (c *logCheck) run(ctx context.Context, topic describedTopic) {
	var noID [16]byte
	switch now := topic.Scope; {
	case errors.Is(topic.err, kerr.UnknownTopicOrPartition):
		c.decideAll(dlq.FoundUnknown, "the cluster in use has no such topic; it may have been deleted")
	case topic.err != nil:
		c.decideAll(dlq.FoundUnknown, "the topic cannot be read: "+describeFailure(topic.err))
	case now.ClusterID != c.scope.ClusterID:
		c.decideAll(dlq.FoundUnknown, fmt.Sprintf("it was delivered to cluster %s, and the sidecar now uses %s", c.scope.ClusterID, now.ClusterID))
	case now.TopicID != c.scope.TopicID && now.TopicID != noID && c.scope.TopicID != noID || c.partition.Index >= topic.Partitions:
		c.decideAll(dlq.FoundRemoved, "the topic has been deleted and made again")
	default:
		var err error
		for _, c.cluster = range topic.clusters {
			err = retry(ctx, verifyPatience, func() error { return c.read(ctx) })
			if err == nil {
				return
			}
		}
		c.decideAll(dlq.FoundUnknown, "the partition cannot be read: "+describeFailure(err))
	}
}

// decideAll also forgets what an earlier read found.
func (c *logCheck) decideAll(result, why string) {
	for i, e := range c.records {
		c.records[i] = expected{id: e.id, batch: e.batch, index: e.index, result: result, why: why}
	}
}

func (c *logCheck) read(ctx context.Context) (err error) {
	c.decideAll(dlq.FoundOnce, "")
	c.timestamps, c.placements = map[int64]bool{}, map[*store.Delivery]bool{}
	c.start, err = c.cluster.ListOffset(ctx, c.partition, earliestOffset)
	if err != nil {
		return err
	}
	c.end, err = c.cluster.ListOffset(ctx, c.partition, latestOffset)
	if err != nil {
		return err
	}
	if err := c.locate(ctx); err != nil {
		return err
	}
	for i := range c.records {
		if e := &c.records[i]; e.offsets == nil {
			e.result, e.why = c.explainAbsence(e)
		}
	}
	strays, err := c.findStrays(ctx)
	if err != nil || len(strays) == 0 {
		return err
	}
	return c.assignStrays(ctx, strays)
}

// locate is the first pass. It reads only where the records can be.
func (c *logCheck) locate(ctx context.Context) error {
	slices.SortFunc(c.records, func(a, b expected) int { return cmp.Compare(a.offset(), b.offset()) })
	unplaced, from := map[stamp]*expected{}, c.end // the broker did not tell their offsets
	for i := 0; i < len(c.records) && c.records[i].offset() < 0; i++ {
		e := &c.records[i]
		if c.placed(e.batch) {
			unplaced[stampOf(e.batch, e.index)], from = e, min(from, e.batch.Identity.From)
		}
	}
	next := 0
	visit := func(b wire.Batch, offset int64, r *wire.Record) {
		written := stampIn(b, r)
		if e := unplaced[written]; e != nil && e.offsets == nil {
			c.see(e, offset, r)
		}
		for ; next < len(c.records) && c.records[next].offset() <= offset; next++ {
			switch e := &c.records[next]; {
			case e.offset() < offset:
			case stampOf(e.batch, e.index) == written:
				c.see(e, offset, r)
			default:
				e.displaced = true
			}
		}
	}
	reader := logReader{cluster: c.cluster, partition: c.partition, next: c.start}
	for i := range c.records {
		first, end := c.records[i].offset(), c.records[i].offset()+1
		if first < 0 || first >= from {
			continue
		}
		reader.next = max(reader.next, min(first, c.end))
		if err := reader.readTo(ctx, min(end, c.end), visit); err != nil {
			return err
		}
	}
	reader.next = max(reader.next, from)
	return reader.readTo(ctx, c.end, visit)
}

// placed asks each delivery once, since one may have thousands of records.
func (c *logCheck) placed(d *store.Delivery) bool {
	placed, asked := c.placements[d]
	if !asked {
		placed = d.Placed()
		c.placements[d] = placed
	}
	return placed
}

func (c *logCheck) see(e *expected, offset int64, r *wire.Record) {
	e.offsets, e.digest = []int64{offset}, recordDigest(r)
	e.hasKey = r.Key != nil && bytes.Equal(r.Key, c.key)
	c.timestamps[r.Timestamp] = true
}

func (c *logCheck) explainAbsence(e *expected) (result, why string) {
	mayCompact := c.topic.Compacted || c.topic.Unknown != nil
	switch offset := e.offset(); {
	case offset < 0 && !c.placed(e.batch):
		return dlq.FoundUnknown, "records that were sent with it have been purged, so its place in their batch is not known"
	case offset < 0 && (c.start > e.batch.Identity.From || mayCompact):
		return dlq.FoundUnknown, "the broker did not tell its offset, and retention or compaction may have removed it"
	case offset < 0:
		return dlq.FoundMissing, "the broker did not tell its offset, and the log has nothing under its producer and sequence"
	case offset < c.start:
		return dlq.FoundRemoved, fmt.Sprintf("retention or DeleteRecords has removed all below offset %d", c.start)
	case offset >= c.end:
		return dlq.FoundMissing, fmt.Sprintf("the log ends at offset %d", c.end)
	case e.displaced:
		return dlq.FoundMissing, "another record has its offset"
	case c.topic.Compacted:
		return dlq.FoundRemoved, "compaction has removed it"
	}
	return dlq.FoundUnknown, "no record has its offset, and the topic is not known to be compacted"
}

// findStrays is the second pass. A broker that sets timestamps itself has set later ones than those of the records' storing.
func (c *logCheck) findStrays(ctx context.Context) (map[stamp][]stray, error) {
	digests, own := map[uint64]bool{}, map[int64]bool{}
	earliest, from := int64(math.MaxInt64), c.end
	for i := range c.records {
		if e := &c.records[i]; e.offsets != nil {
			digests[e.digest], own[e.offsets[0]] = true, true
			earliest, from = min(earliest, sourceOf(e.id).Time().Add(-idSlack).UnixMilli()), min(from, e.offsets[0])
		}
	}
	if len(own) == 0 {
		return nil, nil
	}
	for timestamp := range c.timestamps {
		earliest = min(earliest, timestamp)
	}
	first, err := c.cluster.ListOffset(ctx, c.partition, max(earliest, 0))
	if err != nil {
		return nil, err
	}
	if first < 0 || earliest < 0 {
		first = c.start
	}
	strays := map[stamp][]stray{}
	reader := logReader{cluster: c.cluster, partition: c.partition, next: min(first, from)}
	err = reader.readTo(ctx, c.end, func(b wire.Batch, offset int64, r *wire.Record) {
		// An outbox writes no transactions, and what was aborted is no copy.
		if !c.timestamps[r.Timestamp] || own[offset] || b.Transactional() {
			return
		}
		if digest := recordDigest(r); digests[digest] {
			strays[stampIn(b, r)] = append(strays[stampIn(b, r)], stray{offset, digest})
		}
	})
	return strays, err
}

// assignStrays makes a copy of each stray that is neither another record from the store nor the original of one.
// Of equal records, one gets it.
func (c *logCheck) assignStrays(ctx context.Context, strays map[stamp][]stray) error {
	byID, byDigest := map[dlq.RecordID]*expected{}, map[uint64]*expected{}
	for i := range c.records {
		if e := &c.records[i]; e.offsets != nil && (c.key == nil || e.hasKey) {
			byID[e.id], byDigest[e.digest] = e, e
		}
	}
	originals := map[int64]bool{}
	err := c.manager.eachReceipt(ctx, dlq.Filter{}, func(r receipted) error {
		if r.labels.Returned && logOf(r.batch) == c.logKey {
			originals[r.labels.OriginalOffset] = true
		}
		for i := int32(0); i < r.Count && logOf(r.batch) == c.logKey; i++ {
			written := stampOf(r.batch, r.index+i)
			if found := strays[written]; len(found) > 0 {
				if e := byID[r.id(i)]; e != nil {
					e.offsets = append(e.offsets, found[0].offset)
				}
				strays[written] = found[1:]
			}
		}
		return nil
	})
	for _, found := range strays {
		for _, s := range found {
			if e := byDigest[s.digest]; e != nil && !originals[s.offset] {
				e.offsets = append(e.offsets, s.offset)
			}
		}
	}
	for _, e := range byID {
		slices.Sort(e.offsets[1:])
	}
	return err
}
