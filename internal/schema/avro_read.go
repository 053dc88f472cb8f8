package schema

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weirmq/weir/internal/jsondoc"
)

// unionType is the member that names a union's branch where the JSON alone would not tell it.
const unionType = "@type"

var (
	errEndsEarly = errors.New("it ends too early")
	errNotUTF8   = errors.New("a string is not UTF-8")
)

// avroReader walks a payload. It writes JSON unless out is nil.
type avroReader struct {
	rest []byte
	out  []byte
	// valuesLeft bounds the work: nulls and empty records take no bytes, so a short payload can claim any number of them.
	valuesLeft int
}

func (t *avroType) check(payload []byte) error {
	_, err := t.read(payload, nil)
	return err
}

func (t *avroType) decode(payload []byte, _ View) ([]byte, error) {
	return t.read(payload, make([]byte, 0, 2*len(payload)+16))
}

func (t *avroType) read(payload, out []byte) ([]byte, error) {
	// A serializer writes the bytes of the schema "bytes" as they are, without their length.
	if t.kind == avroBytes {
		payload = append(binary.AppendVarint(nil, int64(len(payload))), payload...)
	}
	r := avroReader{rest: payload, out: out, valuesLeft: min(1024+16*len(payload), maxValues)}
	if err := r.value(t, 0); err != nil {
		return nil, err
	}
	if len(r.rest) > 0 {
		return nil, errors.New("bytes follow its end")
	}
	return r.out, nil
}

func (r *avroReader) long() (int64, error) {
	n, size := binary.Varint(r.rest)
	if size == 0 {
		return 0, errEndsEarly
	} else if size < 0 {
		return 0, errors.New("a number has more than 64 bits")
	}
	r.rest = r.rest[size:]
	return n, nil
}

func (r *avroReader) take(n int64) ([]byte, error) {
	if n < 0 || n > int64(len(r.rest)) {
		return nil, errEndsEarly
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken, nil
}

func (r *avroReader) bytes() ([]byte, error) {
	n, err := r.long()
	if err != nil {
		return nil, err
	}
	return r.take(n)
}

func (r *avroReader) text() ([]byte, error) {
	text, err := r.bytes()
	if err == nil && !utf8.Valid(text) {
		err = errNotUTF8
	}
	return text, err
}

func (r *avroReader) index(choices int, what string) (int, error) {
	n, err := r.long()
	if err == nil && (n < 0 || n >= int64(choices)) {
		err = errors.New("there is no such " + what)
	}
	return int(n), err
}

func (r *avroReader) write(text string) {
	if r.out != nil {
		r.out = append(r.out, text...)
	}
}

func (r *avroReader) value(t *avroType, depth int) error {
	r.valuesLeft--
	switch {
	case r.valuesLeft < 0:
		return errTooManyValues
	case depth > maxDepth:
		return errTooDeep
	case len(r.out) > maxJSONBytes:
		return errJSONTooLarge
	}
	switch t.kind {
	case avroRecord:
		r.write("{")
		return r.fields(t, depth)
	case avroUnion:
		return r.union(t, depth)
	case avroArray, avroMap:
		return r.blocks(t, depth)
	}
	return r.scalar(t)
}

func (r *avroReader) scalar(t *avroType) (err error) {
	var n int64
	var data []byte
	switch t.kind {
	case avroBoolean:
		data, err = r.take(1)
		if err == nil && data[0] > 1 {
			err = errors.New("a boolean is neither 0 nor 1")
		}
	case avroInt, avroLong:
		n, err = r.long()
		if t.kind == avroInt && n != int64(int32(n)) {
			err = errors.New("an int has more than 32 bits")
		}
	case avroFloat:
		data, err = r.take(4)
	case avroDouble:
		data, err = r.take(8)
	case avroString:
		data, err = r.text()
	case avroBytes:
		data, err = r.bytes()
	case avroFixed:
		data, err = r.take(int64(t.size))
	case avroEnum:
		var i int
		i, err = r.index(len(t.symbols), "symbol")
		n = int64(i)
	}
	if err == nil && r.out != nil {
		r.out = t.appendScalar(r.out, n, data)
	}
	return err
}

func (t *avroType) appendScalar(out []byte, n int64, data []byte) []byte {
	switch t.kind {
	case avroNull:
		return append(out, "null"...)
	case avroBoolean:
		return fmt.Append(out, data[0] == 1)
	case avroInt, avroLong:
		return appendInteger(out, n)
	case avroFloat:
		return appendFloat(out, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 32)
	case avroDouble:
		return appendFloat(out, math.Float64frombits(binary.LittleEndian.Uint64(data)), 64)
	case avroString:
		return appendString(out, data)
	case avroEnum:
		return appendString(out, t.symbols[n])
	}
	if !t.decimal {
		return appendBytes(out, data)
	}
	if len(data) > maxDecimalDigits {
		return appendString(out, "0x"+fmt.Sprintf("%x", data))
	}
	unscaled := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 { // two's complement
		unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(data))))
	}
	return appendString(out, new(big.Rat).SetFrac(unscaled, powerOfTen(t.scale)).FloatString(t.scale))
}

