package yamlfile

import (
	"maps"
	"slices"
	"strings"
)

// Map reads keys of the user's choice, each with a value of one kind.
func Map[T any](dst *map[string]T, item func(*T) Value) Value {
	return Value{
		read: func(r *reader, n *node) {
			if n.kind == broken {
				return
			}
			if n.kind != mapping {
				r.fail(n.at, "expected names with values, such as {name: value}, but found %s", n.kind)
				return
			}
			*dst = make(map[string]T, len(n.pairs))
			parent := r.path
			for i := range n.pairs {
				p := &n.pairs[i]
				if p.value.kind == null {
					r.fail(p.at, "a name has no value; put a space after its colon, and quote a value that holds a comma")
					continue
				}
				r.path = join(parent, p.name)
				r.places[r.path], p.read = p.at, true
				var value T
				item(&value).read(r, p.value)
				(*dst)[p.name] = value
				r.path = parent
			}
		},
		schema: func() *Schema {
			return &Schema{Type: []string{"object"}, PatternProperties: map[string]*Schema{"": item(new(T)).schema()}}
		},
		show: func() string { return strings.Join(slices.Sorted(maps.Keys(*dst)), ", ") },
	}
}
