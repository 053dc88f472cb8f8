// Package mask hides the fields of a record that a rule's mask names. It fails closed: what it cannot read, it hides whole.
// It is exported for packages policy and dlq/manager alone.
package mask

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// Placeholder stands for whatever is hidden. An import refuses a record that has it.
const Placeholder = "[weir:masked]"

const (
	anyName      = "*"
	keyField     = "$key"
	valueField   = "$value"
	headerPrefix = "$header."
	maxPathNames = 32
)

// Field is a path in JSON, or the record's key, its whole value, or one of its headers.
type Field struct {
	text string
	path []string // nil for the latter three
}

// Mask is all that is hidden of a topic's records.
type Mask []Field

// Everything hides a record's key, its value and all its headers.
func Everything() Mask {
	return Mask{{text: keyField}, {text: valueField}, {text: headerPrefix + anyName}}
}

func (f Field) String() string { return f.text }

// Canonical is the same for two spellings of one field, such as $.Card.number and card.number.
func (f Field) Canonical() string {
	if f.path == nil {
		return strings.ToLower(f.text)
	}
	return strings.ToLower(strings.Join(f.path, "."))
}

var (
	// indexes are JSONPath's way into an array. A path goes into every element without them.
	indexes = regexp.MustCompile(`\[(\*|\d*)\]`)
	// otherSyntax is a JSON Pointer, or a misspelt $key.
	otherSyntax = regexp.MustCompile(`^(/|\$[^.[])`)
)

// ParseField reads a field as a policy spells it. It refuses what would match nothing in silence.
func ParseField(text string) (Field, error) {
	if text == keyField || text == valueField || strings.HasPrefix(text, headerPrefix) && text != headerPrefix {
		return Field{text: text}, nil
	}
	dotted := strings.TrimPrefix(strings.TrimPrefix(indexes.ReplaceAllString(text, ""), "$"), ".")
	path := strings.Split(dotted, ".")
	malformed := func(name string) bool {
		return name == "" || name != anyName && strings.ContainsAny(name, "*?[]") || strings.TrimSpace(name) != name
	}
	if otherSyntax.MatchString(text) || slices.ContainsFunc(path, malformed) {
		return Field{}, errors.New("is not a field; write a path such as card.number or cards.*.number, or one of $key, $value and $header.NAME")
	}
	if len(path) > maxPathNames {
		return Field{}, errors.New("has more than 32 names; mask a field nearer the top")
	}
	return Field{text: text, path: path}, nil
}

func (m Mask) has(text string) bool {
	return slices.ContainsFunc(m, func(f Field) bool { return f.path == nil && strings.EqualFold(f.text, text) })
}

// hidesHeader also takes a path for a header's name, since that is what it looks like.
func (m Mask) hidesHeader(name string) bool {
	return m.has(headerPrefix+name) || m.has(headerPrefix+anyName) || slices.ContainsFunc(m, func(f Field) bool { return f.path != nil && strings.EqualFold(f.text, name) })
}
