package poison

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// served is the records of one partition in a response to Fetch.
type served struct {
	bytes   []byte
	aborted []kmsg.FetchResponseTopicPartitionAbortedTransaction
}

// batches yields each whole batch with its position. A response may end inside a batch, which clients ignore.
func (s served) batches(yield func(position int, b wire.Batch) bool) {
	for rest := s.bytes; ; {
		b, next, err := wire.ParseBatch(rest)
		if err != nil || !yield(len(s.bytes)-len(rest), b) {
			return
		}
		rest = next
	}
}

// foundRecord is a record within a response.
type foundRecord struct {
	offset   int64
	record   wire.Record
	batch    wire.Batch
	position int // of the batch
}

// first finds the first record from an offset on that the client would hand to its application: no marker, none of an
// aborted transaction, and none of those left out. It returns nil if there is none.
func (s served) first(from int64, leftOut []int64) (*foundRecord, error) {
	aborted := slices.Clone(s.aborted)
	for position, b := range s.batches {
		inAborted := func(t kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return b.Transactional() && t.ProducerID == b.ProducerID() && t.FirstOffset <= b.LastOffset()
		}
		if b.Control() {
			aborted = slices.DeleteFunc(aborted, inAborted)
			continue
		}
		if b.LastOffset() < from || slices.ContainsFunc(aborted, inAborted) {
			continue
		}
		records, err := decode(b)
		if err != nil {
			return nil, err
		}
		for _, r := range records {
			if offset := b.BaseOffset() + int64(r.OffsetDelta); offset >= from && !slices.Contains(leftOut, offset) {
				return &foundRecord{offset, r, b, position}, nil
			}
		}
	}
	return nil, nil
}

// decode checks the CRC, since a batch that is built again would hide the damage from the client.
func decode(b wire.Batch) ([]wire.Record, error) {
	if err := b.CheckCRC(); err != nil {
		return nil, err
	}
	return b.Records(wire.MaxDecompressed)
}

func (s served) end() (offset int64) {
	for _, b := range s.batches {
		offset = b.LastOffset() + 1
	}
	return offset
}

// upTo cuts the response after one record. Its batch is made to end there, so that the client asks for the next one.
func (s served) upTo(last *foundRecord) []byte {
	header := last.batch.Header()
	header.LastOffsetDelta = last.record.OffsetDelta
	return slices.Concat(s.bytes[:last.position], wire.BuildBatch(header, []wire.Record{last.record}))
}

// without takes records out as compaction would: their batches keep their range, so that the client moves past them.
func (s served) without(offsets []int64) ([]byte, error) {
	holdsOne := func(b wire.Batch) bool {
		return slices.ContainsFunc(offsets, func(offset int64) bool { return offset >= b.BaseOffset() && offset <= b.LastOffset() })
	}
	var out []byte
	copied := 0
	for position, b := range s.batches {
		if !holdsOne(b) {
			continue
		}
		records, err := decode(b)
		if err != nil {
			return s.bytes, err
		}
		records = slices.DeleteFunc(records, func(r wire.Record) bool { return slices.Contains(offsets, b.BaseOffset()+int64(r.OffsetDelta)) })
		header := b.Header()
		if len(records) == 0 {
			header.Attributes &^= wire.AttrCodec
		}
		out = append(append(out, s.bytes[copied:position]...), wire.BuildBatch(header, records)...)
		copied = position + len(b)
	}
	if out == nil {
		return s.bytes, nil
	}
	return append(out, s.bytes[copied:]...), nil
}

// asConsumed returns the record with the timestamp that consumers saw.
func (s *foundRecord) asConsumed() wire.Record {
	record := s.record
	if s.batch.LogAppendTime() {
		record.Timestamp = s.batch.MaxTimestamp()
	}
	return record
}
