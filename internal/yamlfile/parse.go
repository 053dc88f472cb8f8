package yamlfile

import (
	"errors"
	"regexp"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxProblems = 200     // reported for one file
	maxWeight   = 500_000 // values in a file once its aliases are expanded
	maxDepth    = 64      // of nesting
	maxKeys     = 1000    // in one mapping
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
	kind    kind
	at      Position
	text    string
	items   []*node
	pairs   []pair
	weight  int
	aliased bool
}

type pair struct {
	name  string
	at    Position
	value *node
}

// Document is a parsed file.
type Document struct {
	root *node
}

// Has reports whether the document has this top-level key.
func (d *Document) Has(key string) bool { return d.root.find(key) != nil }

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
	anchors  map[string]*node
	problems Problems
	tooBig   bool
}

func parse(file, text string) (*Document, Problems) {
	b := &builder{file: file, anchors: map[string]*node{}}
	if checkLayout(file, text, &b.problems); len(b.problems) > 0 {
		return nil, b.problems
	}
	tokens := lexer.Tokenize(maskVariables(text))
	if !b.checkShape(tokens) {
		return nil, b.problems
	}
	tree, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		b.syntaxError(err)
		return nil, b.problems
	}
	root := &node{at: Position{file, 1, 1}}
	for _, doc := range tree.Docs {
		if _, directive := doc.Body.(*ast.DirectiveNode); directive || doc.Body == nil {
			continue
		}
		switch n := b.build(doc.Body); {
		case n.kind == null:
		case root.kind == null:
			root = n
		default:
			b.problems.Errorf(n.at, "a second YAML document starts here; a file holds one, so move it to a file of its own")
		}
	}
	if b.tooBig {
		return nil, b.problems
	}
	return &Document{root}, b.problems
}

// checkShape bounds nesting and the width of mappings before the parser runs, whose cost is quadratic in both.
func (b *builder) checkShape(tokens token.Tokens) bool {
	type level struct{ column, keys int }
	var block []level
	flow := 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			flow++
		case token.SequenceEndType, token.MappingEndType:
			flow = max(flow-1, 0)
		case token.SequenceEntryType, token.MappingValueType, token.MappingKeyType:
			if flow > 0 {
				break
			}
			column := t.Position.Column
			if t.Type == token.MappingValueType && t.Prev != nil {
				column = t.Prev.Position.Column
			}
			for len(block) > 0 && block[len(block)-1].column > column {
				block = block[:len(block)-1]
			}
			if len(block) == 0 || block[len(block)-1].column < column {
				block = append(block, level{column: column})
			}
			if t.Type != token.SequenceEntryType {
				block[len(block)-1].keys++
			}
			if block[len(block)-1].keys > maxKeys {
				b.problems.Errorf(b.position(t), "more than %d keys in one place", maxKeys)
				return false
			}
		default:
		}
		if flow+len(block) > maxDepth {
			b.problems.Errorf(b.position(t), "nested more than %d levels deep", maxDepth)
			return false
		}
	}
	return true
}

// quotedText finds what the parser's messages cite from the file. Single characters, such as ']', are the parser's own.
var quotedText = regexp.MustCompile(`"[^"]{2,}"`)

func (b *builder) syntaxError(err error) {
	var syntax yaml.Error
	if !errors.As(err, &syntax) || syntax.GetToken() == nil {
		b.problems.Errorf(Position{File: b.file}, "is not valid YAML")
		return
	}
	t := syntax.GetToken()
	hint := "check the indentation, brackets and quotes here and on the line before"
	if t.Type == token.AliasType || t.PreviousType() == token.AliasType {
		hint = aliasHint
	}
	b.problems.Errorf(b.position(t), "not valid YAML: %s; %s", quotedText.ReplaceAllString(syntax.GetMessage(), "this text"), hint)
}

const aliasHint = "a value that starts with * must be quoted, as in '*.events'"

func (b *builder) position(t *token.Token) Position {
	return Position{b.file, t.Position.Line, t.Position.Column}
}

func (b *builder) fail(n *node, format string, args ...any) *node {
	if len(b.problems) < maxProblems {
		b.problems.Errorf(n.at, format, args...)
	}
	n.kind = broken
	return n
}

func (b *builder) build(source ast.Node) *node {
	n := &node{weight: 1}
	if source == nil || b.tooBig {
		return n
	}
	n.at = b.position(source.GetToken())
	switch s := source.(type) {
	case *ast.NullNode, *ast.CommentGroupNode:
	case *ast.AnchorNode:
		n = b.build(s.Value)
		b.anchors[s.Name.GetToken().Value] = n
	case *ast.AliasNode:
		target := b.anchors[s.Value.GetToken().Value]
		if target == nil {
			return b.fail(n, "this alias has no anchor before it; %s", aliasHint)
		}
		target.aliased = true
		return target
	case *ast.TagNode:
		if !strings.HasPrefix(s.Start.Value, "!!") {
			return b.fail(n, "YAML tags are not supported; a value that starts with ! must be quoted")
		}
		return b.build(s.Value)
	case *ast.MappingKeyNode:
		return b.build(s.Value)
	case *ast.SequenceNode:
		n.kind = list
		for _, v := range s.Values {
			item := b.build(v)
			n.items = append(n.items, item)
			n.weight += item.weight
		}
	case *ast.MappingNode:
		b.buildMapping(n, s.Values)
	case *ast.MappingValueNode:
		b.buildMapping(n, []*ast.MappingValueNode{s})
	case *ast.LiteralNode:
		n.kind, n.text = scalar, s.Value.Value
	default:
		n.kind, n.text = scalar, source.GetToken().Value
	}
	n.weight += len(n.text) / 64
	if n.weight > maxWeight && !b.tooBig {
		b.tooBig = true
		b.fail(n, "aliases expand to more than %d values", maxWeight)
	}
	return n
}

func (b *builder) buildMapping(n *node, entries []*ast.MappingValueNode) {
	n.kind = mapping
	if len(entries) > maxKeys {
		b.fail(n, "more than %d keys in one place", maxKeys)
		return
	}
	var merged []*node
	seen := make(map[string]Position, len(entries))
	for i, entry := range entries {
		key, value := b.build(entry.Key), b.build(entry.Value)
		if i == 0 {
			n.at = key.at
		}
		n.weight += key.weight + value.weight
		first, repeated := seen[key.text]
		switch {
		case entry.Key.IsMergeKey() && value.kind == list:
			merged = append(merged, value.items...)
		case entry.Key.IsMergeKey():
			merged = append(merged, value)
		case repeated:
			b.fail(&node{at: key.at}, "duplicate key %s: it is given twice, first on line %d; keep one", quoteKey(key.text), first.Line)
		default:
			seen[key.text] = key.at
			n.pairs = append(n.pairs, pair{key.text, key.at, value})
		}
	}
	if n.weight > maxWeight {
		return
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
