package policy

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/yamlfile"
)

const (
	maxGlobBytes  = 512
	maxTopicBytes = 249 // Kafka's limit
)

// Glob is a pattern for a whole name: * is any text, dots included, ? is one byte, and [a-c] or [!a-c] is one of a set.
type Glob struct {
	text   string
	prefix string // the literal text before the first wildcard
	suffix string // the literal text after the last one
	rest   []step

	at       yamlfile.Position
	shadowed bool // an earlier rule of its file covers it
}

// step matches one byte of a set, or any number of bytes.
type step struct {
	set  byteSet
	star bool
}

func (s step) appendTo(text []byte) []byte {
	if s.star {
		return append(text, '*')
	}
	text = append(text, '[')
	for _, word := range s.set {
		text = binary.BigEndian.AppendUint64(text, word)
	}
	return text
}

type byteSet [4]uint64

var anyByte = byteSet{}.inverse()

func (s byteSet) with(b byte) byteSet { s[b>>6] |= 1 << (b & 63); return s }
func (s *byteSet) has(b byte) bool    { return s[b>>6]&(1<<(b&63)) != 0 }
func (s byteSet) inverse() byteSet    { return byteSet{^s[0], ^s[1], ^s[2], ^s[3]} }
func (s byteSet) and(t byteSet) byteSet {
	return byteSet{s[0] & t[0], s[1] & t[1], s[2] & t[2], s[3] & t[3]}
}

func (g Glob) String() string { return g.text }

func parseGlob(text string) (Glob, error) {
	if text == "" || len(text) > maxGlobBytes {
		return Glob{}, fmt.Errorf("is not a pattern of 1 to %d bytes", maxGlobBytes)
	}
	g := Glob{text: text, prefix: text}
	if i := strings.IndexAny(text, "*?["); i >= 0 {
		g.prefix, g.suffix = text[:i], text[strings.LastIndexAny(text, "*?[]")+1:]
	}
	for rest := text[len(g.prefix):]; rest != ""; {
		c := rest[0]
		rest = rest[1:]
		next := step{set: anyByte, star: c == '*'}
		switch c {
		case '*':
			rest = strings.TrimLeft(rest, "*")
		case '?':
		case '[':
			class, after, closed := strings.Cut(rest, "]")
			next.set = parseClass(class)
			if !closed || next.set == (byteSet{}) {
				return Glob{}, errors.New("has a [ that does not open a set such as [abc] or [0-9]")
			}
			rest = after
		default:
			next.set = byteSet{}.with(c)
		}
		g.rest = append(g.rest, next)
	}
	return g, nil
}

func parseClass(class string) byteSet {
	var set byteSet
	negated := len(class) > 1 && (class[0] == '!' || class[0] == '^')
	if negated {
		class = class[1:]
	}
	for i := 0; i < len(class); i++ {
		first, last := class[i], class[i]
		if i+2 < len(class) && class[i+1] == '-' {
			last = class[i+2]
			i += 2
		}
		for c := int(first); c <= int(last); c++ {
			set = set.with(byte(c))
		}
	}
	if negated {
		return set.inverse()
	}
	return set
}

var topicBytes = parseClass("a-zA-Z0-9._-")

// parseTopicGlob also refuses what no topic's name can hold, which is how a regular expression or a list in one string shows.
func parseTopicGlob(text string) (Glob, error) {
	g, err := parseGlob(text)
	if err != nil {
		return g, err
	}
	length := 0
	for i := range g.steps() {
		s := g.step(i)
		if s.set.and(topicBytes) == (byteSet{}) {
			return Glob{}, errors.New("can never match: topic names hold only letters, digits, '.', '_' and '-'; " +
				"write a glob such as 'orders.*', not a regular expression, and several of them as a list")
		}
		if !s.star {
			length++
		}
	}
	if length > maxTopicBytes {
		return Glob{}, fmt.Errorf("can never match: topic names have at most %d characters", maxTopicBytes)
	}
	return g, refuseOtherSyntax(text)
}

// parseNameGlob reads a pattern for client IDs, principals or groups, which may hold any character.
func parseNameGlob(text string) (Glob, error) {
	g, err := parseGlob(text)
	if err != nil {
		return g, err
	}
	return g, refuseOtherSyntax(text)
}

