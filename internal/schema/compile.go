package schema

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/sr"
	"golang.org/x/sync/semaphore"

	"github.com/weirmq/weir/internal/jsondoc"
)

// bundle is a schema's text, with that of all the schemas which it refers to.
type bundle struct {
	Type   sr.SchemaType `json:"type"`
	Schema string        `json:"schema"`
	// References has each before those that refer to it.
	References []reference `json:"references,omitempty"`
}

type reference struct {
	Name   string `json:"name"`
	Schema string `json:"schema"`
}

func (b *bundle) size() int {
	size := len(b.Schema)
	for _, r := range b.References {
		size += len(r.Schema)
	}
	return size
}

// compiled is a schema that is ready for records. It is safe for concurrent use.
type compiled interface {
	// open returns the type of a frame's payload, and that payload.
	open(f frame) (recordType, []byte, error)
}

// recordType is an Avro schema, a Protobuf message or a JSON Schema.
type recordType interface {
	// name is what the subject strategies call the record's name. It may be "".
	name() string
	check(payload []byte) error
	decode(payload []byte, view View) ([]byte, error)
	encode(text []byte) ([]byte, error)
}

// View says what a decoded Protobuf message shows.
type View struct {
	// OnlySet leaves out the fields that have their zero value, which cannot be told from those that were never set.
	OnlySet bool
	// Opaque, if set, stands for the bytes that may hold any field: unknown fields, and the contents of an Any.
	Opaque string
}

// compiling counts the bytes of the bundles that are being compiled, which takes many times their size.
var compiling = semaphore.NewWeighted(maxBundleBytes)

func (b *bundle) compile() (c compiled, err error) {
	for _, r := range append([]reference{{Schema: b.Schema}}, b.References...) {
		if len(r.Schema) > maxSchemaBytes {
			return nil, errSchemaTooLarge
		}
		if b.Type != sr.TypeProtobuf && jsondoc.Depth([]byte(r.Schema)) > maxSchemaDepth {
			return nil, errSchemaTooDeep
		}
	}
	size := int64(min(b.size(), maxBundleBytes))
	_ = compiling.Acquire(context.Background(), size) // that context never ends
	defer compiling.Release(size)
	switch b.Type {
	case sr.TypeProtobuf:
		c, err = compileProtobuf(b)
	case sr.TypeJSON:
		c, err = compileJSON(b)
	default:
		c, err = compileAvro(b)
	}
	if err != nil {
		return nil, fmt.Errorf("%.300s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return c, nil
}

var (
	errSchemaTooLarge = fmt.Errorf("it has more than %d MiB, or %d MiB with its references", maxSchemaBytes>>20, maxBundleBytes>>20)
	errSchemaTooDeep  = fmt.Errorf("it nests more than %d levels deep", maxSchemaDepth)
)

// fieldError is a fault at a path of fields' names.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return fmt.Sprintf("at %.200s, %v", e.path, e.err) }
func (e *fieldError) Unwrap() error { return e.err }

// within says that err lies in a field.
func within(field string, err error) error {
	if inner, nested := err.(*fieldError); nested { //nolint:errorlint // only the outermost takes another name
		return &fieldError{field + "." + inner.path, inner.err}
	}
	return &fieldError{field, err}
}
