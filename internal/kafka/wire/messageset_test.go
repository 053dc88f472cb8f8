package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/pierrec/lz4/v4"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func oldMessage(magic int8, codec Codec, r Record) []byte {
	b := (&kmsg.MessageV0{Attributes: int8(codec), Key: r.Key, Value: r.Value}).AppendTo(nil)
	if magic != 0 {
		b = (&kmsg.MessageV1{Magic: magic, Attributes: int8(codec), Timestamp: r.Timestamp, Key: r.Key, Value: r.Value}).AppendTo(nil)
	}
	binary.BigEndian.PutUint32(b[8:], uint32(len(b)-12))
	binary.BigEndian.PutUint32(b[12:], crc32.ChecksumIEEE(b[16:]))
	return b
}

func wrapper(magic int8, codec Codec, inner []byte) []byte {
	return oldMessage(magic, codec, Record{Value: compress(nil, codec, DefaultLevel, inner)})
}

// brokenLZ4 makes a frame as clients do under magic 0: its header's checksum covers the magic number too.
func brokenLZ4(inner []byte, atChecksum int, options ...lz4.Option) []byte {
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	must(w, w.Apply(options...))
	must(w.Write(inner))
	frame := must(&out, w.Close()).Bytes()
	frame[atChecksum] = byte(shortXXH32(frame[:atChecksum]) >> 8)
	return frame
}

func TestMessageSetsBecomeOneBatch(t *testing.T) {
	const now = 5000
	records := []Record{
		{Timestamp: 70, Key: []byte("k"), Value: []byte("v")},
		{Timestamp: 30, Key: []byte{}, OffsetDelta: 1},
		{Timestamp: noTimestamp, Value: []byte{}, OffsetDelta: 2},
	}
	for magic := range int8(2) {
		want := slices.Clone(records)
		var messages [][]byte
		for i, r := range records {
			messages = append(messages, oldMessage(magic, CodecNone, r))
			if magic == 0 || r.Timestamp == noTimestamp {
				want[i].Timestamp = now
			}
		}
		uncompressed := slices.Concat(messages...)
		check := func(name string, codec Codec, set []byte) {
			batch, err := ConvertMessageSet(set, now, 1<<20)
			if err != nil || !IsMessageSet(set) {
				t.Fatalf("magic %d, %s: %v", magic, name, err)
			}
			got, err := batch.Records(1 << 20)
			if err != nil || batch.CheckCRC() != nil || batch.Codec() != codec || IsMessageSet(batch) || !reflect.DeepEqual(got, want) {
				t.Errorf("magic %d, %s: got %s %+v, %v", magic, name, batch.Codec(), got, err)
			}
		}
		check("uncompressed", CodecNone, uncompressed)
		for _, codec := range []Codec{CodecGzip, CodecSnappy, CodecLZ4} {
			check(codec.String(), codec, wrapper(magic, codec, uncompressed))
		}
		check("xerial", CodecSnappy, oldMessage(magic, CodecSnappy, Record{Value: xerial.Encode(nil, uncompressed)}))
		check("mixed", CodecGzip, slices.Concat(messages[0], wrapper(magic, CodecGzip, messages[1]), wrapper(magic, CodecLZ4, messages[2])))
		if magic == 0 {
			check("broken lz4", CodecLZ4, oldMessage(0, CodecLZ4, Record{Value: brokenLZ4(uncompressed, 6)}))
			check("broken lz4 with a size", CodecLZ4, oldMessage(0, CodecLZ4, Record{Value: brokenLZ4(uncompressed, 14, lz4.SizeOption(uint64(len(uncompressed))))}))
		}
	}
}

func TestBadMessageSetsAreRefused(t *testing.T) {
	good := oldMessage(1, CodecNone, Record{Value: make([]byte, 600)})
	flipped := slices.Clone(good)
	flipped[len(flipped)-1]++
	for name, c := range map[string]struct {
		set  []byte
		want error
	}{
		"cut short":             {slices.Concat(good, good[:30]), ErrBadRecord},
		"corrupt":               {flipped, ErrBatchCRC},
		"corrupt inside":        {wrapper(1, CodecGzip, flipped), ErrBatchCRC},
		"nested":                {wrapper(1, CodecGzip, wrapper(1, CodecGzip, good)), ErrBadRecord},
		"another magic inside":  {wrapper(0, CodecGzip, good), ErrBadRecord},
		"an unknown magic":      {slices.Concat(good, oldMessage(3, CodecNone, Record{})), ErrBadRecord},
		"zstd":                  {wrapper(1, CodecZstd, good), ErrBadRecord},
		"empty":                 {wrapper(1, CodecGzip, nil), ErrBadRecord},
		"broken lz4 in magic 1": {oldMessage(1, CodecLZ4, Record{Value: brokenLZ4(good, 6)}), ErrBadRecord},
		"too large together":    {slices.Concat(wrapper(1, CodecGzip, good), wrapper(1, CodecSnappy, good)), ErrTooLarge},
	} {
		if _, err := ConvertMessageSet(c.set, 1, 1000); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzMessageSet(f *testing.F) {
	for magic := range int8(2) {
		uncompressed := oldMessage(magic, CodecNone, Record{Key: []byte("k"), Value: []byte("v")})
		f.Add(uncompressed)
		f.Add(wrapper(magic, CodecLZ4, uncompressed))
	}
	f.Fuzz(func(t *testing.T, set []byte) {
		if len(set) > atMagic { // so that a mutation gets past the first checksum
			set = slices.Clone(set)
			binary.BigEndian.PutUint32(set[12:], crc32.ChecksumIEEE(set[16:]))
		}
		batch, err := ConvertMessageSet(set, 1, 1<<20)
		if err != nil {
			return
		}
		if _, err := batch.Records(MaxDecompressed); err != nil || batch.CheckCRC() != nil {
			t.Fatalf("the batch does not decode: %v", err)
		}
	})
}
