package wire

import (
	"bytes"
	"cmp"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// DefaultLevel asks any codec for its usual effort.
const DefaultLevel = 0

// kafkaLZ4Level is the level at which Kafka uses lz4's quick compressor. At any other it uses the thorough one.
const kafkaLZ4Level = 9

// Writers are kept by level.
var (
	gzipWriters [gzip.BestCompression + 1]sync.Pool
	zstdWriters [zstd.SpeedBestCompression + 1]sync.Pool
)

// compress takes a level in the range that Kafka allows for the codec, and uses the library's nearest.
func compress(dst []byte, codec Codec, level int, src []byte) []byte {
	out := bytes.NewBuffer(dst)
	var w io.WriteCloser
	switch codec {
	case CodecSnappy:
		return append(dst, snappy.Encode(nil, src)...)
	case CodecZstd:
		return compressZstd(dst, level, src)
	case CodecGzip:
		pool := &gzipWriters[max(level, DefaultLevel)]
		zipper, pooled := pool.Get().(*gzip.Writer)
		if !pooled {
			zipper = must(gzip.NewWriterLevel(nil, cmp.Or(level, gzip.DefaultCompression)))
		}
		defer pool.Put(zipper)
		zipper.Reset(out)
		w = zipper
	case CodecLZ4:
		effort := lz4.Fast
		if level != DefaultLevel && level != kafkaLZ4Level {
			effort = lz4.Level1 << (level / 2)
		}
		framer := lz4.NewWriter(out)
		w = must(framer, framer.Apply(lz4.BlockSizeOption(lz4.Block64Kb), lz4.CompressionLevelOption(effort)))
	default:
		panic("wire: cannot compress with " + codec.String())
	}
	must(w.Write(src))
	return must(out, w.Close()).Bytes()
}

func compressZstd(dst []byte, level int, src []byte) []byte {
	effort := zstd.SpeedDefault
	if level != DefaultLevel {
		effort = zstd.EncoderLevelFromZstd(level)
	}
	encoder, pooled := zstdWriters[effort].Get().(*zstd.Encoder)
	if !pooled {
		encoder = must(zstd.NewWriter(nil,
			zstd.WithEncoderLevel(effort), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(256<<10), zstd.WithZeroFrames(true)))
	}
	defer zstdWriters[effort].Put(encoder)
	return encoder.EncodeAll(src, dst)
}
