package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	maxProblems = 200     // reported for one file
	maxWeight   = 500_000 // values in a file once its aliases are expanded
	maxDepth    = 64      // of nesting
)

type kind uint8

const (
	null kind = iota
	scalar
	list
	mapping
	broken // already reported
)

func (k kind) String() string {
	return [...]string{"nothing", "a single value", "a list", "keys with values", "an error"}[k]
}

// node is a YAML value with aliases and merges resolved. An alias shares its anchor's node.
type node struct {
	kind   kind
	at     Position
	text   string
	items  []*node
	pairs  []pair
	weight int
	// anchored values have an &anchor, and aliased ones are used through it.
	anchored, aliased bool
	// written is what the file has, if text came out of a variable there. Messages cite it instead.
	written string
	// secret is the text as it was read, if that was as a Secret.
	secret string
}

type pair struct {
	name  string
	at    Position
	value *node
	read  bool // by a Decode, as opposed to ignored
}

// Document is a parsed file.
type Document struct {
	root *node
}

// Has reports whether the document has this top-level key.
func (d *Document) Has(key string) bool { return d.root.find(key) != nil }

// Text returns the single value of a top-level key, or "" if it has none.
func (d *Document) Text(key string) string {
	if p := d.root.find(key); p != nil {
		return strings.TrimSpace(p.value.text)
	}
	return ""
}

func (n *node) find(key string) *pair {
	for i := range n.pairs {
		if n.pairs[i].name == key {
			return &n.pairs[i]
		}
	}
	return nil
}

// Open reads and parses a file. The Document is nil if nothing more can be learnt from it.
func Open(path string) (*Document, Problems) {
	text, err := ReadText(path)
	if err != nil {
		return nil, Problems{{Position: Position{File: path}, Message: err.Error()}}
	}
	return parse(path, text)
}

type builder struct {
	file     string
	anchors  map[*yaml.Node]*node // those that have been built
	problems Problems
	tooBig   bool
}

func parse(file, text string) (*Document, Problems) {
	b := &builder{file: file, anchors: map[*yaml.Node]*node{}}
	text = checkLayout(file, text, &b.problems)
	if len(b.problems) > 0 {
		return nil, b.problems
	}
	root := &node{at: Position{file, 1, 1}}
	for decoder := yaml.NewDecoder(strings.NewReader(maskVariables(text))); !b.tooBig; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return &Document{root}, b.problems
		} else if err != nil {
			b.syntaxError(err)
			break
		}
		switch n := b.build(&doc, 0); {
		case n.kind == null:
		case root.kind == null:
			root = n
		default:
			b.fail(n, "a second YAML document starts here; a file holds one, so move it to a file of its own")
		}
	}
	return nil, b.problems
}

const aliasHint = "a value that starts with * must be quoted, as in '*.events'"

// syntaxError passes on only the parser's fixed phrases: the text at fault may be a password.
func (b *builder) syntaxError(err error) {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		b.problems.Errorf(Position{File: b.file}, "is not valid YAML")
		return
	}
	at := Position{b.file, syntax.Mark.Line, max(syntax.Mark.Column, 1)}
	message, hint := syntax.Message, "check the indentation, brackets and quotes, and put a space after each colon"
	switch {
	case strings.HasPrefix(message, "unknown anchor"), strings.Contains(syntax.ContextMsg, "alias"):
		message, hint = "this is read as an alias, and has no anchor before it", aliasHint
	case strings.Contains(message, "depth"):
		message, hint = fmt.Sprintf("nested more than %d levels deep", maxDepth), "flatten it"
	case syntax.Stage != yaml.ReaderStage && syntax.Stage != yaml.ScannerStage && syntax.Stage != yaml.ParserStage:
		message = "this cannot be read"
	case syntax.ContextMark.Line > 0 && syntax.ContextMark.Line != at.Line:
		message += fmt.Sprintf(" (%s that starts on line %d)", syntax.ContextMsg, syntax.ContextMark.Line)
	}
	b.problems.Errorf(at, "not valid YAML: %s; %s", message, hint)
}

func (b *builder) fail(n *node, format string, args ...any) *node {
	if len(b.problems) < maxProblems {
		b.problems.Errorf(n.at, format, args...)
	}
	n.kind = broken
	return n
}

func (b *builder) build(source *yaml.Node, depth int) *node {
	n := &node{weight: 1 + len(source.Value)/64, at: Position{b.file, source.Line, source.Column}}
	switch {
	case b.tooBig:
		return n
	case depth > maxDepth:
		b.tooBig = true
		return b.fail(n, "nested more than %d levels deep", maxDepth)
	case source.Kind == yaml.DocumentNode && len(source.Content) > 0:
		return b.build(source.Content[0], depth)
	case source.Kind == yaml.AliasNode:
		target := b.anchors[source.Alias]
		if target == nil {
			b.tooBig = true
			return b.fail(n, "this alias is inside its own anchor, so aliases expand without end")
		}
		target.aliased = true
		return target
	case source.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(source.ShortTag(), "!!"):
		b.fail(n, "YAML tags are not supported; a value that starts with ! must be quoted")
	case source.Kind == yaml.SequenceNode:
		n.kind = list
		for _, v := range source.Content {
			item := b.build(v, depth+1)
			n.items = append(n.items, item)
			n.weight += item.weight
		}
	case source.Kind == yaml.MappingNode:
		b.buildMapping(n, source.Content, depth)
	case source.Kind == yaml.ScalarNode && source.ShortTag() != "!!null":
		n.kind, n.text = scalar, source.Value
	}
	if source.Anchor != "" {
		b.anchors[source] = n
		n.anchored = true
	}
	if n.weight > maxWeight && !b.tooBig {
		b.tooBig = true
		b.fail(n, "aliases expand to more than %d values", maxWeight)
	}
	return n
}

// buildMapping takes keys and values in turn.
func (b *builder) buildMapping(n *node, content []*yaml.Node, depth int) {
	n.kind = mapping
	var merged []*node
	seen := make(map[string]Position, len(content)/2)
	for ; len(content) >= 2; content = content[2:] {
		key, value := b.build(content[0], depth+1), b.build(content[1], depth+1)
		n.weight += key.weight + value.weight
		first, repeated := seen[key.text]
		switch {
		case b.tooBig:
			return
		case key.text == "<<" && value.kind == list:
			merged = append(merged, value.items...)
		case key.text == "<<":
			merged = append(merged, value)
		case repeated:
			b.fail(&node{at: key.at}, "duplicate key %s: it is given twice, first on line %d; keep one", quoteKey(key.text), first.Line)
		default:
			seen[key.text] = key.at
			n.pairs = append(n.pairs, pair{name: key.text, at: key.at, value: value})
		}
		if n.weight > maxWeight {
			return
		}
	}
	for _, source := range merged {
		if source.kind != mapping && source.kind != broken {
			b.fail(&node{at: n.at}, "<< merges keys with values, but was given %s", source.kind)
		}
		for _, p := range source.pairs {
			if _, overridden := seen[p.name]; !overridden {
				seen[p.name] = p.at
				n.pairs = append(n.pairs, p)
			}
		}
	}
}
