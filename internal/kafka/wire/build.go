package wire

import (
	"encoding/binary"
	"math/bits"
)

// BatchHeader holds the fields of a batch that do not follow from its records.
type BatchHeader struct {
	BaseOffset      int64
	LeaderEpoch     int32
	Attributes      int16
	LastOffsetDelta int32
	FirstTimestamp  int64
	MaxTimestamp    int64
	ProducerID      int64
	ProducerEpoch   int16
	BaseSequence    int32
}

// Header returns the batch's header, to build a batch like it.
func (b Batch) Header() BatchHeader {
	return BatchHeader{
		BaseOffset: b.BaseOffset(), LeaderEpoch: b.LeaderEpoch(), Attributes: b.Attributes(),
		LastOffsetDelta: b.LastOffsetDelta(), FirstTimestamp: b.FirstTimestamp(), MaxTimestamp: b.MaxTimestamp(),
		ProducerID: b.ProducerID(), ProducerEpoch: b.ProducerEpoch(), BaseSequence: b.BaseSequence(),
	}
}

// NewBatch builds a batch without a producer ID from at least one record.
// The records are numbered from 0, whatever their OffsetDelta.
func NewBatch(codec Codec, records []Record) Batch {
	h := BatchHeader{
		LeaderEpoch: -1, Attributes: int16(codec), LastOffsetDelta: int32(len(records) - 1),
		FirstTimestamp: records[0].Timestamp, MaxTimestamp: records[0].Timestamp,
		ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1,
	}
	for i := range records {
		h.MaxTimestamp = max(h.MaxTimestamp, records[i].Timestamp)
	}
	return build(h, records, true, DefaultLevel)
}

// BuildBatch builds a batch with exactly this header and the records' own offset deltas.
// The codec in the attributes must be a known one.
func BuildBatch(h BatchHeader, records []Record) Batch { return BuildBatchAt(h, records, DefaultLevel) }

// BuildBatchAt is BuildBatch with a level of compression, as Kafka numbers them for the codec.
func BuildBatchAt(h BatchHeader, records []Record, level int) Batch {
	return build(h, records, false, level)
}

func build(h BatchHeader, records []Record, renumber bool, level int) Batch {
	const framing = 16 // a guess; append mends a wrong one
	size := BatchHeaderSize
	for i := range records {
		size += records[i].Size() + framing
	}
	b := make(Batch, BatchHeaderSize, size)
	b.SetBaseOffset(h.BaseOffset)
	b.SetLeaderEpoch(h.LeaderEpoch)
	b[atMagic] = 2
	binary.BigEndian.PutUint16(b[atAttributes:], uint16(h.Attributes))
	binary.BigEndian.PutUint32(b[atLastDelta:], uint32(h.LastOffsetDelta))
	binary.BigEndian.PutUint64(b[atFirstTime:], uint64(h.FirstTimestamp))
	binary.BigEndian.PutUint64(b[atMaxTime:], uint64(h.MaxTimestamp))
	b.setProducer(h.ProducerID, h.ProducerEpoch, h.BaseSequence)
	binary.BigEndian.PutUint32(b[atCount:], uint32(len(records)))
	for i, r := range records {
		if renumber {
			r.OffsetDelta = int32(i)
		}
		b = appendRecord(b, &r, r.Timestamp-h.FirstTimestamp)
	}
	if codec := b.Codec(); codec != CodecNone {
		b = compress(b[:BatchHeaderSize:BatchHeaderSize], codec, level, b[BatchHeaderSize:])
	}
	b.Seal()
	return b
}

func appendRecord(dst []byte, r *Record, timestampDelta int64) []byte {
	size := 1 + varintSize(timestampDelta) + varintSize(int64(r.OffsetDelta)) +
		fieldSize(r.Key) + fieldSize(r.Value) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += fieldSize(h.Key) + fieldSize(h.Value)
	}
	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	dst = binary.AppendVarint(dst, timestampDelta)
	dst = binary.AppendVarint(dst, int64(r.OffsetDelta))
	dst = appendField(appendField(dst, r.Key), r.Value)
	dst = binary.AppendVarint(dst, int64(len(r.Headers)))
	for _, h := range r.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...) // a name is never null
		dst = appendField(dst, h.Value)
	}
	return dst
}

func appendField(dst, field []byte) []byte {
	if field == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(field))), field...)
}

func fieldSize(field []byte) int { return varintSize(int64(len(field))) + len(field) }

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// ProbeBatch cannot be written, since its CRC is wrong. It holds no record either.
// A leader that refuses it as invalid serves the partition to that writer.
func ProbeBatch() Batch {
	b := BuildBatch(BatchHeader{ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}, nil)
	b[atCRC] ^= 0xff
	return b
}
