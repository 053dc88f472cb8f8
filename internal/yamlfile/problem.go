// Package yamlfile reads configuration files strictly. One table of keys, built from this package's Values, decodes a file,
// yields its JSON Schema and lists what was set, so the three cannot drift apart. Every problem is reported at once, with
// its line and column, and no message quotes text that could be a secret.
package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Position is a place in a file. Line and Column count from 1; zero means the file as a whole.
type Position struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// Problem is one finding. A warning does not stop a file from loading.
type Problem struct {
	Position
	Warning bool   `json:"warning,omitempty"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.Warning {
		return fmt.Sprintf("%s: warning: %s", p.Position, p.Message)
	}
	return fmt.Sprintf("%s: %s", p.Position, p.Message)
}

// Problems is a list of findings. As an error it prints one a line.
type Problems []Problem

// Errorf adds a problem that stops loading.
func (ps *Problems) Errorf(at Position, format string, args ...any) {
	*ps = append(*ps, Problem{Position: at, Message: fmt.Sprintf(format, args...)})
}

// Warnf adds a problem that does not stop loading.
func (ps *Problems) Warnf(at Position, format string, args ...any) {
	*ps = append(*ps, Problem{Position: at, Warning: true, Message: fmt.Sprintf(format, args...)})
}

// Failed reports whether any problem is more than a warning.
func (ps Problems) Failed() bool {
	return slices.ContainsFunc(ps, func(p Problem) bool { return !p.Warning })
}

// Sorted returns the problems in file order. A fault that aliases repeat is listed once.
func (ps Problems) Sorted() Problems {
	sorted := slices.Clone(ps)
	slices.SortFunc(sorted, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(sorted)
}

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}
