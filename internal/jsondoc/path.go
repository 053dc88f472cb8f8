package jsondoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
)

const maxPathNames = 32

// Path leads to fields: names with dots between them. It goes into every element of an array, and * is any name.
// The empty Path is the document itself.
type Path []string

// ParsePath reads a path, also in JSONPath's spelling: $.cards[*].number.
func ParsePath(text string) (Path, error) {
	dotted := strings.TrimPrefix(strings.NewReplacer("[*]", "", "[]", "").Replace(text), "$.")
	path := Path(strings.Split(dotted, "."))
	malformed := func(name string) bool {
		return name == "" || name != "*" && strings.ContainsAny(name, "*?[]") || strings.TrimSpace(name) != name
	}
	if strings.HasPrefix(dotted, "/") || strings.HasPrefix(dotted, "$") || len(path) > maxPathNames || slices.ContainsFunc(path, malformed) {
		return nil, errors.New("is not a field; write a path of at most 32 names, such as customer.id")
	}
	return path, nil
}

func (p Path) String() string { return strings.Join(p, ".") }

// Parse reads valid JSON, and keeps its numbers as they are written.
func Parse(text []byte) (doc any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&doc)
	return doc, err
}

// UnionValue is the member that holds a decoded Avro value whose branch of a union has to be named.
const UnionValue = "@value"

// Find returns the strings, numbers and booleans at the path in what Parse returned, as text.
func (p Path) Find(doc any) []string { return p.find(doc, nil) }

func (p Path) find(doc any, found []string) []string {
	switch doc := doc.(type) {
	case []any:
		for _, element := range doc {
			found = p.find(element, found)
		}
	case map[string]any:
		for name, member := range doc {
			if rest, matches := p.after(name); matches {
				found = rest.find(member, found)
			}
		}
	case string:
		found = p.appendIfEnded(found, doc)
	case json.Number:
		found = p.appendIfEnded(found, doc.String())
	case bool:
		found = p.appendIfEnded(found, strconv.FormatBool(doc))
	}
	return found
}

// MeetsEncoded reports whether the path leads into something that Find cannot see into: a Protobuf Any,
// or a string in an object's place, which may be that object in another encoding.
func (p Path) MeetsEncoded(doc any) bool {
	if len(p) == 0 {
		return false
	}
	switch doc := doc.(type) {
	case []any:
		return slices.ContainsFunc(doc, p.MeetsEncoded)
	case map[string]any:
		if doc["type_url"] != nil && doc["value"] != nil && p[0] != "type_url" {
			return true
		}
		for name, member := range doc {
			text, isText := member.(string)
			if p[0] == "*" && isText && !strings.Contains(text, "{") { // a * does not say that an object is here
				continue
			}
			if rest, matches := p.after(name); matches && rest.MeetsEncoded(member) {
				return true
			}
		}
	case string:
		return doc != ""
	}
	return false
}

func (p Path) appendIfEnded(found []string, text string) []string {
	if len(p) > 0 {
		return found
	}
	return append(found, text)
}

// after returns what is left of the path inside a member. A name with dots counts as several, as in flattened JSON.
func (p Path) after(name string) (rest Path, matches bool) {
	if name == UnionValue && (len(p) == 0 || p[0] != name) {
		return p, true
	}
	if len(p) > 0 && p[0] == "*" {
		return p[1:], true
	}
	for part := range strings.SplitSeq(name, ".") {
		if len(p) == 0 || p[0] != part {
			return nil, false
		}
		p = p[1:]
	}
	return p, true
}
