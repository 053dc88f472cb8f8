package log

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Origin says who wrote a batch that a leader appends.
type Origin int8

const (
	// FromClient is a batch from a Produce request.
	FromClient Origin = iota
	// FromCoordinator is a batch that the broker built. It has no sequence numbers, and the topic's
	// size limits do not bind it: a coordinator can neither split its batch nor go on without it.
	FromCoordinator
)

// maxRecordErrors bounds the records that one Refusal names.
const maxRecordErrors = 1000

// Prepared is a batch that has passed every check which needs no state.
type Prepared struct {
	// Guard comes from BeginVerification. The first batch of a transaction needs it.
	Guard Guard

	batch      wire.Batch
	origin     Origin
	bumpsEpoch bool
	serial     int64
}

// Batch returns the batch as it will be stored.
func (p Prepared) Batch() wire.Batch { return p.batch }

// Prepare checks one partition's records from a Produce request as Kafka does,
// and sets their timestamp. It takes no lock, and may edit records in place. An
// uncompressed batch is not copied: its CRC is checked and its framing walked.
func (l *Log) Prepare(records []byte, origin Origin, now time.Time) (Prepared, error) {
	c := l.config.Load()
	b, err := onlyBatch(records)
	if err != nil {
		return Prepared{}, err
	}
	if origin == FromClient && b.BaseOffset() != 0 {
		return Prepared{}, refuse(kerr.InvalidRecord, "the batch's base offset is %d and must be 0", b.BaseOffset())
	}
	if err := checkSize(b, c, origin); err != nil {
		return Prepared{}, err
	}
	if err := b.CheckCRC(); err != nil {
		return Prepared{}, refuse(kerr.CorruptMessage, "%v", err)
	}
	if err := checkHeader(b, origin); err != nil {
		return Prepared{}, err
	}
	found := recordCheck{config: c, now: now.UnixMilli(), claimsAppendTime: b.LogAppendTime(), maxTime: noTimestamp}
	found.limitsSize = origin == FromClient && b.Codec() != wire.CodecNone && c.MaxRecordBytes < wire.MaxDecompressed
	// The scan has the limits of a whole decode, so compaction never meets a batch that it cannot read.
	if err := b.ScanRecords(wire.MaxDecompressed, found.visit); err != nil {
		return Prepared{}, undecodable(err)
	}
	if found.refusal != nil {
		return Prepared{}, found.refusal
	}
	codec := c.codec(b.Codec())
	if !b.Control() && (found.misnumbered || codec != b.Codec() || b.Attributes()&wire.AttrDeleteHorizon != 0) {
		b, err = rebuild(b, codec, c.level(codec))
		if err != nil {
			return Prepared{}, err
		}
		if err := checkSize(b, c, origin); err != nil {
			return Prepared{}, err
		}
	}
	if origin == FromClient && int64(len(b)) > c.SegmentBytes {
		return Prepared{}, refuse(kerr.RecordListTooLarge, "the batch has %d bytes and segment.bytes is %d; send smaller batches or raise it", len(b), c.SegmentBytes)
	}
	if c.LogAppendTime {
		b.SetMaxTimestamp(now.UnixMilli(), true)
	} else if b.MaxTimestamp() != found.maxTime {
		b.SetMaxTimestamp(found.maxTime, false)
	}
	return Prepared{batch: b, origin: origin}, nil
}

func onlyBatch(records []byte) (wire.Batch, error) {
	b, rest, err := wire.ParseBatch(records)
	switch {
	case errors.Is(err, wire.ErrBatchLength) || errors.Is(err, wire.ErrBatchMagic) && uint8(wire.Batch(records).Magic()) > 2:
		return nil, refuse(kerr.CorruptMessage, "%v", err)
	case err != nil:
		return nil, refuse(kerr.InvalidRecord, "a partition's records must be one whole batch in format 2: %v", err)
	}
	if _, _, err := wire.ParseBatch(rest); !errors.Is(err, wire.ErrShortBatch) {
		return nil, refuse(kerr.InvalidRecord, "a partition's records must be exactly one batch")
	}
	return b, nil
}

func checkSize(b wire.Batch, c *Config, origin Origin) error {
	limit := maxBatchBytes
	if origin == FromClient {
		limit = min(limit, c.MaxBatchBytes)
	}
	if len(b) > limit {
		return refuse(kerr.MessageTooLarge, "the batch has %d bytes and max.message.bytes is %d; send smaller batches or raise it", len(b), limit)
	}
	return nil
}

