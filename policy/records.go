package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/weirmq/weir/internal/jsondoc"
	y "github.com/weirmq/weir/internal/yamlfile"
)

// Records are a rule's checks on each record.
type Records struct {
	RequireKey     bool
	RequireHeaders []string
	RequireJSON    bool
	JSONSchema     string // a path; it implies RequireJSON
	Schema         Subjects

	schema     *jsonschema.Schema
	schemaHash string     // of what JSONSchema and the files that it refers to say
	parts      []*Records // if baselines have added theirs: each one's checks, of which the fields above are only a summary
}

func (r *Records) keys() y.Value {
	return y.Object(
		y.Key("require_key", "Each record must have a key that is not empty.", y.Bool(&r.RequireKey)),
		y.Key("require_headers", "Each record must have these headers. Tombstones pass.",
			y.OrOff(&r.RequireHeaders, y.Names(&r.RequireHeaders, ",", y.String))),
		y.Key("require_json", "Each value must be valid JSON. Tombstones pass.", y.Bool(&r.RequireJSON)),
		y.Key("json_schema", "A file with a JSON Schema that each value must satisfy. Tombstones pass.", y.OrOff(&r.JSONSchema, y.Path(&r.JSONSchema))),
		y.Key("schema", "registry: each value must name a schema that is registered under the subject TOPIC-value, and fit it. Tombstones pass.",
			y.OrOff(&r.Schema, r.Schema.keys())),
	)
}

// Strategy says under which subject a schema must be registered. Its value is the word in the file.
type Strategy string

// The strategies.
const (
	TopicName       Strategy = "topic_name"
	RecordName      Strategy = "record_name"
	TopicRecordName Strategy = "topic_record_name"
)

// Subjects has a strategy for each part of a record that is checked against the schema registry, and otherwise "".
type Subjects struct {
	Value, Key Strategy
}

// Any reports whether a part is checked.
func (s Subjects) Any() bool { return s != Subjects{} }

func (s *Subjects) keys() y.Value {
	strategy := func(dst *Strategy) y.Value { return y.OrOff(dst, y.Enum(dst, TopicName, RecordName, TopicRecordName)) }
	var short string
	return y.Object(
		y.Key("value", "Checks values, under the subject TOPIC-value, the record's name, or TOPIC- and that name.", strategy(&s.Value)),
		y.Key("key", "Checks keys in the same way, where topic_name is TOPIC-key. Null keys pass.", strategy(&s.Key)),
	).Then(func(y.Position) error {
		if !s.Any() {
			return errors.New("checks nothing; write schema: registry, or name a strategy for value or key")
		}
		return nil
	}).Or(y.Enum(&short, "registry").Then(func(y.Position) error {
		*s = Subjects{Value: TopicName}
		return nil
	}))
}

// Any reports whether there is anything to check.
func (r *Records) Any() bool {
	return r.RequireKey || len(r.RequireHeaders) > 0 || r.ChecksJSON() || r.Schema.Any()
}

// Each applies check to the team's checks and to each baseline's, and returns the first error.
func (r *Records) Each(check func(*Records) error) error {
	if r.parts == nil {
		return check(r)
	}
	for _, part := range r.parts {
		if err := check(part); err != nil {
			return err
		}
	}
	return nil
}

// ChecksJSON reports whether CheckValue has anything to check.
func (r *Records) ChecksJSON() bool { return r.RequireJSON || r.schema != nil }

// CheckValue applies the JSON checks to a value without its frame. The error says where it is wrong, but not what it holds, since that is logged.
func (r *Records) CheckValue(value []byte) error {
	if !r.ChecksJSON() {
		return nil
	}
	if !jsondoc.Valid(value) {
		return errors.New("the value is not valid JSON")
	}
	if r.schema == nil {
		return nil
	}
	if err := jsondoc.Validate(value, r.schema, filepath.Base(r.JSONSchema)); err != nil {
		return fmt.Errorf("the value %w", err)
	}
	return nil
}

func (r *Records) compile(cache *schemaCache) error {
	if r.JSONSchema == "" {
		return nil
	}
	compiled, err := cache.get(r.JSONSchema)
	r.schema, r.schemaHash = compiled.schema, compiled.hash
	return err
}

// schemaCache compiles each schema once per load. It follows $ref to other files, and never to the network.
type schemaCache struct {
	compiled map[string]compiledSchema // by absolute path
	read     func(path string) (string, error)
	texts    map[string]string // of all that it has read, by absolute path
	loaded   []string          // a hash of each file that the present compilation has read, its own first
}

type compiledSchema struct {
	schema *jsonschema.Schema
	hash   string
}

func newSchemaCache(read func(path string) (string, error)) *schemaCache {
	return &schemaCache{compiled: map[string]compiledSchema{}, read: read, texts: map[string]string{}}
}

func (c *schemaCache) get(path string) (compiledSchema, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return compiledSchema{}, err
	}
	if known, ok := c.compiled[abs]; ok {
		return known, nil
	}
	c.loaded = nil
	schema, err := c.compile(path, abs)
	if err != nil {
		return compiledSchema{}, err
	}
	c.compiled[abs] = compiledSchema{schema, hashList(c.loaded[0], hashSet(c.loaded[1:]))}
	return c.compiled[abs], nil
}

// compile takes a new compiler, which loads every file that this schema needs, and no other.
func (c *schemaCache) compile(path, abs string) (*jsonschema.Schema, error) {
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(c)
	schema, err := compiler.Compile((&url.URL{Scheme: "file", Path: filepath.ToSlash(abs)}).String())
	if unread := (*jsonschema.LoadURLError)(nil); errors.As(err, &unread) {
		return nil, unread.Err
	}
	if invalid := (*jsonschema.SchemaValidationError)(nil); errors.As(err, &invalid) {
		return nil, fmt.Errorf("%s is not a valid JSON Schema: %s", path, jsondoc.DescribeViolation(invalid.Err))
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid JSON Schema: %s", path, strings.Join(strings.Fields(err.Error()), " "))
	}
	jsondoc.BoundAlternatives(schema)
	return schema, nil
}

// Load implements jsonschema.URLLoader.
func (c *schemaCache) Load(location string) (any, error) {
	u, err := url.Parse(location)
	if err != nil || u.Scheme != "file" {
		return nil, errors.New("the schema refers to a URL, and none is fetched; save that schema beside it and refer to the file")
	}
	path := filepath.FromSlash(u.Path)
	text, err := c.read(path)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	c.texts[path] = text
	doc, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
		line := 1 + strings.Count(text[:min(int(syntax.Offset), len(text))], "\n")
		return nil, fmt.Errorf("%s:%d is not valid JSON: %w", path, line, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not valid JSON: %w", path, err)
	}
	canonical, err := json.Marshal(doc) // sorts the members
	name := filepath.Base(path)
	if len(c.loaded) == 0 {
		name = "" // only a file that is referred to means something by its name
	}
	c.loaded = append(c.loaded, hashList(name, string(canonical)))
	return doc, err
}
