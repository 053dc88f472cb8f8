package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Part is a record's value or its key.
type Part string

// The parts, as subjects and headers spell them.
const (
	Value Part = "value"
	Key   Part = "key"
)

// Of returns that part of r.
func (p Part) Of(r *wire.Record) []byte {
	if p == Key {
		return r.Key
	}
	return r.Value
}

// Set replaces that part of r.
func (p Part) Set(r *wire.Record, data []byte) {
	if p == Key {
		r.Key = data
	} else {
		r.Value = data
	}
}

func (p Part) header() string {
	if p == Key {
		return "__key_schema_id"
	}
	return "__value_schema_id"
}

// ID names a schema, by its number or else by its GUID.
type ID struct {
	Number uint32
	GUID   [16]byte
}

func (id ID) isGUID() bool { return id.GUID != [16]byte{} }

func (id ID) String() string {
	if g := id.GUID; id.isGUID() {
		return fmt.Sprintf("%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:])
	}
	return strconv.FormatUint(uint64(id.Number), 10)
}

// frame is how a serializer names a schema, either before the payload or in the header __value_schema_id or __key_schema_id:
//
//	0x00, a big-endian number of 4 bytes | 0x01, a GUID of 16 bytes
//	for Protobuf: a count and that many message indexes, as zigzag varints; a count of 0 means the first message
type frame struct {
	id       ID
	inHeader bool
	tail     []byte // what follows the ID, in the header or in the part
	data     []byte // the whole part
}

// ErrNoFrame is the verdict on a part that names no schema.
var ErrNoFrame = errors.New("names no schema: it has neither a registry's frame nor a header with a schema's ID")

func frameOf(r *wire.Record, part Part) (f frame, found bool) {
	f.data = part.Of(r)
	named := f.data
	for _, h := range slices.Backward(r.Headers) {
		if string(h.Key) == part.header() && h.Value != nil {
			named, f.inHeader = h.Value, true
			break
		}
	}
	switch {
	case f.data == nil:
		return f, false
	case len(named) >= 5 && named[0] == 0:
		f.id.Number, f.tail = binary.BigEndian.Uint32(named[1:]), named[5:]
	case len(named) >= 17 && named[0] == 1:
		f.id.GUID, f.tail = [16]byte(named[1:]), named[17:]
	default:
		return f, false
	}
	return f, true
}

// payload is right for all but Protobuf.
func (f *frame) payload() []byte {
	if f.inHeader {
		return f.data
	}
	return f.tail
}

var firstMessage = []int{0}

// indexes returns Protobuf's message indexes, and its payload.
func (f *frame) indexes() (indexes []int, payload []byte, err error) {
	rest := f.tail
	next := func() int {
		n, size := binary.Varint(rest)
		if size <= 0 || n < 0 || n > maxSchemaBytes {
			err = errors.New("its message indexes are malformed")
			return 0
		}
		rest = rest[size:]
		return int(n)
	}
	count := next()
	if count > maxDepth {
		return nil, nil, errTooDeep
	}
	for range count {
		indexes = append(indexes, next())
	}
	if count == 0 {
		indexes = firstMessage
	}
	if f.inHeader {
		rest = f.data
	}
	return indexes, rest, err
}

// Framed reports whether a part looks as if it named a schema. Other binary data may look so too.
func Framed(r *wire.Record, part Part) bool {
	_, found := frameOf(r, part)
	return found
}

// Unframed returns a part without its frame, if it has one. That takes no registry, and is all that JSON needs.
func Unframed(r *wire.Record, part Part) []byte {
	if f, found := frameOf(r, part); found {
		return f.payload()
	}
	return part.Of(r)
}
