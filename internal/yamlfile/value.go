package yamlfile

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Value says how one YAML value is read into the variable that it was built around. What a file leaves out keeps what the
// variable held, so defaults are set first.
type Value struct {
	read   func(r *reader, n *node)
	schema func() *Schema
	show   func() string // nil for an Object
	keys   []Field
	// switches is set if the key's mere presence turns something on, such as TLS.
	switches bool
}

// Field is one key of an Object.
type Field struct {
	name, doc string
	value     Value
	required  bool
}

// Key declares a key. Editors show doc, through the JSON Schema.
func Key(name, doc string, value Value) Field { return Field{name: name, doc: doc, value: value} }

// Required makes leaving the key out an error.
func (f Field) Required() Field {
	f.required = true
	return f
}

// Places tells where each key that a file set stands, by dotted path such as "retry.deadline". "" is the value itself.
type Places map[string]Position

// Of returns the place of the first path that was set, or else that of the whole value.
func (p Places) Of(paths ...string) Position {
	for _, path := range paths {
		if at, ok := p[path]; ok {
			return at
		}
	}
	return p[""]
}

// Has reports whether the file set this path.
func (p Places) Has(path string) bool {
	_, ok := p[path]
	return ok
}

// Options adjust Decode.
type Options struct {
	// Env looks up ${NAME}. If nil, using a variable is an error.
	Env func(name string) (string, bool)
	// EmptyIsUnset lets an empty value stand for the default, as templates and variables often produce one.
	EmptyIsUnset bool
}

type reader struct {
	Options
	root     *node
	path     string
	places   Places
	problems Problems
}

// Decode reads the document through v.
func (d *Document) Decode(v Value, opts Options) Problems {
	r := &reader{Options: opts, root: d.root, places: Places{}}
	v.read(r, d.root)
	return r.problems
}

func (r *reader) fail(at Position, format string, args ...any) {
	switch message := fmt.Sprintf(format, args...); {
	case len(r.problems) > maxProblems:
	case len(r.problems) == maxProblems:
		r.problems.Errorf(at, "more than %d errors; the rest are not shown", maxProblems)
	case r.path == "":
		r.problems.Errorf(at, "%s", message)
	default:
		r.problems.Errorf(at, "%s: %s", r.path, message)
	}
}

// text returns a scalar with its variables expanded.
func (r *reader) text(n *node) (string, bool) {
	switch n.kind {
	case scalar:
	case broken:
		return "", false
	case null:
		r.fail(n.at, "has no value; give one or remove the key")
		return "", false
	default:
		r.fail(n.at, "expected a single value, but found %s", n.kind)
		return "", false
	}
	text := n.text
	var err error
	if strings.Contains(text, maskedOpen) {
		text, err = expand(text, r.Env)
	}
	text = strings.TrimSpace(text)
	if err == nil {
		err = checkCharacters(text)
	}
	if err != nil {
		r.fail(n.at, "%v", err)
	}
	return text, err == nil
}

func (r *reader) unset(n *node) bool {
	if !r.EmptyIsUnset || n.kind != scalar {
		return r.EmptyIsUnset && n.kind == null && !n.anchored // an unquoted value that starts with & is not meant as nothing
	}
	text, err := expand(n.text, r.Env)
	return err == nil && strings.TrimSpace(text) == ""
}

// Object reads keys with values and refuses unknown ones. Keys are read in the order declared, not the file's, so an earlier
// key may set defaults for later ones.
func Object(fields ...Field) Value {
	return Value{keys: fields, schema: func() *Schema { return objectSchema(fields) }, read: func(r *reader, n *node) {
		if n.kind == broken {
			return
		}
		if n.kind != mapping && n.kind != null {
			r.fail(n.at, "expected keys with values (%s), but found %s", strings.Join(names(fields), ", "), n.kind)
			return
		}
		meant := r.refuseUnknown(n, fields)
		parent := r.path
		for _, f := range fields {
			p := n.find(f.name)
			if p != nil && f.value.switches && (p.value.kind == null || r.unset(p.value)) {
				r.fail(p.at, "%s is empty, which could mean on or off; give it a value ({} for its defaults), or remove the key", f.name)
				continue
			}
			if p == nil || r.unset(p.value) {
				if missing := f.missing(p == nil); missing != "" && !slices.Contains(meant, f.name) {
					r.fail(n.at, "%s is required", missing)
				}
				continue
			}
			r.path = join(parent, f.name)
			r.places[r.path], p.read = p.at, true
			f.value.read(r, p.value)
			r.path = parent
		}
	}}
}

// Pick returns these keys of an Object, for another Object to share.
func (v Value) Pick(names ...string) []Field {
	return slices.DeleteFunc(slices.Clone(v.keys), func(f Field) bool { return !slices.Contains(names, f.name) })
}

// missing names the key that must be added when f is not set, or returns "".
func (f Field) missing(absent bool) string {
	if !f.required {
		return ""
	}
	for _, inner := range f.value.keys {
		if inner.required {
			return f.name + "." + inner.name
		}
	}
	if !absent {
		return "a value for " + f.name
	}
	return f.name
}