func checkHeader(b wire.Batch, origin Origin) error {
	switch {
	case b.Codec() > wire.CodecZstd:
		return refuse(kerr.UnsupportedCompressionType, "the batch is compressed with %v, which does not exist", b.Codec())
	case b.Count() <= 0 || b.LastOffsetDelta() != b.Count()-1:
		return refuse(kerr.InvalidRecord, "the batch claims %d records and a last offset delta of %d", b.Count(), b.LastOffsetDelta())
	case b.Count() > wire.MaxBatchRecords:
		return refuse(kerr.MessageTooLarge, "the batch has %d records and the limit is %d; send smaller batches", b.Count(), wire.MaxBatchRecords)
	case b.Transactional() && !b.Idempotent():
		return refuse(kerr.InvalidRecord, "the batch is transactional and has no producer ID")
	case origin == FromClient && b.Control():
		return refuse(kerr.InvalidRecord, "clients may not write control batches")
	case origin == FromClient && b.Idempotent() && b.BaseSequence() < 0:
		return refuse(kerr.InvalidRecord, "the batch of producer %d has the negative sequence %d", b.ProducerID(), b.BaseSequence())
	}
	return nil
}

func undecodable(err error) error {
	if errors.Is(err, wire.ErrTooLarge) {
		return refuse(kerr.MessageTooLarge, "%v; send smaller batches", err)
	}
	return refuse(kerr.InvalidRecord, "%v", err)
}

// rebuild encodes a batch anew under codec, with its records numbered from 0.
func rebuild(b wire.Batch, codec wire.Codec, level int) (wire.Batch, error) {
	records, err := b.Records(wire.MaxDecompressed)
	if err != nil {
		return nil, undecodable(err)
	}
	for i := range records {
		records[i].OffsetDelta = int32(i)
	}
	h := b.Header()
	h.Attributes = h.Attributes&^(wire.AttrCodec|wire.AttrDeleteHorizon) | int16(codec)
	h.FirstTimestamp = records[0].Timestamp
	return wire.BuildBatchAt(h, records, level), nil
}

// recordCheck gathers what the records of one batch show.
type recordCheck struct {
	config           *Config
	now              int64
	claimsAppendTime bool
	limitsSize       bool

	index       int32
	maxTime     int64
	misnumbered bool
	refusal     *Refusal
}

func (k *recordCheck) visit(r *wire.Record) {
	c, stamped := k.config, !k.config.LogAppendTime && r.Timestamp != noTimestamp
	switch {
	case c.Compact && r.Key == nil:
		k.reject(kerr.InvalidRecord, "a compacted topic takes no record without a key")
	case k.limitsSize && r.Size() > c.MaxRecordBytes:
		k.reject(kerr.InvalidRecord, fmt.Sprintf("it has %d bytes and max.decompressed.message.bytes is %d", r.Size(), c.MaxRecordBytes))
	case k.claimsAppendTime:
		k.reject(kerr.InvalidTimestamp, "only a broker may set the timestamp type LogAppendTime")
	case stamped && c.TimestampBeforeMax != Forever && r.Timestamp < k.now-c.TimestampBeforeMax.Milliseconds():
		k.reject(kerr.InvalidTimestamp, fmt.Sprintf("timestamp %d lies more than message.timestamp.before.max.ms before the broker's time %d", r.Timestamp, k.now))
	case stamped && c.TimestampAfterMax != Forever && r.Timestamp > k.now+c.TimestampAfterMax.Milliseconds():
		k.reject(kerr.InvalidTimestamp, fmt.Sprintf("timestamp %d lies more than message.timestamp.after.max.ms after the broker's time %d", r.Timestamp, k.now))
	}
	k.maxTime = max(k.maxTime, r.Timestamp)
	k.misnumbered = k.misnumbered || r.OffsetDelta != k.index
	k.index++
}

func (k *recordCheck) reject(code *kerr.Error, message string) {
	if k.refusal == nil {
		k.refusal = &Refusal{Code: code, Message: fmt.Sprintf("record %d of the batch: %s", k.index, message)}
	}
	if code == kerr.InvalidTimestamp {
		k.refusal.Code = code
	}
	if len(k.refusal.Records) < maxRecordErrors {
		k.refusal.Records = append(k.refusal.Records, RecordError{k.index, message})
	}
}
