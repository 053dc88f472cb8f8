package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/weirmq/weir/internal/jsondoc"
)

// jsonType is a JSON Schema. A few alternatives that refer to one another take exponential time, so each check counts its steps.
type jsonType struct {
	title string

	mu        sync.Mutex // held for a check
	schema    *jsonschema.Schema
	stepsLeft int
	timeLeft  time.Duration // for patterns that backtrack
}

// jsonBase is where a schema lies if it has no $id. Nothing is ever fetched from there.
const jsonBase = "registry:///"

// references is the only source of what a schema refers to.
type references map[string]any

// Load implements jsonschema.URLLoader.
func (r references) Load(location string) (any, error) {
	if doc, given := r[location]; given {
		return doc, nil
	}
	return nil, errors.New("it is not among the schema's references in the registry, and nothing else is fetched")
}

func compileJSON(b *bundle) (compiled, error) {
	root, err := parseJSONSchema(b.Schema)
	if err != nil {
		return nil, err
	}
	parts := countParts(root)
	given, bases := references{jsonBase: root}, []string{jsonBase, idOf(root)}
	// A reference's name is as the $ref has it, and so relative to a schema that comes later in the bundle.
	for _, r := range slices.Backward(b.References) {
		doc, err := parseJSONSchema(r.Schema)
		if err != nil {
			return nil, fmt.Errorf("its reference %q: %w", r.Name, err)
		}
		for _, base := range bases {
			location := resolveURL(base, r.Name)
			if given[location] == nil && len(bases) < maxReferences*16 {
				given[location], bases = doc, append(bases, location)
			}
		}
		bases = append(bases, idOf(doc))
		parts += countParts(doc)
	}
	if parts > maxJSONParts {
		return nil, fmt.Errorf("it has more than %d objects and booleans, with its references", maxJSONParts)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(given)
	t := &jsonType{}
	compiler.UseRegexpEngine(t.compilePattern)
	t.schema, err = compiler.Compile(jsonBase)
	if invalid, is := errors.AsType[*jsonschema.SchemaValidationError](err); is {
		return nil, errors.New("it is not a valid JSON Schema: " + jsondoc.DescribeViolation(invalid.Err))
	} else if err != nil {
		return nil, err
	}
	members, _ := root.(map[string]any)
	t.title, _ = members["title"].(string)
	// The counter replaces each part's own format, which not all serializers assert.
	counter := &jsonschema.Format{Name: "steps", Validate: t.step}
	for _, part := range jsondoc.Subschemas(t.schema) {
		part.Format = counter
	}
	jsondoc.BoundAlternatives(t.schema)
	return t, nil
}

// countParts counts all that may be a subschema.
func countParts(doc any) (parts int) {
	switch doc := doc.(type) {
	case bool:
		parts++
	case []any:
		for _, element := range doc {
			parts += countParts(element)
		}
	case map[string]any:
		parts++
		for _, member := range doc {
			parts += countParts(member)
		}
	}
	return parts
}

func parseJSONSchema(text string) (any, error) {
	if !jsondoc.Valid([]byte(text)) || jsondoc.HasExtremeNumber([]byte(text)) {
		return nil, errors.New("it is not JSON, or holds a number too long or too large")
	}
	return jsondoc.Parse([]byte(text))
}

func idOf(doc any) string {
	members, _ := doc.(map[string]any)
	id, _ := members["$id"].(string)
	return resolveURL(jsonBase, id)
}

func resolveURL(base, name string) string {
	from, errBase := url.Parse(base)
	to, errName := url.Parse(name)
	if errBase != nil || errName != nil {
		return name
	}
	to.Fragment = ""
	return from.ResolveReference(to).String()
}

var errTooManySteps = errors.New("checking it takes too many steps")

// step fails every part of the schema once the steps are spent, which ends the check quickly.
// A large value takes several: the validator copies a string, and does not call step for an element of the wrong type.
func (t *jsonType) step(value any) error {
	const bytesPerStep, elementsPerStep = 256, 4
	t.stepsLeft--
	switch value := value.(type) {
	case string:
		t.stepsLeft -= len(value) / bytesPerStep
	case []any:
		t.stepsLeft -= len(value) / elementsPerStep
	case map[string]any:
		t.stepsLeft -= len(value) / elementsPerStep
	}
	if t.stepsLeft < 0 {
		return errTooManySteps
	}
	return nil
}

func (t *jsonType) open(f frame) (recordType, []byte, error) { return t, f.payload(), nil }

func (t *jsonType) name() string { return t.title }

func (t *jsonType) check(payload []byte) error {
	if _, err := t.decode(payload, View{}); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stepsLeft = min(10_000+16*len(payload), 2*maxValues)
	t.timeLeft = maxBacktracking
	err := jsondoc.Validate(payload, t.schema, "the schema")
	if t.stepsLeft < 0 {
		return errTooManySteps
	} else if err != nil {
		return fmt.Errorf("it %w", err)
	}
	return nil
}

// decode also shows a record that breaks its schema, so that it can be mended.
func (t *jsonType) decode(payload []byte, _ View) ([]byte, error) {
	if jsondoc.Depth(payload) > maxDepth {
		return nil, errTooDeep
	}
	if !jsondoc.Valid(payload) {
		return nil, errors.New("it is not valid JSON")
	}
	return payload, nil
}

func (t *jsonType) encode(text []byte) ([]byte, error) {
	if _, err := parseEdited(text); err != nil {
		return nil, err
	}
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return nil, err
	}
	return compact.Bytes(), t.check(compact.Bytes())
}
