package mask

import (
	"bytes"
	"slices"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Record returns r as a reader may see it, and leaves r's memory as it is. hidden takes what it has hidden.
//
// Paths apply to the value, and to a key or a header that is a JSON object or array. A key
// or a header that repeats something hidden, as a key that is the card's number does, is hidden too.
func (m Mask) Record(r wire.Record, hidden *Hidden) wire.Record {
	if len(m) == 0 {
		return r
	}
	var own Hidden
	if m.has(valueField) {
		r.Value = own.whole(r.Value)
	} else {
		r.Value = m.JSON(r.Value, &own)
	}
	r.Key = m.part(r.Key, m.has(keyField), &own)
	r.Headers = slices.Clone(r.Headers)
	for i := range r.Headers {
		h := &r.Headers[i]
		h.Value = m.part(h.Value, m.hidesHeader(string(h.Key)), &own)
	}
	r.Key = own.withoutRepeats(r.Key)
	for i := range r.Headers {
		r.Headers[i].Value = own.withoutRepeats(r.Headers[i].Value)
	}
	hidden.merge(&own)
	return r
}

// part masks a key or a header's value.
func (m Mask) part(data []byte, named bool, hidden *Hidden) []byte {
	text := bytes.TrimLeft(data, "\ufeff \t\r\n")
	switch {
	case named:
		return hidden.whole(data)
	case len(text) > 0 && (text[0] == '{' || text[0] == '['):
		return m.JSON(data, hidden)
	}
	return data
}

// Shows reports whether a record has a Placeholder, and so is not what its producer wrote.
func Shows(r *wire.Record) bool {
	has := func(data []byte) bool { return bytes.Contains(data, []byte(Placeholder)) }
	return has(r.Key) || has(r.Value) || slices.ContainsFunc(r.Headers, func(h wire.Header) bool { return has(h.Value) })
}
