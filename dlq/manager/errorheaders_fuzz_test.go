package manager

import (
	"bytes"
	"math"
	"testing"
	"unicode/utf8"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// FuzzErrorHeaders reads lines of NAME=VALUE as headers. What is found must fit the store's fields.
func FuzzErrorHeaders(f *testing.F) {
	for _, format := range headerFormats {
		o, e := format.origin, format.exceptions[0]
		f.Add([]byte(o + "topic=a\n" + o + "partition=\x00\x00\x00\x01\n" + o + "offset=7\n" + e + format.message + "=why\n" + format.attempts + "=3"))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		var headers []wire.Header
		for line := range bytes.SplitSeq(lines, []byte("\n")) {
			key, value, _ := bytes.Cut(line, []byte("="))
			headers = append(headers, wire.Header{Key: key, Value: value})
		}
		got, found := readErrorHeaders(headers)
		if !found {
			return
		}
		inRange := min(got.partition, got.offset, got.timestamp, got.attempts) >= -1 && max(got.partition, got.attempts) <= math.MaxInt32
		if !inRange || !wire.LegalTopicName(got.topic) || !utf8.ValidString(got.group+got.summary+got.trace) {
			t.Errorf("read %+v", got)
		}
	})
}
