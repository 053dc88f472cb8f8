package jsondoc

import (
	"errors"
	"maps"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Subschemas returns a schema and all that it reaches, each once.
func Subschemas(root *jsonschema.Schema) []*jsonschema.Schema {
	all, seen := []*jsonschema.Schema{root}, map[*jsonschema.Schema]bool{nil: true, root: true}
	for i := 0; i < len(all); i++ {
		for _, part := range partsOf(all[i]) {
			if !seen[part] {
				all, seen[part] = append(all, part), true
			}
		}
	}
	return all
}

// partsOf has a nil for some keywords that s lacks.
func partsOf(s *jsonschema.Schema) []*jsonschema.Schema {
	parts := slices.Concat(s.AllOf, s.AnyOf, s.OneOf, s.PrefixItems, []*jsonschema.Schema{
		s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else, s.PropertyNames, s.UnevaluatedProperties, s.Contains, s.Items2020, s.UnevaluatedItems,
	})
	parts = slices.AppendSeq(parts, maps.Values(s.Properties))
	parts = slices.AppendSeq(parts, maps.Values(s.PatternProperties))
	parts = slices.AppendSeq(parts, maps.Values(s.DependentSchemas))
	if s.DynamicRef != nil {
		parts = append(parts, s.DynamicRef.Ref)
	}
	for _, other := range slices.AppendSeq([]any{s.AdditionalProperties, s.Items, s.AdditionalItems}, maps.Values(s.Dependencies)) {
		switch other := other.(type) {
		case *jsonschema.Schema:
			parts = append(parts, other)
		case []*jsonschema.Schema:
			parts = append(parts, other...)
		}
	}
	return parts
}

// maxExplainedAlternatives leaves a value that may also be null with its full explanation.
const maxExplainedAlternatives = 2

var errNoAlternative = errors.New("the alternatives are not satisfied")

// BoundAlternatives makes a wide anyOf or oneOf fail with one error, where the validator would keep every alternative's
// for every wrong value. No verdict changes. It is for a schema that is not in use yet.
func BoundAlternatives(root *jsonschema.Schema) {
	for _, s := range Subschemas(root) {
		if len(s.AnyOf) > maxExplainedAlternatives {
			union := blank()
			union.AnyOf, s.AnyOf = eachTerse(s.AnyOf, "anyOf"), nil
			s.AllOf = append(s.AllOf, terse(union, "anyOf"))
		}
		if len(s.OneOf) > maxExplainedAlternatives {
			union := blank()
			union.OneOf, s.OneOf = eachTerse(s.OneOf, "oneOf"), nil
			s.AllOf = append(s.AllOf, terse(union, "oneOf"))
		}
	}
}

// eachTerse leaves an alternative without subschemas as it is, since that has few errors.
func eachTerse(alternatives []*jsonschema.Schema, keyword string) []*jsonschema.Schema {
	for i, alternative := range alternatives {
		if slices.ContainsFunc(partsOf(alternative), func(part *jsonschema.Schema) bool { return part != nil }) {
			alternatives[i] = terse(alternative, keyword)
		}
	}
	return alternatives
}

// terse returns {"if": s, "else": false}. An "if" drops its errors, and unlike a "not" it keeps what unevaluatedProperties needs.
func terse(s *jsonschema.Schema, keyword string) *jsonschema.Schema {
	wrapper := blank()
	wrapper.If, wrapper.Else = s, blank()
	wrapper.Else.Format = &jsonschema.Format{Name: keyword, Validate: func(any) error { return errNoAlternative }}
	return wrapper
}
