package delivery

import "github.com/weirmq/weir/internal/kafka/wire"

const (
	// MergeBytes is half of Kafka's default limit on a batch. A refusal lowers it.
	MergeBytes = 512 << 10
	// Merging compressed batches means compressing them again, which pays only for small ones.
	mergeCompressedBytes = 8 << 10
	mergeDecodedBytes    = 256 << 10
)

// WorthMerging reports whether b is uncompressed or small.
func WorthMerging(b wire.Batch) bool {
	return b.Codec() == wire.CodecNone || len(b) <= mergeCompressedBytes
}

// MergedSize is the most that b adds to a merged batch, or -1 if that is more than room or b cannot be merged.
func MergedSize(b wire.Batch, room int) int {
	const growth = 8 // of a record's offset and timestamp deltas
	if len(b) > room || !WorthMerging(b) {
		return -1
	}
	size := 0
	err := b.ScanRecords(mergeDecodedBytes, func(r *wire.Record) {
		size += r.Size() + 2*growth + growth*len(r.Headers)
	})
	if err != nil || size > room {
		return -1
	}
	return size
}

// Merge returns one batch with the records of batches, which have each passed MergedSize. Those that are compressed
// share a codec, and the result has it: clients leave a batch uncompressed if it would not shrink.
func Merge(batches []wire.Batch) wire.Batch {
	count, codec := 0, wire.CodecNone
	for _, b := range batches {
		count, codec = count+int(b.Count()), max(codec, b.Codec())
	}
	records := make([]wire.Record, 0, count)
	for _, b := range batches {
		more, err := b.Records(wire.MaxDecompressed)
		if err != nil {
			panic("delivery: a batch that was measured for a merge does not decode: " + err.Error())
		}
		records = append(records, more...)
	}
	return wire.NewBatch(codec, records)
}
