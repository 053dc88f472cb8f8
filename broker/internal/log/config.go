package log

import (
	"hash/crc32"
	"math"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Forever is a duration that never ends.
const Forever = time.Duration(math.MaxInt64)

// Config is a log's settings, each beside the name that Kafka gives it.
type Config struct {
	SegmentBytes       int64         // segment.bytes
	SegmentAge         time.Duration // segment.ms
	SegmentJitter      time.Duration // segment.jitter.ms
	IndexBytes         int           // segment.index.bytes
	FileDeleteDelay    time.Duration // file.delete.delay.ms
	IndexIntervalBytes int           // index.interval.bytes
	MaxBatchBytes      int           // max.message.bytes
	MaxRecordBytes     int           // max.decompressed.message.bytes
	Compression        string        // compression.type

	GzipLevel, LZ4Level, ZstdLevel int // compression.gzip.level and its like

	Delete, Compact  bool          // cleanup.policy
	RetentionAge     time.Duration // retention.ms; negative: no limit
	RetentionBytes   int64         // retention.bytes; negative: no limit
	DeleteRetention  time.Duration // delete.retention.ms
	MinCompactionLag time.Duration // min.compaction.lag.ms
	MaxCompactionLag time.Duration // max.compaction.lag.ms
	MinDirtyRatio    float64       // min.cleanable.dirty.ratio

	// ReplicaBehind keeps tombstones and markers past DeleteRetention. A replica that
	// missed one would keep a deleted key, or a transaction that never ends.
	ReplicaBehind bool

	FlushMessages int64         // flush.messages
	FlushInterval time.Duration // flush.ms

	LogAppendTime      bool          // message.timestamp.type
	TimestampBeforeMax time.Duration // message.timestamp.before.max.ms
	TimestampAfterMax  time.Duration // message.timestamp.after.max.ms

	ProducerExpiry time.Duration // producer.id.expiration.ms
}

// DefaultConfig returns Kafka's defaults.
func DefaultConfig() Config {
	const day = 24 * time.Hour
	return Config{
		SegmentBytes: 1 << 30, SegmentAge: 7 * day, IndexIntervalBytes: 4096, IndexBytes: 10 << 20,
		MaxBatchBytes: 1<<20 + wire.BatchPrefixSize, MaxRecordBytes: math.MaxInt32, Compression: "producer",
		Delete: true, RetentionAge: 7 * day, RetentionBytes: -1,
		DeleteRetention: day, MaxCompactionLag: Forever, MinDirtyRatio: 0.5,
		FlushMessages: math.MaxInt64, FlushInterval: Forever,
		TimestampBeforeMax: Forever, TimestampAfterMax: time.Hour,
		ProducerExpiry: day,
	}
}

func (c *Config) withoutRetention() *Config {
	without := *c
	without.Delete = false
	return &without
}

// tooOld reports whether a segment has been written to for longer than age, less its share of the jitter.
// The share follows from its path, so that partitions which were made together do not roll together.
func (c *Config) tooOld(s *segment, age time.Duration, now time.Time) bool {
	left, jitter := age-max(now.Sub(s.firstWrite), 0), min(c.SegmentJitter, age)
	if left < 0 || left >= jitter {
		return left < 0
	}
	share := float64(crc32.ChecksumIEEE([]byte(s.path))) / (1 << 32)
	return float64(left) < share*float64(jitter)
}

// indexFull reports whether one of a segment's indexes has no room for another entry.
func (c *Config) indexFull(s *segment) bool {
	return s.offsetIndex.count() >= c.IndexBytes/offsetEntryBytes || s.timeIndex.count() >= c.IndexBytes/timeEntryBytes
}

// level returns the effort with which to compress a batch anew.
func (c *Config) level(codec wire.Codec) int {
	return [...]int{wire.CodecGzip: c.GzipLevel, wire.CodecLZ4: c.LZ4Level, wire.CodecZstd: c.ZstdLevel}[codec]
}

// codec returns the compression in which to store a batch that came in sent.
func (c *Config) codec(sent wire.Codec) wire.Codec {
	switch c.Compression {
	case "uncompressed":
		return wire.CodecNone
	case "gzip":
		return wire.CodecGzip
	case "snappy":
		return wire.CodecSnappy
	case "lz4":
		return wire.CodecLZ4
	case "zstd":
		return wire.CodecZstd
	}
	return sent
}
