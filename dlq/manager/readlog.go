package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// logReader reads one partition forwards.
type logReader struct {
	cluster       Cluster
	partition     store.Partition
	readCommitted bool
	next          int64 // the first offset not yet read
	// removedBelow is one past the highest offset read so far whose record has been deleted or compacted away.
	removedBelow int64
}

// logVisitor is shown a record and the batch that holds it. Neither lasts beyond the call.
type logVisitor func(b wire.Batch, offset int64, r *wire.Record)

// readTo visits the records below end. With readCommitted it leaves out aborted ones, and stops at an open transaction.
func (l *logReader) readTo(ctx context.Context, end int64, visit logVisitor) error {
	for l.next < end {
		before := l.next
		fetched, err := l.cluster.Fetch(ctx, l.partition, l.next, l.readCommitted)
		if err != nil {
			return err
		}
		if err := l.take(fetched, visit); err != nil {
			return fmt.Errorf("%w at offset %d: %w", errUnreadableLog, l.next, err)
		}
		switch {
		case l.next > before:
		case l.readCommitted && fetched.LastStableOffset <= l.next:
			return nil
		default:
			return fmt.Errorf("the broker returned nothing at offset %d", l.next)
		}
	}
	return nil
}

// maxTakenBytes bounds the records of one response that a visitor may keep, since they can be a thousand times its size.
const maxTakenBytes = 16 << 20

// take visits the whole batches of one response, up to the one that passes maxTakenBytes.
func (l *logReader) take(fetched *kmsg.FetchResponseTopicPartition, visit logVisitor) error {
	aborted := slices.SortedFunc(slices.Values(fetched.AbortedTransactions), func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := map[int64]bool{} // producers, from an aborted transaction's first offset to its marker
	taken := 0
	for data := fetched.RecordBatches; taken < maxTakenBytes; {
		batch, rest, err := wire.ParseBatch(data)
		if errors.Is(err, wire.ErrShortBatch) {
			return nil
		}
		if err != nil {
			return err
		}
		data = rest
		for len(aborted) > 0 && aborted[0].FirstOffset <= batch.LastOffset() {
			aborting[aborted[0].ProducerID] = true
			aborted = aborted[1:]
		}
		if batch.Control() {
			delete(aborting, batch.ProducerID())
		} else if batch.Count() > 0 && (!batch.Transactional() || !aborting[batch.ProducerID()]) {
			err = batch.ScanRecords(wire.MaxDecompressed, func(r *wire.Record) {
				if offset := batch.BaseOffset() + int64(r.OffsetDelta); offset >= l.next {
					taken += r.Size()
					visit(batch, offset, r)
				}
			})
		}
		if err != nil {
			return err
		}
		l.pass(batch)
	}
	return nil
}

func (l *logReader) pass(batch wire.Batch) {
	if batch.BaseOffset() > l.next {
		l.removedBelow = batch.BaseOffset()
	}
	if batch.Count() <= batch.LastOffsetDelta() {
		l.removedBelow = max(l.removedBelow, batch.LastOffset()+1)
	}
	l.next = max(l.next, batch.LastOffset()+1)
}
