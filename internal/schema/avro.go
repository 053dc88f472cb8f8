package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/avro"
)

// The library parses Avro's schemas. Payloads are walked here, since a check must allocate nothing and count its steps, and
// since Avro's own JSON puts a union's type into the path of its fields, where a mask would miss them.

type avroKind uint8

const (
	avroNull avroKind = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroString
	avroBytes
	avroFixed
	avroEnum
	avroArray
	avroMap
	avroRecord
	avroUnion
)

var avroKinds = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong, "float": avroFloat, "double": avroDouble,
	"string": avroString, "bytes": avroBytes, "fixed": avroFixed, "enum": avroEnum, "array": avroArray, "map": avroMap,
	"record": avroRecord, "error": avroRecord, "union": avroUnion,
}

// maxDecimalDigits is far more than any database has. A decimal with more is shown as its bytes.
const maxDecimalDigits = 1000

// avroType is a node of a schema. A recursive schema has cycles.
type avroType struct {
	kind     avroKind
	fullName string // or that of its kind
	fields   []avroField
	element  *avroType // of an array or a map
	branches []*avroType
	symbols  []string
	size     int

	decimal          bool
	precision, scale int

	// bare has, for each kind of JSON value, the branch of a union that it stands for when it names none.
	bare map[jsonKind]*avroType
}

type avroField struct {
	name string
	typ  *avroType
}

type jsonKind uint8

const (
	jsonNull jsonKind = iota
	jsonBoolean
	jsonNumber
	jsonString
	jsonArray
	jsonObject
)

// bareKinds lists the kinds of a union's branches that each kind of JSON value may stand for, by preference.
var bareKinds = [...][]avroKind{
	jsonNull: {avroNull}, jsonBoolean: {avroBoolean}, jsonArray: {avroArray}, jsonObject: {avroMap, avroRecord},
	jsonNumber: {avroLong, avroInt, avroDouble, avroFloat},
	jsonString: {avroString, avroEnum, avroBytes, avroFixed, avroLong, avroDouble, avroFloat, avroInt},
}

func compileAvro(b *bundle) (compiled, error) {
	var cache avro.SchemaCache
	var root *avroType
	named := avroNames{}
	for _, r := range append(slices.Clone(b.References), reference{Schema: b.Schema}) {
		parsed, err := cache.Parse(r.Schema, avro.WithLaxNames(nil))
		if err != nil {
			return nil, err
		}
		root, err = named.build(parsed.Root(), "")
		if err != nil {
			return nil, err
		}
	}
	return root, nil
}

// avroNames has the named types so far, by their full names.
type avroNames map[string]*avroType

func qualify(namespace, name string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func (named avroNames) build(node *avro.SchemaNode, namespace string) (t *avroType, err error) {
	kind, builtIn := avroKinds[node.Type]
	if !builtIn {
		for _, name := range []string{qualify(namespace, node.Type), node.Type} {
			if named[name] != nil {
				return named[name], nil
			}
		}
		return nil, fmt.Errorf("it does not define %q", node.Type)
	}
	t = &avroType{kind: kind, fullName: node.Type, symbols: node.Symbols, size: node.Size, precision: node.Precision, scale: node.Scale}
	t.decimal = node.LogicalType == "decimal" && node.OkLogicalType() && node.Precision <= maxDecimalDigits
	if kind == avroRecord || kind == avroEnum || kind == avroFixed {
		t.fullName = qualify(node.Namespace, node.Name)
		named[t.fullName] = t
		namespace = t.fullName[:max(strings.LastIndexByte(t.fullName, '.'), 0)]
	}
	switch kind {
	case avroArray:
		t.element, err = named.build(node.Items, namespace)
	case avroMap:
		t.element, err = named.build(node.Values, namespace)
	case avroRecord:
		t.fields = make([]avroField, len(node.Fields))
		for i := 0; i < len(node.Fields) && err == nil; i++ {
			t.fields[i].name = node.Fields[i].Name
			t.fields[i].typ, err = named.build(&node.Fields[i].Type, namespace)
		}
	case avroUnion:
		t.branches = make([]*avroType, len(node.Branches))
		for i := 0; i < len(node.Branches) && err == nil; i++ {
			t.branches[i], err = named.build(&node.Branches[i], namespace)
		}
		if err == nil {
			t.findBareBranches()
		}
	}
	return t, err
}

func (t *avroType) findBareBranches() {
	t.bare = map[jsonKind]*avroType{}
	for value, kinds := range bareKinds {
		for _, kind := range slices.Backward(kinds) {
			if i := slices.IndexFunc(t.branches, func(b *avroType) bool { return b.kind == kind }); i >= 0 {
				t.bare[jsonKind(value)] = t.branches[i]
			}
		}
	}
	// Where there are several records, each says which it is.
	object := t.bare[jsonObject]
	if object != nil && object.kind == avroRecord && slices.ContainsFunc(t.branches, func(b *avroType) bool { return b.kind == avroRecord && b != object }) {
		delete(t.bare, jsonObject)
	}
}

func (t *avroType) open(f frame) (recordType, []byte, error) { return t, f.payload(), nil }

func (t *avroType) name() string { return t.fullName }
