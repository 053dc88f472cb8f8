package harness

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Batch describes a v2 record batch.
type Batch struct {
	ProducerID    int64 // -1 for a plain producer, with -1 for the two below
	Epoch         int16
	Sequence      int32
	Transactional bool
	Compression   string        // as in [ProducerOptions]
	Timestamp     time.Time     // now by default
	Records       []*kgo.Record // Key, Value and Headers count
}

// PlainBatch encodes values as a producer without idempotence does.
func PlainBatch(values ...string) []byte {
	return IdempotentBatch(-1, -1, -1, values...)
}

// IdempotentBatch encodes values under a producer's identity.
func IdempotentBatch(producerID int64, epoch int16, sequence int32, values ...string) []byte {
	return Batch{ProducerID: producerID, Epoch: epoch, Sequence: sequence, Records: Records("", values...)}.Bytes()
}

// Bytes encodes the batch.
func (b Batch) Bytes() []byte {
	const transactionalBit = 1 << 4
	timestamp := cmp.Or(b.Timestamp, time.Now()).UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2,
		FirstTimestamp: timestamp, MaxTimestamp: timestamp,
		ProducerID: b.ProducerID, ProducerEpoch: b.Epoch, FirstSequence: b.Sequence,
		LastOffsetDelta: int32(len(b.Records) - 1), NumRecords: int32(len(b.Records)),
	}
	for i, record := range b.Records {
		batch.Records = appendRecord(batch.Records, int32(i), record)
	}
	if b.Compression != "" {
		compressor, err := kgo.DefaultCompressor(franzCodecs[b.Compression])
		if err != nil || compressor == nil {
			panic("harness: unknown compression " + b.Compression)
		}
		compressed, codec := compressor.Compress(new(bytes.Buffer), batch.Records)
		batch.Records, batch.Attributes = compressed, int16(codec)
	}
	if b.Transactional {
		batch.Attributes |= transactionalBit
	}
	return SealBatch(batch.AppendTo(nil))
}

// SealBatch sets an encoded batch's length and CRC, for tests that have altered its bytes.
func SealBatch(batch []byte) []byte {
	const lengthAt, lengthFrom, crcAt, crcFrom = 8, 12, 17, 21
	binary.BigEndian.PutUint32(batch[lengthAt:], uint32(len(batch)-lengthFrom))
	binary.BigEndian.PutUint32(batch[crcAt:], crc32.Checksum(batch[crcFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return batch
}

func appendRecord(dst []byte, offsetDelta int32, from *kgo.Record) []byte {
	record := kmsg.Record{OffsetDelta: offsetDelta, Key: from.Key, Value: from.Value}
	for _, header := range from.Headers {
		record.Headers = append(record.Headers, kmsg.Header{Key: header.Key, Value: header.Value})
	}
	// A length of zero takes one byte.
	record.Length = int32(len(record.AppendTo(nil)) - 1)
	return record.AppendTo(dst)
}
