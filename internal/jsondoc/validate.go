// Package jsondoc works on records as JSON: it checks them against a JSON Schema, and finds their fields.
package jsondoc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/sync/semaphore"
)

// MaxBytes bounds a document that is checked against a JSON Schema, which takes many times its size in memory.
const MaxBytes = 8 << 20

// Whatever its text, a value takes over 100 bytes if it is wrong, and an object over 300 more.
const (
	maxValues  = 1 << 20
	maxObjects = 350_000
)

// A document of more than fewValues waits until all that are being checked have no more than maxValues together.
const fewValues = 4096

var valuesInCheck = semaphore.NewWeighted(maxValues)

// Valid reports whether text is JSON in UTF-8.
func Valid(text []byte) bool { return utf8.Valid(text) && json.Valid(text) }

// Validate checks valid JSON against a schema. Its error calls the schema name, and goes on a sentence such as "the value".
func Validate(text []byte, schema *jsonschema.Schema, name string) error {
	if len(text) > MaxBytes {
		return fmt.Errorf("is too large to check against %s: the limit is %dMiB", name, MaxBytes>>20)
	}
	if HasExtremeNumber(text) {
		return fmt.Errorf("holds a number too long or too large to check against %s", name)
	}
	values, objects := count(text)
	if values > maxValues || objects > maxObjects {
		return fmt.Errorf("is too large to check against %s: the limit is %d values, of which %d objects", name, maxValues, maxObjects)
	}
	if values > fewValues {
		_ = valuesInCheck.Acquire(context.Background(), values) // that context never ends
		defer valuesInCheck.Release(values)
	}
	doc, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err == nil && explanationBytes(doc, 0) > maxExplanationBytes {
		if negated(schema).Validate(doc) == nil {
			return fmt.Errorf("does not satisfy %s, and has too many values to say where", name)
		}
		return nil
	}
	if err == nil {
		err = schema.Validate(doc)
	}
	if err != nil {
		return fmt.Errorf("does not satisfy %s: %s", name, DescribeViolation(err))
	}
	return nil
}

// count returns how many values valid JSON has, and how many of them are objects.
func count(text []byte) (values, objects int64) {
	values = 1
	for quoted, i := false, 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == ',':
			values++
		case c == '{' || c == '[':
			if c == '{' {
				objects++
			}
			if first := bytes.TrimLeft(text[i+1:], " \t\r\n")[0]; first != '}' && first != ']' {
				values++
			}
		}
	}
	return values, objects
}

// maxExplanationBytes bounds the memory for saying where a document fails. Past it there is only a verdict.
const maxExplanationBytes = 64 << 20

// explanationBytes is about what the validator keeps if every value fails once: an error with a copy of
// the value's path and, for a number such as 1e9999, all of its digits.
func explanationBytes(doc any, depth int64) int64 {
	const errorBytes, levelBytes, exponentBytes = 256, 16, 4 << 10
	total := errorBytes + levelBytes*depth
	switch doc := doc.(type) {
	case []any:
		for _, element := range doc {
			total += explanationBytes(element, depth+1)
		}
	case map[string]any:
		for _, member := range doc {
			total += explanationBytes(member, depth+1)
		}
	case json.Number:
		if e := strings.IndexAny(doc.String(), "eE"); e >= 0 && len(doc)-e > len("e+99") {
			total += exponentBytes
		}
	}
	return total
}

// negated returns {"not": schema}. Only under a "not" does the validator describe no error.
func negated(schema *jsonschema.Schema) *jsonschema.Schema {
	not := blank()
	not.Not = schema
	return not
}

// blank returns a new schema without keywords.
func blank() *jsonschema.Schema {
	s := *negation()
	s.Not = nil
	return &s
}

// negation is compiled, since $recursiveRef and $dynamicRef follow pointers that only the compiler sets.
var negation = sync.OnceValue(func() *jsonschema.Schema {
	const location = "weir:///not"
	compiler := jsonschema.NewCompiler()
	_ = compiler.AddResource(location, map[string]any{"not": true}) // a new compiler has no other
	return compiler.MustCompile(location)
})

// Depth is how deeply the brackets and braces of a text nest outside its double quotes.
func Depth(text []byte) (deepest int) {
	for depth, quoted, i := 0, false, 0; i < len(text); i++ {
		switch c := text[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '}' || c == ']'):
			depth--
		case !quoted && (c == '{' || c == '['):
			depth++
			deepest = max(deepest, depth)
		}
	}
	return deepest
}

// HasExtremeNumber looks in valid JSON for a number of over 1,000 characters or with an exponent of 10,000 or more. The
// validator computes with exact fractions, so 1e999999 would cost it far more than its eight bytes.
func HasExtremeNumber(value []byte) bool {
	for i := 0; i < len(value); i++ {
		switch c := value[i]; {
		case c == '"':
			for i++; value[i] != '"'; i++ {
				if value[i] == '\\' {
					i++
				}
			}
		case '0' <= c && c <= '9':
			number := value[i : len(value)-len(bytes.TrimLeft(value[i:], "0123456789.eE+-"))]
			e := bytes.IndexAny(number, "eE")
			if len(number) > 1000 || e >= 0 && len(bytes.TrimLeft(number[e+1:], "+-0")) > 4 {
				return true
			}
			i += len(number) - 1
		}
	}
	return false
}

// DescribeViolation says where a document fails its schema, but not what it holds, since that is logged.
func DescribeViolation(err error) string {
	var v *jsonschema.ValidationError
	if !errors.As(err, &v) {
		return "it cannot be checked"
	}
	for len(v.Causes) > 0 {
		v = v.Causes[0]
	}
	where := fmt.Sprintf("%.200q", "/"+strings.Join(v.InstanceLocation, "/"))
	switch k := v.ErrorKind.(type) {
	case *kind.Required:
		return fmt.Sprintf("%s lacks the required %q", where, k.Missing)
	case *kind.Format:
		if errors.Is(k.Err, errNoAlternative) {
			return fmt.Sprintf("%s fails %q", where, k.Want)
		}
	case *kind.Type:
		return fmt.Sprintf("%s is of type %s, not %s", where, k.Got, strings.Join(k.Want, " or "))
	}
	return fmt.Sprintf("%s fails %q", where, strings.Join(v.ErrorKind.KeywordPath(), "/"))
}
