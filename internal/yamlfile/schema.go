package yamlfile

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode"
)

// Schema is the part of JSON Schema (draft 7, which editors know best) that describes a Value.
type Schema struct {
	Dialect              string             `json:"$schema,omitempty"`
	Title                string             `json:"title,omitempty"`
	Description          string             `json:"description,omitempty"`
	Type                 []string           `json:"type,omitempty"`
	Enum                 []string           `json:"enum,omitempty"`
	Const                *bool              `json:"const,omitempty"`
	Pattern              string             `json:"pattern,omitempty"`
	Minimum              *int64             `json:"minimum,omitempty"`
	Maximum              *int64             `json:"maximum,omitempty"`
	Items                *Schema            `json:"items,omitempty"`
	AnyOf                []*Schema          `json:"anyOf,omitempty"`
	Required             []string           `json:"required,omitempty"`
	Properties           map[string]*Schema `json:"properties,omitempty"`
	PatternProperties    map[string]*Schema `json:"patternProperties,omitempty"`
	AdditionalProperties *bool              `json:"additionalProperties,omitempty"`

	off bool // set by OrOff
}

func (s *Schema) inner() []*Schema {
	all := slices.AppendSeq(slices.Clone(s.AnyOf), maps.Values(s.Properties))
	all = slices.AppendSeq(all, maps.Values(s.PatternProperties))
	if s.Items != nil {
		all = append(all, s.Items)
	}
	return all
}

// loosen adds the spellings that the loader accepts besides those an editor should offer.
func (s *Schema) loosen(variables bool) {
	for _, inner := range s.inner() {
		inner.loosen(variables)
	}
	if s.Properties != nil || s.PatternProperties != nil || s.AnyOf != nil || s.Items != nil {
		return
	}
	var patterns []string
	if s.Enum != nil {
		patterns = append(patterns, anyCaseOf(s.Enum))
	}
	if variables && (s.Pattern != "" || len(s.Type) == 0 || s.Type[0] != "string") {
		patterns = append(patterns, `\$\{\w+`)
	}
	if patterns != nil {
		strict := *s
		strict.Description, strict.off = "", false
		*s = Schema{Description: s.Description, off: s.off, AnyOf: []*Schema{&strict, {Type: []string{"string"}, Pattern: strings.Join(patterns, "|")}}}
	}
}

func anyCaseOf(words []string) string {
	patterns := make([]string, len(words))
	for i, word := range words {
		patterns[i] = anyCase(word)
	}
	return strings.Join(patterns, "|")
}

func anyCase(word string) string {
	var pattern strings.Builder
	for _, r := range word {
		switch {
		case r == '_' || r == '-':
			pattern.WriteString("[_ -]")
		case unicode.IsLetter(r):
			pattern.WriteString("[" + string(unicode.ToLower(r)) + string(unicode.ToUpper(r)) + "]")
		default:
			pattern.WriteRune(r)
		}
	}
	return "^" + pattern.String() + "$"
}

func objectSchema(fields []Field) *Schema {
	s := &Schema{Type: []string{"object", "null"}, Properties: map[string]*Schema{}, AdditionalProperties: new(false)}
	for _, f := range fields {
		inner := f.value.schema()
		inner.Description = f.doc
		s.Properties[f.name] = inner
		if f.required {
			s.Type, s.Required = []string{"object"}, append(s.Required, f.name)
		}
	}
	return s
}

// JSONSchema describes the files that v or one of others reads. With variables, ${NAME} may stand for any single value.
func JSONSchema(v Value, title string, variables bool, others ...Value) ([]byte, error) {
	s := new(Schema)
	for _, kind := range append([]Value{v}, others...) {
		file := kind.schema()
		file.loosen(variables)
		file.allowOff()
		file.PatternProperties = map[string]*Schema{"^x-": {Description: "Ignored: a place for YAML anchors."}}
		s.AnyOf = append(s.AnyOf, file)
	}
	if len(others) == 0 {
		s = s.AnyOf[0]
	}
	s.Dialect, s.Title = "http://json-schema.org/draft-07/schema#", title
	data, err := json.MarshalIndent(s, "", "  ")
	return append(data, '\n'), err
}