var (
	globClass = regexp.MustCompile(`\[[^\]]+\]`)
	// otherSyntax finds what is far likelier a regular expression or a shell's pattern than part of a name. A ".*" counts only
	// at the start or after another separator, since 'orders.*' is the usual glob.
	otherSyntax = regexp.MustCompile(`^[\^!]|(^|[-_.])\.\*|[.\]]\+|\\\.|\\[dw][+*{]|\||\(\.\*\)|\{.*,.*\}|\]\{\d|[*?\]]\$$`)
)

// refuseOtherSyntax refuses a valid glob that was meant as something else, and so would match nothing that its author has in mind.
func refuseOtherSyntax(text string) error {
	found := otherSyntax.FindString(globClass.ReplaceAllString(text, "[]"))
	if found == "" {
		return nil
	}
	return fmt.Errorf("is read as a glob, not as a regular expression, so %q would be taken literally; write '*' for any text, "+
		"as in '*' or 'orders-*', and several patterns as a list; to mean such a character itself, put it in brackets, as in '[.]*'", found)
}

// match reports whether the pattern covers all of name. It allocates nothing.
func (g *Glob) match(name string) bool {
	name, ok := strings.CutPrefix(name, g.prefix)
	if !ok {
		return false
	}
	// On a mismatch only the latest star needs to take one byte more.
	s, n, star, taken := 0, 0, -1, 0
	for n < len(name) {
		switch {
		case s < len(g.rest) && g.rest[s].star:
			if s == len(g.rest)-1 {
				return true
			}
			star, taken = s, n
			s++
		case s < len(g.rest) && g.rest[s].set.has(name[n]):
			s, n = s+1, n+1
		case star >= 0:
			taken++
			s, n = star+1, taken
		default:
			return false
		}
	}
	return s == len(g.rest) || s == len(g.rest)-1 && g.rest[s].star
}

func matchAny(globs []Glob, name string) bool {
	for i := range globs {
		if globs[i].match(name) {
			return true
		}
	}
	return false
}

func (g *Glob) steps() int { return len(g.prefix) + len(g.rest) }

func (g *Glob) step(i int) step {
	if i < len(g.prefix) {
		return step{set: byteSet{}.with(g.prefix[i])}
	}
	return g.rest[i-len(g.prefix)]
}

// overlaps reports whether some name matches both patterns.
func (g *Glob) overlaps(h *Glob) bool {
	if !strings.HasPrefix(g.prefix, h.prefix) && !strings.HasPrefix(h.prefix, g.prefix) {
		return false
	}
	return g.align(h, true, func(a, b byteSet) bool { return a.and(b) != byteSet{} })
}

// covers reports whether g matches every name that h does. It may miss an exotic case, but never claims a false one.
func (g *Glob) covers(h *Glob) bool {
	return strings.HasPrefix(h.prefix, g.prefix) && g.align(h, false, func(a, b byteSet) bool { return a.and(b) == b })
}

// align reports whether the steps of both patterns can be paired off. A star of g swallows any steps of h, and with mutual
// the reverse holds too. One pattern's prefix must start with the other's.
func (g *Glob) align(h *Glob, mutual bool, fits func(a, b byteSet) bool) bool {
	start, n, m := min(len(g.prefix), len(h.prefix)), g.steps(), h.steps()
	// Most pairs differ in their last steps.
	for ; n > start && m > start && !g.step(n-1).star && !h.step(m-1).star; n, m = n-1, m-1 {
		if !fits(g.step(n-1).set, h.step(m-1).set) {
			return false
		}
	}
	// row[j]: the first i steps of g pair off with the first j of h.
	var row, next [maxGlobBytes + 1]bool
	row[start] = true
	for i := start; ; i++ {
		var a step
		if i < n {
			a = g.step(i)
		}
		clear(next[:m+1])
		for j := start; j <= m; j++ {
			if !row[j] {
				continue
			}
			var b step
			if j < m {
				b = h.step(j)
			}
			if a.star || mutual && b.star {
				next[j] = true
				if j < m {
					row[j+1] = true
				}
			} else if i < n && j < m && !b.star && fits(a.set, b.set) {
				next[j+1] = true
			}
		}
		if i == n {
			return row[m]
		}
		if !slices.Contains(next[start:m+1], true) {
			return false
		}
		copy(row[:m+1], next[:m+1])
	}
}
