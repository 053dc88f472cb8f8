package schema

import (
	"context"
	"encoding/base64"
	"errors"
	"strings"
	"text/scanner"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// maxMessages bounds the messages within one, each of which takes some hundred bytes once it is read.
const maxMessages = 1 << 18

// protobufFile is a schema, of which a frame picks one message.
type protobufFile struct{ protoreflect.FileDescriptor }

func compileProtobuf(b *bundle) (compiled, error) {
	const root = "(schema)"
	texts := map[string]string{root: b.Schema}
	for _, r := range b.References {
		texts[r.Name] = r.Schema
	}
	resolver := protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		text, given := texts[path]
		if !given {
			text, given = builtInImport(path)
		}
		if !given {
			return protocompile.SearchResult{}, errors.New("the import " + path + " is not among the schema's references in the registry")
		}
		return protobufSource(path, text)
	})
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(resolver), MaxParallelism: 1}
	files, err := compiler.Compile(context.Background(), root)
	if err != nil {
		return nil, err
	}
	return protobufFile{files[0]}, nil
}

// protobufSource takes a .proto file, or a descriptor in base64, which some serializers register and some registries give back.
func protobufSource(path, text string) (protocompile.SearchResult, error) {
	var file descriptorpb.FileDescriptorProto
	serialized, err := base64.StdEncoding.DecodeString(text)
	if err == nil && (proto.UnmarshalOptions{RecursionLimit: maxSchemaDepth}).Unmarshal(serialized, &file) == nil {
		file.Name = &path
		addJSONNames(file.MessageType)
		return protocompile.SearchResult{Proto: &file}, nil
	}
	if nestsTooDeep(text) {
		return protocompile.SearchResult{}, errSchemaTooDeep
	}
	return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
}

// addJSONNames fills in what generated code leaves out of a descriptor, and the compiler demands. Nothing reads these names.
func addJSONNames(messages []*descriptorpb.DescriptorProto) {
	for _, message := range messages {
		for _, field := range message.Field {
			field.JsonName = field.Name
		}
		addJSONNames(message.NestedType)
	}
}

// nestsTooDeep reads a .proto file as Go, whose comments and strings are close enough.
func nestsTooDeep(text string) bool {
	var tokens scanner.Scanner
	tokens.Init(strings.NewReader(text)).Error = func(*scanner.Scanner, string) {}
	for depth, token := 0, tokens.Scan(); token != scanner.EOF; token = tokens.Scan() {
		switch token {
		case '{', '[', '<':
			depth++
		case '}', ']', '>':
			depth--
		}
		if depth > maxSchemaDepth {
			return true
		}
	}
	return false
}

func (p protobufFile) open(f frame) (recordType, []byte, error) {
	indexes, payload, err := f.indexes()
	if err != nil {
		return nil, nil, err
	}
	var message protoreflect.MessageDescriptor
	for _, i := range indexes {
		among := p.Messages()
		if message != nil {
			among = message.Messages()
		}
		message = messageAt(among, i)
		if message == nil {
			return nil, nil, errors.New("its message indexes name no message of the schema")
		}
	}
	return protobufMessage{message}, payload, nil
}

// messageAt allows for serializers that count the entries of maps among nested messages, and for those that do not.
func messageAt(among protoreflect.MessageDescriptors, index int) protoreflect.MessageDescriptor {
	if index < among.Len() && !among.Get(index).IsMapEntry() {
		return among.Get(index)
	}
	for i := range among.Len() {
		if among.Get(i).IsMapEntry() {
			continue
		}
		if index == 0 {
			return among.Get(i)
		}
		index--
	}
	return nil
}

type protobufMessage struct{ protoreflect.MessageDescriptor }

func (m protobufMessage) name() string { return string(m.FullName()) }

func (m protobufMessage) check(payload []byte) error {
	_, err := m.read(payload)
	return err
}

var errNotProtobuf = errors.New("it is not in Protobuf's encoding")

func (m protobufMessage) read(payload []byte) (*dynamicpb.Message, error) {
	left := protobufBudget{values: maxValues, messages: maxMessages}
	if err := left.spend(m.MessageDescriptor, payload, 0); err != nil {
		return nil, err
	}
	// With a resolver that knows no extension, all of them are kept as unknown fields.
	message, options := dynamicpb.NewMessage(m.MessageDescriptor), proto.UnmarshalOptions{Resolver: noExtensions, RecursionLimit: 2 * maxDepth}
	if err := options.Unmarshal(payload, message); err != nil {
		return nil, errors.New(strings.TrimLeft(strings.TrimPrefix(err.Error(), "proto:"), " \u00a0"))
	}
	return message, nil
}

// protobufBudget finds a payload too large or too deep before any memory is spent on it.
type protobufBudget struct{ values, messages int }

func (left *protobufBudget) spend(message protoreflect.MessageDescriptor, payload []byte, depth int) error {
	left.messages--
	if depth > maxDepth {
		return errTooDeep
	}
	for len(payload) > 0 {
		number, wireType, size := protowire.ConsumeField(payload)
		if size < 0 {
			return errNotProtobuf
		}
		_, _, tagSize := protowire.ConsumeTag(payload)
		field, contents := message.Fields().ByNumber(number), payload[tagSize:size]
		payload = payload[size:]
		left.values--
		switch {
		case left.values < 0 || left.messages < 0:
			return errTooManyValues
		case field == nil:
			continue
		case wireType == protowire.BytesType:
			contents, _ = protowire.ConsumeBytes(contents)
		case wireType == protowire.StartGroupType:
			contents, _ = protowire.ConsumeGroup(number, contents)
		default:
			continue
		}
		if field.Message() == nil {
			left.values -= packedValues(field.Kind(), contents)
		} else if err := left.spend(field.Message(), contents, depth+1); err != nil {
			return within(string(field.Name()), err)
		}
	}
	if left.values < 0 || left.messages < 0 {
		return errTooManyValues
	}
	return nil
}

// packedValues is the most numbers that contents may hold.
func packedValues(kind protoreflect.Kind, contents []byte) int {
	switch kind {
	case protoreflect.StringKind, protoreflect.BytesKind:
		return 0
	case protoreflect.FloatKind, protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind:
		return len(contents) / 4
	case protoreflect.DoubleKind, protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind:
		return len(contents) / 8
	}
	return len(contents)
}
