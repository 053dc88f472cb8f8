package inject

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// find follows keys from n, through aliases and merges. It returns nil where one is missing.
func find(n *yaml.Node, keys ...string) *yaml.Node {
	if n != nil && n.Alias != nil {
		n = n.Alias
	}
	if n == nil || len(keys) == 0 {
		return n
	}
	if i := valueIndex(n, keys[0]); i >= 0 {
		return find(n.Content[i], keys[1:]...)
	}
	i := valueIndex(n, "<<")
	if i < 0 {
		return nil
	}
	merged := []*yaml.Node{n.Content[i]}
	if merged[0].Kind == yaml.SequenceNode {
		merged = merged[0].Content
	}
	for _, source := range merged {
		if value := find(source, keys[0]); value != nil {
			return find(value, keys[1:]...)
		}
	}
	return nil
}

// valueIndex returns where a mapping has the value of one of its own keys, or -1.
func valueIndex(n *yaml.Node, key string) int {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return i + 1
		}
	}
	return -1
}

func text(n *yaml.Node) string {
	if n == nil {
		return ""
	}
	return n.Value
}

// walk visits n and all that is written under it, parents first.
func walk(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		walk(child, visit)
	}
}

// clone copies n without its anchors and comments, which stay with the original.
func clone(n *yaml.Node) *yaml.Node {
	copied := &yaml.Node{Kind: n.Kind, Style: n.Style, Tag: n.Tag, Value: n.Value, Alias: n.Alias}
	for _, child := range n.Content {
		copied.Content = append(copied.Content, clone(child))
	}
	return copied
}

// replace puts value in n's place, under n's comments.
func replace(n, value *yaml.Node) {
	head, line, foot := n.HeadComment, n.LineComment, n.FootComment
	*n = *value
	n.HeadComment, n.LineComment, n.FootComment = head, line, foot
}

// aliases has, for each anchor of a document, the nodes that are or were its aliases.
type aliases map[*yaml.Node][]*yaml.Node

// add takes in the aliases under n, and returns n.
func (a aliases) add(n *yaml.Node) *yaml.Node {
	walk(n, func(use *yaml.Node) {
		if use.Alias != nil {
			a[use.Alias] = append(a[use.Alias], use)
		}
	})
	return n
}

// unshare makes a change to n show nowhere else. A template's labels are often an alias of the selector, which must not change.
func (a aliases) unshare(n *yaml.Node) {
	if n.Alias != nil {
		replace(n, a.add(clone(n.Alias)))
	}
	if n.Anchor == "" {
		return
	}
	for _, other := range a[n] {
		if other.Alias == n {
			replace(other, a.add(clone(n)))
		}
	}
	n.Anchor = ""
}

// put does an edit. A plan makes each parent before it adds to it.
func (a aliases) put(root *yaml.Node, path []string, value *yaml.Node) {
	n, last := root, path[len(path)-1]
	for _, step := range path[:len(path)-1] {
		n = a.child(n, step)
		a.unshare(n)
	}
	if len(n.Content) == 0 {
		n.Style = 0 // {} and [] grow into blocks
	}
	if n.Kind == yaml.SequenceNode {
		at, _ := strconv.Atoi(last)
		n.Content = slices.Insert(n.Content, at, value)
	} else if i := valueIndex(n, last); i >= 0 {
		a.unshare(n.Content[i])
		replace(n.Content[i], value)
	} else {
		n.Content = append(n.Content, stringNode(last), value)
	}
}

// child returns an item of a list or a value of a mapping. One that was merged in becomes the mapping's own.
func (a aliases) child(n *yaml.Node, step string) *yaml.Node {
	if n.Kind == yaml.SequenceNode {
		i, _ := strconv.Atoi(step)
		return n.Content[i]
	}
	if valueIndex(n, step) < 0 {
		n.Content = append(n.Content, stringNode(step), a.add(clone(find(n, step))))
	}
	return n.Content[valueIndex(n, step)]
}

func stringNode(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}
