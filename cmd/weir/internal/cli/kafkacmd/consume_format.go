package kafkacmd

import (
	"bufio"
	"bytes"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

// writer returns the function that prints a record, with the JSON of its key and value if it has any. A failed write shows when out is flushed.
func (f *consumeFlags) writer(out *bufio.Writer, terminal bool) func(r *kgo.Record, key, value []byte) {
	field := func(b []byte) {
		if terminal {
			b = []byte(ui.Printable(string(b)))
		}
		_, _ = out.Write(b)
	}
	part := func(raw, decoded []byte) {
		var line bytes.Buffer
		if decoded != nil && json.Compact(&line, decoded) == nil {
			raw = line.Bytes()
		}
		field(raw)
	}
	return func(r *kgo.Record, key, value []byte) {
		if f.json {
			record := newConsumedRecord(r)
			record.DecodedKey, record.DecodedValue = key, value
			encoded, _ := json.Marshal(record)
			field(encoded)
		} else {
			if f.keySeparator != "" {
				part(r.Key, key)
				_, _ = out.WriteString(f.keySeparator)
			}
			part(r.Value, value)
		}
		_ = out.WriteByte('\n')
	}
}

// consumedRecord is a line of `weir consume --json`. Bytes that are not UTF-8 go in the base64 field instead.
type consumedRecord struct {
	Topic       string           `json:"topic"`
	Partition   int32            `json:"partition"`
	Offset      int64            `json:"offset"`
	Timestamp   time.Time        `json:"timestamp"`
	Key         *string          `json:"key"`
	KeyBase64   []byte           `json:"key_base64,omitempty"`
	Value       *string          `json:"value"`
	ValueBase64 []byte           `json:"value_base64,omitempty"`
	Headers     []consumedHeader `json:"headers,omitempty"`

	DecodedKey   json.RawMessage `json:"decoded_key,omitempty"`
	DecodedValue json.RawMessage `json:"decoded_value,omitempty"`
}

type consumedHeader struct {
	Name        string  `json:"name"`
	Value       *string `json:"value"`
	ValueBase64 []byte  `json:"value_base64,omitempty"`
}

func newConsumedRecord(r *kgo.Record) consumedRecord {
	textOrBinary := func(b []byte) (*string, []byte) {
		if b == nil || !utf8.Valid(b) {
			return nil, b
		}
		return new(string(b)), nil
	}
	record := consumedRecord{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}
	if year := r.Timestamp.UTC().Year(); year >= 0 && year <= 9999 { // JSON has no form for others
		record.Timestamp = r.Timestamp.UTC()
	}
	record.Key, record.KeyBase64 = textOrBinary(r.Key)
	record.Value, record.ValueBase64 = textOrBinary(r.Value)
	for _, h := range r.Headers {
		header := consumedHeader{Name: h.Key}
		header.Value, header.ValueBase64 = textOrBinary(h.Value)
		record.Headers = append(record.Headers, header)
	}
	return record
}
