package inject

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// document is one YAML document, which can be written again as its author laid it out.
type document struct {
	source string
	node   yaml.Node
}

// parse returns nil for text that has only comments.
func parse(source string) (*document, error) {
	if json.Valid([]byte(source)) {
		source = jsonString.ReplaceAllStringFunc(source, requote)
	}
	d, decoder := &document{source: source}, yaml.NewDecoder(strings.NewReader(source))
	err := decoder.Decode(&d.node)
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !errors.Is(decoder.Decode(new(yaml.Node)), io.EOF) {
		return nil, errors.New("a second object follows it; put a line with only --- between them")
	}
	if err := checkKeys(&d.node); err != nil {
		return nil, err
	}
	// This refuses an alias that contains itself.
	if _, err := meaning(&d.node); err != nil {
		return nil, err
	}
	return d, nil
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// requote rids a JSON string of the escapes that YAML lacks, such as surrogate pairs.
func requote(literal string) string {
	var value string
	_ = json.Unmarshal([]byte(literal), &value) // it is from valid JSON
	return quote(value)
}

// keysChecked turns off the library's search for repeated keys, which compares every pair and reports each.
var keysChecked = yaml.WithUniqueKeys(false)

// checkKeys refuses the first key that is given twice.
func checkKeys(n *yaml.Node) error {
	type name struct {
		kind  yaml.Kind
		value string
	}
	lines := map[name]int{}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			key := name{child.Kind, child.Value}
			if first, repeated := lines[key]; repeated {
				return fmt.Errorf("line %d: the key %.100q is already defined at line %d", child.Line, child.Value, first)
			}
			lines[key] = child.Line
		}
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}

func meaning(n *yaml.Node) (value any, err error) {
	err = n.Load(&value, keysChecked)
	return value, err
}

func (d *document) root() *yaml.Node { return d.node.Content[0] }

func (d *document) edited(edits []edit) (string, error) {
	options := d.layout()
	d.markBlankLines()
	uses := aliases{}
	uses.add(d.root())
	for _, e := range edits {
		var value yaml.Node
		if err := yaml.Unmarshal(e.value, &value); err != nil {
			return "", err
		}
		walk(value.Content[0], restyle)
		uses.put(d.root(), e.path, value.Content[0])
	}
	if json.Valid([]byte(d.source)) {
		var indented bytes.Buffer
		err := json.Indent(&indented, []byte(asJSON(d.root())), "", "  ")
		return indented.String() + "\n", err
	}
	data, err := yaml.Dump(&d.node, options...)
	if err != nil {
		return "", err
	}
	written := blankLineMarks.ReplaceAllString(string(data), "\n")
	return written, d.checkWritten(written)
}

// checkWritten guards against the encoder, which has changed the meaning of odd scalars before.
func (d *document) checkWritten(written string) error {
	var got any
	want, err := meaning(&d.node)
	if err != nil || yaml.Load([]byte(written), &got, yaml.WithV3Defaults(), keysChecked) != nil || !reflect.DeepEqual(got, want) {
		return errors.New("it cannot be written again without changing its meaning; convert it with 'kubectl create --dry-run=client -o json -f FILE' first")
	}
	return nil
}

// needsQuotes matches strings that could be read as something else, also in the YAML 1.1 of kubectl, where y and off are booleans.
var needsQuotes = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null|[^a-z/-].*)$`)

// restyle turns JSON into YAML as people write it: a collection of scalars on a line, and others as blocks.
func restyle(n *yaml.Node) {
	switch {
	case n.Kind != yaml.ScalarNode:
		if slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return child.Kind != yaml.ScalarNode }) {
			n.Style = 0
		}
	case n.Style != 0 && needsQuotes.MatchString(n.Value):
		n.Style = yaml.SingleQuotedStyle
	default:
		n.Style = 0
	}
}

// layout finds how far the document indents its mappings, and whether it indents its lists.
func (d *document) layout() []yaml.Option {
	indent, compact := 2, false
	walk(d.root(), func(n *yaml.Node) {
		for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
			key, value := n.Content[i], n.Content[i+1]
			if key.Value == "<<" {
				key.Tag = "" // or the encoder spells it out
			}
			if value.Style&yaml.FlowStyle != 0 || value.Anchor != "" {
				continue
			}
			if value.Kind == yaml.SequenceNode {
				compact = value.Column == key.Column
			}
			if value.Kind == yaml.MappingNode && key.Value == "spec" {
				indent = min(max(value.Column-key.Column, 2), 8)
			}
		}
	})
	return []yaml.Option{yaml.WithIndent(indent), yaml.WithCompactSeqIndent(compact), yaml.WithLineWidth(-1)}
}

// The encoder keeps comments and drops blank lines, so each passes through it as a comment.
const blankLineMark = "#weir:blank-line"

var blankLineMarks = regexp.MustCompile(`(?m)^\n* *` + blankLineMark + `\n`)

func (d *document) markBlankLines() {
	lines := strings.Split(d.source, "\n")
	walk(d.root(), func(n *yaml.Node) {
		step := map[yaml.Kind]int{yaml.MappingNode: 2, yaml.SequenceNode: 1}[n.Kind]
		for i := step; n.Style&yaml.FlowStyle == 0 && i < len(n.Content); i += step {
			entry := n.Content[i]
			above := entry.Line - 2
			if entry.HeadComment != "" {
				above -= strings.Count(entry.HeadComment, "\n") + 1
			}
			if above >= 0 && above < len(lines) && strings.TrimSpace(lines[above]) == "" && !endsInKeptLines(n.Content[i-1]) {
				entry.HeadComment = strings.TrimSuffix(blankLineMark+"\n"+entry.HeadComment, "\n")
			}
		}
	})
}

// endsInKeptLines reports whether the blank lines after n belong to its last value, as with |+.
func endsInKeptLines(n *yaml.Node) bool {
	for len(n.Content) > 0 {
		n = n.Content[len(n.Content)-1]
	}
	return strings.HasSuffix(n.Value, "\n\n")
}

func asJSON(n *yaml.Node) string {
	var parts []string
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			parts[len(parts)-1] += ":" + asJSON(child)
		} else {
			parts = append(parts, asJSON(child))
		}
	}
	switch {
	case n.Kind == yaml.MappingNode:
		return "{" + strings.Join(parts, ",") + "}"
	case n.Kind == yaml.SequenceNode:
		return "[" + strings.Join(parts, ",") + "]"
	case n.ShortTag() == "!!str":
		return quote(n.Value)
	}
	return n.Value
}
