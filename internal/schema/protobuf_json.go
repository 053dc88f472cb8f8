package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"
)

// Protobuf's own JSON drops unknown fields, and fails on an Any whose type it lacks. So it serves only for the well-known types.

// unknownFields is the member with the bytes of a message's unknown fields.
const unknownFields = "@unknown"

var noExtensions = new(protoregistry.Types)

func hasOwnJSON(m protoreflect.MessageDescriptor) bool {
	if m.FullName().Parent() != "google.protobuf" {
		return false
	}
	switch m.Name() {
	case "Timestamp", "Duration", "Struct", "Value", "ListValue", "BoolValue", "StringValue", "BytesValue",
		"Int32Value", "Int64Value", "UInt32Value", "UInt64Value", "FloatValue", "DoubleValue":
		return true
	}
	return false
}

func (m protobufMessage) decode(payload []byte, view View) ([]byte, error) {
	message, err := m.read(payload)
	if err != nil {
		return nil, err
	}
	return view.appendMessage(nil, message)
}

func (view View) appendMessage(out []byte, m protoreflect.Message) (_ []byte, err error) {
	if hasOwnJSON(m.Descriptor()) {
		return appendWellKnown(out, m)
	}
	out = append(out, '{')
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		if !m.Has(field) && (view.OnlySet || field.HasPresence()) {
			continue
		}
		out, err = view.appendField(appendName(out, string(field.Name())), field, m.Get(field))
		if err != nil {
			return nil, within(string(field.Name()), err)
		}
	}
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		out = view.appendOpaque(appendName(out, unknownFields), unknown)
	}
	return append(out, '}'), nil
}

func appendWellKnown(out []byte, m protoreflect.Message) ([]byte, error) {
	text, err := protojson.Marshal(m.Interface())
	if err != nil || len(m.GetUnknown()) > 0 {
		return nil, fmt.Errorf("it is not a valid %s", m.Descriptor().Name())
	}
	compact := bytes.NewBuffer(out)
	err = json.Compact(compact, text)
	return compact.Bytes(), err
}

func (view View) appendOpaque(out, data []byte) []byte {
	if view.Opaque != "" {
		return appendString(out, view.Opaque)
	}
	return appendBytes(out, data)
}

func (view View) appendField(out []byte, field protoreflect.FieldDescriptor, v protoreflect.Value) (_ []byte, err error) {
	switch {
	case field.IsList():
		out = append(out, '[')
		for i := 0; i < v.List().Len() && err == nil; i++ {
			out, err = view.appendValue(appendSeparator(out), field, v.List().Get(i))
		}
		return append(out, ']'), err
	case field.IsMap():
		var keys []protoreflect.MapKey
		for key := range v.Map().Range {
			keys = append(keys, key)
		}
		slices.SortFunc(keys, func(a, b protoreflect.MapKey) int { return cmp.Compare(a.String(), b.String()) })
		out = append(out, '{')
		for i := 0; i < len(keys) && err == nil; i++ {
			if !utf8.ValidString(keys[i].String()) {
				return nil, errNotUTF8
			}
			out, err = view.appendValue(appendName(out, keys[i].String()), field.MapValue(), v.Map().Get(keys[i]))
		}
		return append(out, '}'), err
	}
	return view.appendValue(out, field, v)
}

func (view View) appendValue(out []byte, field protoreflect.FieldDescriptor, v protoreflect.Value) ([]byte, error) {
	if len(out) > maxJSONBytes {
		return nil, errJSONTooLarge
	}
	switch value := v.Interface().(type) {
	case protoreflect.Message:
		return view.appendMessage(out, value)
	case protoreflect.EnumNumber:
		if named := field.Enum().Values().ByNumber(value); named != nil {
			return appendString(out, string(named.Name())), nil
		}
		return appendInteger(out, int64(value)), nil
	case string:
		if !utf8.ValidString(value) {
			return nil, errNotUTF8
		}
		return appendString(out, value), nil
	case []byte:
		if field.FullName() == "google.protobuf.Any.value" {
			return view.appendOpaque(out, value), nil
		}
		return appendBytes(out, value), nil
	case int32, int64:
		return appendInteger(out, v.Int()), nil
	case uint32, uint64:
		if v.Uint() > math.MaxInt64 {
			return appendString(out, strconv.FormatUint(v.Uint(), 10)), nil
		}
		return appendInteger(out, int64(v.Uint())), nil
	case float32:
		return appendFloat(out, v.Float(), 32), nil
	case float64:
		return appendFloat(out, value, 64), nil
	}
	return strconv.AppendBool(out, v.Bool()), nil
}

