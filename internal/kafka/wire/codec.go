package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// Codec is the compression of a batch's records.
type Codec int8

// The codecs, numbered as on the wire.
const (
	CodecNone Codec = iota
	CodecGzip
	CodecSnappy
	CodecLZ4
	CodecZstd
)

func (c Codec) String() string {
	if c < CodecNone || c > CodecZstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

// MaxDecompressed is the usual limit on the records of one batch.
const MaxDecompressed = 64 << 20

// maxZstdWindow allows zstd's highest level, whose streams announce 128 MiB.
const maxZstdWindow = 128 << 20

// ErrTooLarge reports a batch that decodes to more than the limit.
var ErrTooLarge = errors.New("record batch is too large when decoded")

var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	lz4Readers  = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	zstdReaders = sync.Pool{New: func() any {
		return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow)))
	}}
)

// must is for errors that only a wrong constant or a failing bytes.Buffer could cause.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// decompress expands src to at most limit bytes, in room if that is large enough. Under CodecNone it returns src itself.
func decompress(room []byte, codec Codec, src []byte, limit int) ([]byte, error) {
	if codec == CodecNone {
		return src, nil
	}
	out, err := expand(room[:0], codec, src, limit)
	switch {
	case errors.Is(err, ErrTooLarge):
		return nil, fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, limit)
	case err != nil:
		return nil, fmt.Errorf("%w: %s: %w", ErrBadRecord, codec, err)
	}
	return out, nil
}

func expand(room []byte, codec Codec, src []byte, limit int) ([]byte, error) {
	in := bytes.NewReader(src)
	switch codec {
	case CodecSnappy:
		return expandSnappy(room, src, limit)
	case CodecGzip:
		r := gzipReaders.Get().(*gzip.Reader)
		defer gzipReaders.Put(r)
		if err := r.Reset(in); err != nil {
			return nil, err
		}
		return readAtMost(room, r, len(src), limit)
	case CodecLZ4:
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		r.Reset(in)
		return readAtMost(room, r, len(src), limit)
	case CodecZstd:
		r := zstdReaders.Get().(*zstd.Decoder)
		defer zstdReaders.Put(r)
		if err := r.Reset(in); err != nil {
			return nil, err
		}
		return readAtMost(room, r, len(src), limit)
	}
	return nil, errors.New("unknown codec")
}

func readAtMost(out []byte, r io.Reader, compressed, limit int) ([]byte, error) {
	out = slices.Grow(out, min(4*compressed+512, limit+1))
	for {
		n, err := r.Read(out[len(out):cap(out)])
		out = out[:len(out)+n]
		switch {
		case len(out) > limit:
			return nil, ErrTooLarge
		case errors.Is(err, io.EOF):
			return out, nil
		case err != nil:
			return nil, err
		case len(out) == cap(out):
			out = append(make([]byte, 0, min(4*len(out), limit+1)), out...)
		}
	}
}

// xerialMagic begins the framing that Java clients put around snappy blocks:
// magic | int32 version | int32 compatible version | (int32 length, block)...
var xerialMagic = []byte("\x82SNAPPY\x00")

func expandSnappy(out, src []byte, limit int) (_ []byte, err error) {
	if len(src) < 16 || !bytes.HasPrefix(src, xerialMagic) {
		return appendSnappyBlock(out, src, limit)
	}
	for src = src[16:]; len(src) > 0 && err == nil; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		out, err = appendSnappyBlock(out, src[4:end], limit)
		src = src[end:]
	}
	return out, err
}

func appendSnappyBlock(dst, block []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if n > limit-len(dst) {
		return nil, ErrTooLarge
	}
	start := len(dst)
	dst = slices.Grow(dst, n)[:start+n]
	_, err = snappy.DecodeStrict(dst[start:], block)
	return dst, err
}
