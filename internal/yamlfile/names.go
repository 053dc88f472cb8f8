package yamlfile

import (
	"strings"
)

// Names is List for short names. A single value may hold several, with any of separators between them: "web, api".
// Whatever else could be either one name or several is refused, since a name that is misread matches nothing, in silence.
func Names[T any](dst *[]T, separators string, item func(*T) Value) Value {
	v := List(dst, item)
	read := v.read
	v.read = func(r *reader, n *node) {
		before := len(r.problems)
		if n.kind == scalar {
			n = r.splitNames(n, separators)
		} else {
			r.checkNames(n.items)
		}
		if len(r.problems) == before {
			read(r, n)
		}
	}
	return v.NotOff("remove the key, or put such a name in [ ]")
}

func (r *reader) splitNames(n *node, separators string) *node {
	text, ok := r.text(n)
	if !ok {
		return n
	}
	names := &node{kind: list, at: n.at}
	for _, name := range split(text, separators) {
		if strings.ContainsAny(name, " ;") && !isDistinguishedName(name) {
			r.fail(n.at, "%s could be one name or several; put commas between several, as in [a, b], or write one as ['a b']", quoteValue(n.text))
			break
		}
		part := &node{kind: scalar, at: n.at, text: name}
		if strings.Contains(n.text, maskedOpen) {
			part.written = n.text
		}
		names.items = append(names.items, part)
	}
	if len(names.items) == 0 {
		return n // the item says what is wrong with it
	}
	return names
}

func (r *reader) checkNames(items []*node) {
	for _, item := range items {
		switch {
		case len(split(item.text, ",")) > 1:
			r.fail(item.at, "%s is one item with a comma in it; make each name an item of its own, as in [a, b]", quoteValue(item.text))
		case strings.Contains(item.text, " - "):
			r.fail(item.at, "%s is read as one item; indent every - of the list alike", quoteValue(item.text))
		}
	}
}

// isDistinguishedName reports whether text may be a certificate's subject, such as "OU=web,O=Shop Inc", which is one name.
func isDistinguishedName(text string) bool { return strings.Contains(text, "=") }

// split cuts text at separators outside brackets, and leaves out empty parts.
func split(text, separators string) (parts []string) {
	if isDistinguishedName(text) {
		return []string{text}
	}
	add := func(part string) {
		part = strings.TrimSpace(part)
		if part != "" {
			parts = append(parts, part)
		}
	}
	start, depth := 0, 0
	for i, c := range text {
		switch {
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth = max(depth-1, 0)
		case depth == 0 && strings.ContainsRune(separators, c):
			add(text[start:i])
			start = i + 1
		}
	}
	add(text[start:])
	return parts
}