// refuseUnknown reports the keys that fields lacks, and returns the known keys that they seem to be misspellings of.
func (r *reader) refuseUnknown(n *node, fields []Field) (meant []string) {
	for _, p := range n.pairs {
		if len(r.problems) > maxProblems || slices.ContainsFunc(fields, func(f Field) bool { return f.name == p.name }) {
			continue
		}
		name := keyName(p.name)
		hint := Suggest(name, names(fields))
		if n == r.root && (strings.HasPrefix(name, "x-") || p.value.aliased && hint == "") {
			continue // a home for anchors
		}
		for _, f := range fields {
			if strings.Contains(hint, strconv.Quote(f.name)) {
				meant = append(meant, f.name)
			}
			if hint == "" && slices.Contains(names(f.value.keys), name) {
				hint = fmt.Sprintf("; did you mean to put it under %q?", f.name)
			}
		}
		if strings.HasPrefix(p.name[len(name):], ":") {
			hint = "; put a space after the colon"
		} else if hint == "" {
			hint = "; the keys here are " + strings.Join(names(fields), ", ")
		}
		if p.value.kind == null && name == p.name && !strings.Contains(hint, "did you mean") {
			// Inside { }, the tail of an unquoted password with a comma in it looks like this.
			r.fail(p.at, "unknown key without a value (quote a value that holds a comma)%s", hint)
			continue
		}
		r.fail(p.at, "unknown key %s%s", quoteKey(p.name), hint)
	}
	return meant
}

// keyName returns the part of a key that is safe to show: "password:hunter2", without its space, is one key.
func keyName(key string) string {
	return fmt.Sprintf("%.64s", key[:len(key)-len(strings.TrimLeftFunc(key, inName))])
}

func quoteKey(key string) string {
	name := keyName(key)
	if name != key {
		name += "…"
	}
	return strconv.Quote(name)
}

func names(fields []Field) []string {
	all := make([]string, len(fields))
	for i, f := range fields {
		all[i] = f.name
	}
	return all
}

func join(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "." + name
}

// Optional reads into a new T, so that *dst stays nil unless the file has the key, with a value other than off.
func Optional[T any](dst **T, of func(*T) Value) Value {
	shown := *dst
	if shown == nil {
		shown = new(T)
	}
	v := of(shown)
	v.switches = true
	v.read = func(r *reader, n *node) {
		*dst = new(T)
		of(*dst).read(r, n)
	}
	return OrOff(dst, v)
}

// List reads a list. A single item may stand without brackets.
func List[T any](dst *[]T, item func(*T) Value) Value {
	return Value{
		read: func(r *reader, n *node) {
			items := n.items
			if n.kind != list {
				items = []*node{n}
			}
			*dst = make([]T, len(items))
			for i, n := range items {
				item(&(*dst)[i]).read(r, n)
			}
		},
		schema: func() *Schema {
			one := item(new(T)).schema()
			return &Schema{AnyOf: []*Schema{{Type: []string{"array"}, Items: one}, one}}
		},
		show: func() string {
			shown := make([]string, len(*dst))
			for i := range *dst {
				shown[i] = item(&(*dst)[i]).show()
			}
			return strings.Join(shown, ", ")
		},
	}
}

// NotEmpty refuses an empty list.
func (v Value) NotEmpty() Value {
	read := v.read
	v.read = func(r *reader, n *node) {
		if n.kind == list && len(n.items) == 0 {
			r.fail(n.at, "the list is empty; name at least one")
			return
		}
		read(r, n)
	}
	return v
}

// Or lets a single value stand in for an Object, and reads it with short.
func (v Value) Or(short Value) Value {
	long := v
	v.read = func(r *reader, n *node) {
		if n.kind == scalar {
			short.read(r, n)
		} else {
			long.read(r, n)
		}
	}
	v.schema = func() *Schema { return &Schema{AnyOf: []*Schema{short.schema(), long.schema()}} }
	return v
}

// Then calls f once the value has been read without an error. An error from f is reported at the value.
func (v Value) Then(f func(at Position) error) Value {
	read := v.read
	v.read = func(r *reader, n *node) {
		before := len(r.problems)
		read(r, n)
		if len(r.problems) > before || n.kind == broken {
			return
		}
		if err := f(n.at); err != nil {
			r.fail(n.at, "%v", err)
		}
	}
	return v
}

// Finally calls f once the value has been read, with errors or without.
func (v Value) Finally(f func()) Value {
	read := v.read
	v.read = func(r *reader, n *node) {
		read(r, n)
		f()
	}
	return v
}

// Located records in dst where the keys of v stand. Paths, in messages too, start afresh at v.
func (v Value) Located(dst *Places) Value {
	read := v.read
	v.read = func(r *reader, n *node) {
		path, places := r.path, r.places
		*dst = Places{"": n.at}
		r.path, r.places = "", *dst
		read(r, n)
		r.path, r.places = path, places
	}
	return v
}

// Walk visits every key below v that is not itself an Object, with its present value as a file would spell it.
func (v Value) Walk(visit func(path, value string)) {
	for _, f := range v.keys {
		if f.value.show != nil {
			visit(f.name, f.value.show())
			continue
		}
		f.value.Walk(func(path, value string) { visit(join(f.name, path), value) })
	}
}

// Path reads the name of a file or folder. A relative one is relative to the file that names it.
func Path(dst *string) Value {
	return String(dst).NotOff("remove the key, or write such a file's name as ./off").Then(func(at Position) error {
		if !filepath.IsAbs(*dst) {
			*dst = filepath.Join(filepath.Dir(at.File), *dst)
		}
		return nil
	})
}
