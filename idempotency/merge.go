package idempotency

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// maxMergedParts bounds the work of one merge.
const maxMergedParts = 4096

// merge returns the batch at index i, which is about to be sent, having merged the batches behind it into it.
//
// A broker takes five batches at a time from one producer, while a non-idempotent client alone may have any number
// in flight. So in a lane that has had more than five at once, those that wait travel together.
func (l *Lane) merge(i int, now time.Time) *batch {
	first, waiting := l.queue[i], l.queue[i:]
	if !l.gathering.crowded() || len(waiting) < 2 || slices.ContainsFunc(waiting[:min(len(waiting), delivery.MaxOut)], hasIdentity) {
		return first
	}
	n, room, codec := 0, l.mergeRoom(first), wire.CodecNone
	for _, b := range waiting[:min(len(waiting), maxMergedParts)] {
		if !mergeable(first, b, now) || codec != wire.CodecNone && b.Batch.Codec() != wire.CodecNone && b.Batch.Codec() != codec {
			break
		}
		size := delivery.MergedSize(b.Batch, room)
		if size < 0 {
			break
		}
		n, room, codec = n+1, room-size, max(codec, b.Batch.Codec())
	}
	if n < 2 {
		return first
	}
	merged := mergedBatch(slices.Clone(waiting[:n]))
	merged.sequence = first.sequence
	l.queue = slices.Replace(l.queue, i, i+n, merged)
	return merged
}

// mergeRoom is the most that a merged batch which begins with first may hold. It leaves room under the topic's limit
// for the header, and for a codec that makes the records larger.
func (l *Lane) mergeRoom(first *batch) int {
	room := l.mergeBytes
	if first.BatchLimit > 0 {
		room = min(room, first.BatchLimit)
	}
	return room - room/16 - 2*wire.BatchHeaderSize
}

func hasIdentity(b *batch) bool { return b.flight != nil }

func mergeable(first, b *batch, now time.Time) bool {
	return b.Client == first.Client && b.Rule == first.Rule && b.Acks == first.Acks && b.Upgraded == first.Upgraded &&
		b.Batch.Attributes()&^wire.AttrCodec == 0 &&
		!b.alone && b.parts == nil && b.attempts == 0 && b.Callback != nil && b.Refusal == nil && !needsSifting(b.Submission) &&
		delivery.Forgettable(b.Batch, now) == delivery.Forgettable(first.Batch, now)
}

// mergedBatch stands for its parts: it is due when the first of them is, and each hears its own offset.
func mergedBatch(parts []*batch) *batch {
	merged := *parts[0].Submission
	batches := make([]wire.Batch, len(parts))
	for i, b := range parts {
		batches[i] = b.Batch
		merged.Hasten(b.LeaveBy)
		if b.RespondBy.Before(merged.RespondBy) {
			merged.RespondBy = b.RespondBy
		}
	}
	merged.Batch, merged.Buffer = delivery.Merge(batches), nil
	records := int64(merged.Batch.Count())
	merged.Callback = func(o delivery.Outcome) {
		o.BadRecords = nil
		if o.Offset >= 0 {
			o.Offset += records
		}
		// A connection's responses wait for its oldest. Ending that one last lets them all leave in one write.
		for _, b := range slices.Backward(parts) {
			if o.Offset >= 0 {
				o.Offset -= int64(b.Batch.Count())
			}
			b.End(o)
		}
	}
	return &batch{Submission: &merged, parts: parts}
}

// merged reports whether b can be taken apart again.
func (b *batch) merged() bool { return b.parts != nil && b.Callback != nil }

// unmerge puts the parts of the oldest batch, which was refused and certainly not written, in its place. That is a hole.
func (l *Lane) unmerge(refusal delivery.Outcome) {
	refused := l.queue[0]
	if refusal.Kind == delivery.TooLarge {
		l.mergeBytes = min(l.mergeBytes, len(refused.Batch)) / 2
	}
	for _, b := range refused.parts {
		b.alone = refusal.Kind != delivery.TooLarge
		b.Hasten(refused.LeaveBy)
	}
	l.retire()
	l.replaceFrom(0, slices.Concat(refused.parts, l.queue[1:]))
}
