package schema

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/jsondoc"
)

func (t *avroType) encode(text []byte) ([]byte, error) {
	doc, err := parseEdited(text)
	if err != nil {
		return nil, err
	}
	if t.kind == avroBytes { // see read
		return t.readData(doc)
	}
	return t.append(nil, doc)
}

func appendAvroBytes[T string | []byte](out []byte, data T) []byte {
	return append(binary.AppendVarint(out, int64(len(data))), data...)
}

// append undoes avroReader. Each level of t takes one of v or picks a branch, so a recursive schema ends with v.
func (t *avroType) append(out []byte, v any) ([]byte, error) {
	switch t.kind {
	case avroNull:
		if v != nil {
			return nil, errors.New("it must be null")
		}
		return out, nil
	case avroBoolean:
		truth, err := readAs[bool](v, "true or false")
		if truth {
			return append(out, 1), err
		}
		return append(out, 0), err
	case avroInt:
		n, err := readInteger(v, 32)
		return binary.AppendVarint(out, n), err
	case avroLong:
		n, err := readInteger(v, 64)
		return binary.AppendVarint(out, n), err
	case avroFloat:
		f, err := readFloat(v, 32)
		return binary.LittleEndian.AppendUint32(out, math.Float32bits(float32(f))), err
	case avroDouble:
		f, err := readFloat(v, 64)
		return binary.LittleEndian.AppendUint64(out, math.Float64bits(f)), err
	case avroString:
		text, err := readAs[string](v, "a string")
		return appendAvroBytes(out, text), err
	case avroBytes:
		data, err := t.readData(v)
		return appendAvroBytes(out, data), err
	case avroFixed:
		data, err := t.readData(v)
		if err == nil && len(data) != t.size {
			err = fmt.Errorf("it must have %d bytes", t.size)
		}
		return append(out, data...), err
	case avroEnum:
		symbol, _ := v.(string)
		if i := slices.Index(t.symbols, symbol); i >= 0 {
			return binary.AppendVarint(out, int64(i)), nil
		}
		return nil, fmt.Errorf("it must be one of %.200s", strings.Join(t.symbols, ", "))
	case avroArray:
		return t.appendArray(out, v)
	case avroMap:
		return t.appendMap(out, v)
	case avroRecord:
		return t.appendRecord(out, v)
	}
	return t.appendUnion(out, v)
}

var decimalPattern = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)

// readData reads bytes, a fixed or a decimal.
func (t *avroType) readData(v any) ([]byte, error) {
	if !t.decimal {
		return readBytes(v)
	}
	text := numberText(v)
	if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
		return hex.DecodeString(digits)
	}
	misfit := fmt.Errorf("it must be a decimal of at most %d digits, %d of them after the point", t.precision, t.scale)
	if len(text) > 2*maxDecimalDigits || !decimalPattern.MatchString(text) {
		return nil, misfit
	}
	number, _ := new(big.Rat).SetString(text)
	number.Mul(number, new(big.Rat).SetInt(powerOfTen(t.scale)))
	unscaled := number.Num()
	if !number.IsInt() || unscaled.CmpAbs(powerOfTen(t.precision)) >= 0 {
		return nil, misfit
	}
	size := max(unscaled.BitLen()/8+1, t.size)
	if size > maxDecimalDigits {
		return nil, misfit
	}
	if unscaled.Sign() < 0 { // two's complement
		unscaled.Add(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*size)))
	}
	return unscaled.FillBytes(make([]byte, size)), nil
}

func (t *avroType) appendArray(out []byte, v any) ([]byte, error) {
	elements, err := readAs[[]any](v, "an array")
	if len(elements) > 0 {
		out = binary.AppendVarint(out, int64(len(elements)))
	}
	for i := 0; i < len(elements) && err == nil; i++ {
		out, err = t.element.append(out, elements[i])
	}
	return append(out, 0), err
}

func (t *avroType) appendMap(out []byte, v any) ([]byte, error) {
	members, err := readAs[map[string]any](v, "an object")
	if len(members) > 0 {
		out = binary.AppendVarint(out, int64(len(members)))
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		out, err = t.element.append(appendAvroBytes(out, unescapeMapKey(key)), members[key])
		if err != nil {
			return nil, within(key, err)
		}
	}
	return append(out, 0), err
}

func (t *avroType) appendRecord(out []byte, v any) ([]byte, error) {
	members, err := readAs[map[string]any](v, "an object")
	if err != nil {
		return nil, err
	}
	for _, field := range t.fields {
		member, given := members[field.name]
		if !given {
			return nil, fmt.Errorf("it lacks the field %q", field.name)
		}
		out, err = field.typ.append(out, member)
		if err != nil {
			return nil, within(field.name, err)
		}
		delete(members, field.name)
	}
	if len(members) > 0 {
		return nil, fmt.Errorf("%s has no field %.60q", t.fullName, slices.Min(slices.Collect(maps.Keys(members))))
	}
	return out, nil
}

func (t *avroType) appendUnion(out []byte, v any) ([]byte, error) {
	i := slices.Index(t.branches, t.bare[kindOfValue(v)])
	if members, _ := v.(map[string]any); members[unionType] != nil {
		name, _ := members[unionType].(string)
		i = slices.IndexFunc(t.branches, func(b *avroType) bool { return b.fullName == name })
		delete(members, unionType)
		if i >= 0 && t.branches[i].kind != avroRecord {
			v = members[jsondoc.UnionValue]
		}
	}
	if i < 0 {
		var names []string
		for _, b := range t.branches {
			names = append(names, b.fullName)
		}
		return nil, fmt.Errorf("it must be one of %.200s; %q says which", strings.Join(names, ", "), unionType)
	}
	return t.branches[i].append(binary.AppendVarint(out, int64(i)), v)
}

func kindOfValue(v any) jsonKind {
	switch v.(type) {
	case bool:
		return jsonBoolean
	case json.Number:
		return jsonNumber
	case string:
		return jsonString
	case []any:
		return jsonArray
	case map[string]any:
		return jsonObject
	}
	return jsonNull
}