func powerOfTen(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

// fields reads a record whose object has been opened.
func (r *avroReader) fields(t *avroType, depth int) error {
	for i := range t.fields {
		field := &t.fields[i]
		if r.out != nil {
			r.out = appendName(r.out, field.name)
		}
		if err := r.value(field.typ, depth+1); err != nil {
			return within(field.name, err)
		}
	}
	r.write("}")
	return nil
}

// union adds no level to the path of a field: a record names its type among its own members, and arrays and maps need not.
func (r *avroReader) union(t *avroType, depth int) error {
	i, err := r.index(len(t.branches), "branch of the union")
	if err != nil {
		return err
	}
	branch, start := t.branches[i], len(r.out)
	if r.out == nil {
		return r.value(branch, depth)
	}
	if branch.kind == avroRecord && t.bare[jsonObject] != branch {
		r.out = appendString(appendName(append(r.out, '{'), unionType), branch.fullName)
		return r.fields(branch, depth)
	}
	if err := r.value(branch, depth); err != nil {
		return err
	}
	if t.bare[kindOfText(r.out[start])] != branch {
		opening := appendName(appendString(appendName([]byte{'{'}, unionType), branch.fullName), jsondoc.UnionValue)
		r.out = append(slices.Insert(r.out, start, opening...), '}')
	}
	return nil
}

func kindOfText(first byte) jsonKind {
	switch first {
	case 'n':
		return jsonNull
	case 't', 'f':
		return jsonBoolean
	case '"':
		return jsonString
	case '[':
		return jsonArray
	case '{':
		return jsonObject
	}
	return jsonNumber
}

// blocks reads an array or a map: counts of elements, until one is 0. A negative count is followed by its block's size.
func (r *avroReader) blocks(t *avroType, depth int) error {
	opening, closing := "[", "]"
	if t.kind == avroMap {
		opening, closing = "{", "}"
	}
	r.write(opening)
	for {
		count, err := r.long()
		if err == nil && count < 0 {
			count = -max(count, -math.MaxInt64)
			_, err = r.long()
		}
		if err != nil || count == 0 {
			r.write(closing)
			return err
		}
		for range count {
			if err := r.element(t, depth); err != nil {
				return err
			}
		}
	}
}

func (r *avroReader) element(t *avroType, depth int) error {
	if t.kind == avroMap {
		key, err := r.text()
		if err != nil {
			return err
		}
		if r.out != nil {
			r.out = appendName(r.out, escapeMapKey(string(key)))
		}
	} else if r.out != nil {
		r.out = appendSeparator(r.out)
	}
	return r.value(t.element, depth+1)
}

// escapeMapKey gives @type, @@type and so on one more @, so that no map is taken for a union's branch.
func escapeMapKey(key string) string {
	if strings.HasSuffix(key, unionType) && strings.TrimLeft(key, "@") == unionType[1:] {
		return "@" + key
	}
	return key
}

func unescapeMapKey(key string) string {
	if key != unionType && escapeMapKey(key) != key {
		return key[1:]
	}
	return key
}