func (m protobufMessage) encode(text []byte) ([]byte, error) {
	doc, err := parseEdited(text)
	if err != nil {
		return nil, err
	}
	message := dynamicpb.NewMessage(m.MessageDescriptor)
	if err := fillMessage(message, doc); err != nil {
		return nil, err
	}
	payload, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	return payload, m.check(payload)
}

func fillMessage(m protoreflect.Message, v any) error {
	if hasOwnJSON(m.Descriptor()) {
		text, err := json.Marshal(v)
		if err != nil || protojson.Unmarshal(text, m.Interface()) != nil {
			return fmt.Errorf("it must be a %s in Protobuf's JSON", m.Descriptor().Name())
		}
		return nil
	}
	members, err := readAs[map[string]any](v, "an object")
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if err := fillField(m, name, members[name]); err != nil {
			return within(name, err)
		}
	}
	return err
}

func fillField(m protoreflect.Message, name string, v any) error {
	field := m.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case name == unknownFields:
		data, err := readBytes(v)
		m.SetUnknown(data)
		return err
	case field == nil:
		return fmt.Errorf("%s has no such field", m.Descriptor().FullName())
	case v == nil && (field.Message() == nil || field.Message().FullName() != "google.protobuf.Value"):
		return nil
	case field.ContainingOneof() != nil && m.WhichOneof(field.ContainingOneof()) != nil:
		return fmt.Errorf("only one field of %s may be set", field.ContainingOneof().Name())
	case field.IsList():
		return fillList(m.Mutable(field).List(), field, v)
	case field.IsMap():
		return fillMap(m.Mutable(field).Map(), field, v)
	}
	value, err := readValue(field, m.NewField(field), v)
	if err == nil {
		m.Set(field, value)
	}
	return err
}

func fillList(list protoreflect.List, field protoreflect.FieldDescriptor, v any) error {
	elements, err := readAs[[]any](v, "an array")
	for _, element := range elements {
		value, err := readValue(field, list.NewElement(), element)
		if err != nil {
			return err
		}
		list.Append(value)
	}
	return err
}

func fillMap(entries protoreflect.Map, field protoreflect.FieldDescriptor, v any) error {
	members, err := readAs[map[string]any](v, "an object")
	for name, member := range members {
		var given any = name
		if field.MapKey().Kind() == protoreflect.BoolKind && (name == "true" || name == "false") {
			given = name == "true"
		}
		key, errKey := readValue(field.MapKey(), field.MapKey().Default(), given)
		value, errValue := readValue(field.MapValue(), entries.NewValue(), member)
		if err := cmp.Or(errKey, errValue); err != nil {
			return within(name, err)
		}
		entries.Set(key.MapKey(), value)
	}
	return err
}

// readValue returns v as a value like blank.
func readValue(field protoreflect.FieldDescriptor, blank protoreflect.Value, v any) (protoreflect.Value, error) {
	switch blank.Interface().(type) {
	case protoreflect.Message:
		return blank, fillMessage(blank.Message(), v)
	case protoreflect.EnumNumber:
		if named := field.Enum().Values().ByName(protoreflect.Name(numberText(v))); named != nil {
			return protoreflect.ValueOfEnum(named.Number()), nil
		}
		n, err := readInteger(v, 32)
		if err != nil {
			err = errors.New("it must be a name or a number of " + string(field.Enum().FullName()))
		}
		return protoreflect.ValueOfEnum(protoreflect.EnumNumber(n)), err
	case string:
		text, err := readAs[string](v, "a string")
		return protoreflect.ValueOfString(text), err
	case []byte:
		data, err := readBytes(v)
		return protoreflect.ValueOfBytes(data), err
	case int32:
		n, err := readInteger(v, 32)
		return protoreflect.ValueOfInt32(int32(n)), err
	case int64:
		n, err := readInteger(v, 64)
		return protoreflect.ValueOfInt64(n), err
	case uint32:
		n, err := readUnsigned(v, 32)
		return protoreflect.ValueOfUint32(uint32(n)), err
	case uint64:
		n, err := readUnsigned(v, 64)
		return protoreflect.ValueOfUint64(n), err
	case float32:
		f, err := readFloat(v, 32)
		return protoreflect.ValueOfFloat32(float32(f)), err
	case float64:
		f, err := readFloat(v, 64)
		return protoreflect.ValueOfFloat64(f), err
	}
	truth, err := readAs[bool](v, "true or false")
	return protoreflect.ValueOfBool(truth), err
}
