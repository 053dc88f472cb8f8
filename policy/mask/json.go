package mask

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/weirmq/weir/internal/jsondoc"
)

// cursor is a path of which the first names have matched.
type cursor struct {
	path    []string
	matched int
}

func (c cursor) ended() bool { return c.matched == len(c.path) }

func (c cursor) equals(other cursor) bool {
	return c.matched == other.matched && &c.path[0] == &other.path[0]
}

// expectsObject reports whether the path says that an object is here. After a * it says no such thing.
func (c cursor) expectsObject() bool { return c.matched == 0 || c.path[c.matched-1] != anyName }

// enter returns the cursor inside an object's member. Case and underscores are ignored, since Protobuf's
// card_number is also cardNumber, and a name with dots in it counts as several, as in flattened JSON.
func (c cursor) enter(name string) (cursor, bool) {
	for part := range strings.SplitSeq(name, ".") {
		if c.ended() {
			break
		}
		if want := c.path[c.matched]; want != anyName && !strings.EqualFold(strings.ReplaceAll(want, "_", ""), strings.ReplaceAll(part, "_", "")) {
			return c, false
		}
		c.matched++
	}
	return c, true
}

func (m Mask) cursors() (cursors []cursor) {
	for _, f := range m {
		if f.path != nil {
			cursors = append(cursors, cursor{path: f.path})
		}
	}
	return cursors
}

// JSON returns text with the mask's paths hidden, and every other byte as it was. Text that is not JSON is hidden whole.
// All masking of fields is here: other encodings are to be decoded to JSON first.
func (m Mask) JSON(text []byte, hidden *Hidden) []byte {
	cursors := m.cursors()
	if len(cursors) == 0 || len(text) == 0 {
		return text
	}
	if !utf8.Valid(text) || !json.Valid(text) {
		return hidden.whole(text)
	}
	w := walker{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), hidden: hidden}
	w.value(cursors)
	if w.err != nil {
		return hidden.whole(text)
	}
	return append(w.masked, text[w.copied:]...)
}

// walker reads valid JSON once. It visits every member, so a name that is repeated or escaped is hidden each time.
type walker struct {
	text    []byte
	decoder *json.Decoder
	hidden  *Hidden
	err     error

	masked []byte // stands for text[:copied]
	copied int
}

func (w *walker) token() (token json.Token) {
	if w.err == nil {
		token, w.err = w.decoder.Token()
	}
	return token
}

func (w *walker) more() bool { return w.err == nil && w.decoder.More() }

func (w *walker) skip() (raw json.RawMessage) {
	if w.err == nil {
		w.err = w.decoder.Decode(&raw)
	}
	return raw
}

func (w *walker) value(cursors []cursor) {
	if w.err != nil {
		return
	}
	first := bytes.TrimLeft(w.text[w.decoder.InputOffset():], " \t\r\n:,")[0]
	switch {
	case slices.ContainsFunc(cursors, cursor.ended):
		w.hide(w.skip())
	case len(cursors) == 0 || first == 'n' || first == 't' || first == 'f':
		w.skip()
	case first == '{':
		w.object(cursors)
	case first == '[':
		w.array(cursors)
	default: // a string or a number in an object's place may be that object in another encoding, or the field itself
		if raw := w.skip(); slices.ContainsFunc(cursors, cursor.expectsObject) || bytes.ContainsAny(raw, `{\`) {
			w.hide(raw)
		}
	}
}

func (w *walker) object(cursors []cursor) {
	w.token()
	for w.more() {
		name, _ := w.token().(string)
		var inside []cursor
		if name == jsondoc.UnionValue { // it is no field, so a path need not name it
			inside = slices.Clone(cursors)
		}
		for _, c := range cursors {
			if c, matches := c.enter(name); matches && !slices.ContainsFunc(inside, c.equals) {
				inside = append(inside, c)
			}
		}
		w.value(inside)
	}
	w.token()
}

// array goes into every element. A * or a number in a path may stand for that step, or for a name inside.
func (w *walker) array(cursors []cursor) {
	inside := slices.Clone(cursors)
	for _, c := range cursors {
		next := cursor{c.path, c.matched + 1}
		if name := c.path[c.matched]; (name == anyName || strings.Trim(name, "0123456789") == "") && !slices.ContainsFunc(inside, next.equals) {
			inside = append(inside, next)
		}
	}
	w.token()
	for w.more() {
		w.value(inside)
	}
	w.token()
}

// hide replaces the value that has just been read.
func (w *walker) hide(raw json.RawMessage) {
	end := int(w.decoder.InputOffset())
	w.masked = append(append(w.masked, w.text[w.copied:end-len(raw)]...), `"`+Placeholder+`"`...)
	w.copied = end
	w.hidden.addJSON(raw)
}
