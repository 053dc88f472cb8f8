package manager

import (
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	// endTimeout is the most that asking for a partition's end adds to the commit of a dead letter.
	endTimeout = time.Second
	endPause   = 10 * time.Second
)

// KnownEnd is an offset that a partition had reached when its owner began a commit.
type KnownEnd struct {
	Partition store.Partition
	Scope     store.Scope
	Offset    int64
}

// Commit commits a transaction of a partition's owner. It adds what a replay cannot find out later: the topic's
// partition count, where the log of a compacted topic ended, and which records a replay has delivered.
func (g *ReplayGuard) Commit(ctx context.Context, commit func(context.Context, *store.Tx) error, tx *store.Tx, end KnownEnd) error {
	extended := *tx
	extended.Notes = slices.Clip(tx.Notes)
	replayedLedger.record(&extended, replayedBy(tx))
	families := newFamilies(tx)
	if len(families) == 0 {
		return commit(ctx, &extended)
	}
	topic, known := g.cluster.Remembered(end.Partition.Topic)
	if !known {
		return commit(ctx, &extended)
	}
	if topic.Compacted {
		if err := g.recordPositions(ctx, &extended, families, topic.Scope, end); err != nil {
			return err
		}
	}
	if g.lastCount(ctx, end.Partition.Topic) == topic.Partitions {
		return commit(ctx, &extended)
	}
	note, err := store.NewNote(partitionCountsPrefix(end.Partition.Topic)+families[0][0].Source().String(), topic.Partitions)
	if err != nil {
		return err
	}
	extended.Notes = append(extended.Notes, note)
	if err := commit(ctx, &extended); err != nil {
		return err
	}
	g.setCount(end.Partition.Topic, topic.Partitions)
	return nil
}

func replayedBy(tx *store.Tx) (replayed []store.Run) {
	for i := range tx.Update {
		if m := &tx.Update[i]; m.Replay && m.State == store.Replayed {
			replayed = m.AppendRuns(replayed, m.Records)
		}
	}
	for e := range tx.Written {
		if e.Replay && e.State == store.Replayed {
			replayed = e.AppendRuns(replayed, e.Records)
		}
	}
	return replayed
}

// newFamilies groups the entries that tx takes into custody by their source. An outbox adds entries
// only by splitting those that are stored, and then it rewrites or deletes the original.
func newFamilies(tx *store.Tx) (families [][]*store.Entry) {
	if len(tx.Rewrite)+len(tx.Delete) > 0 {
		return nil
	}
	indexes := map[store.EntryID]int{}
	for i := range tx.Add {
		e := &tx.Add[i]
		if _, listed := indexes[e.Source()]; !listed {
			indexes[e.Source()] = len(families)
			families = append(families, nil)
		}
		families[indexes[e.Source()]] = append(families[indexes[e.Source()]], e)
	}
	return families
}

func (g *ReplayGuard) recordPositions(ctx context.Context, tx *store.Tx, families [][]*store.Entry, scope store.Scope, known KnownEnd) error {
	end := int64(noPosition)
	if known.Scope == scope && known.Offset > 0 {
		end = known.Offset
	}
	// Only a dead letter is worth the wait: a spool is rarely replayed, and its cluster is in trouble.
	if slices.ContainsFunc(tx.Add, func(e store.Entry) bool { return e.State == store.Dead }) {
		end = max(end, g.requestEnd(ctx, known.Partition))
	}
	if end == noPosition {
		return nil
	}
	for _, family := range families {
		position := logPosition{Scope: scope, Partition: known.Partition, End: end, Siblings: findSiblings(family)}
		note, err := store.NewNote(logPositionPrefix+family[0].Source().String(), position)
		if err != nil {
			return err
		}
		tx.Notes = append(tx.Notes, note)
	}
	return nil
}

// requestEnd returns the partition's high watermark, or noPosition.
func (g *ReplayGuard) requestEnd(ctx context.Context, p store.Partition) int64 {
	g.mu.Lock()
	paused := time.Now().Before(g.endsDue)
	g.mu.Unlock()
	if paused {
		return noPosition
	}
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	end, err := g.cluster.ListOffset(ctx, p, latestOffset)
	if err == nil {
		return end
	}
	if ctx.Err() != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.endsDue = time.Now().Add(endPause)
	}
	return noPosition
}

// lastCount returns the partition count that the store has last recorded for a topic, or 0.
func (g *ReplayGuard) lastCount(ctx context.Context, topic string) int32 {
	g.mu.Lock()
	count, known := g.counts[topic]
	g.mu.Unlock()
	if known {
		return count
	}
	ctx, cancel := context.WithTimeout(ctx, endTimeout)
	defer cancel()
	counts, _ := readPartitionCounts(ctx, g.store, topic) // at worst, one count is recorded twice
	if len(counts) > 0 {
		count = counts[len(counts)-1].count
	}
	g.setCount(topic, count)
	return count
}

func (g *ReplayGuard) setCount(topic string, count int32) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.counts[topic] = count
}
