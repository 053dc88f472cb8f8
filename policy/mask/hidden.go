package mask

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"maps"
	"regexp"
)

// maxWords bounds what a Hidden remembers. Past it, every text counts as a repeat.
const maxWords = 1 << 18

// Hidden remembers the words of what was hidden, to find them again in other texts. The zero value has none.
type Hidden struct {
	words map[uint64]bool
}

var (
	// Shorter words match by chance. A card's check code has three digits.
	words     = regexp.MustCompile(`\pL{3,}|\pN{3,}`)
	wordsSeed = maphash.MakeSeed()
)

// eachWord also yields all of text's digits as one word, so that a number is found however it is grouped.
func eachWord(text []byte, visit func(hash uint64)) {
	for rest := text; ; {
		at := words.FindIndex(rest)
		if at == nil {
			break
		}
		visit(maphash.Bytes(wordsSeed, bytes.ToLower(rest[at[0]:at[1]])))
		rest = rest[at[1]:]
	}
	var digits []byte
	for _, c := range text {
		if '0' <= c && c <= '9' {
			digits = append(digits, c)
		}
	}
	if len(digits) >= 3 {
		visit(maphash.Bytes(wordsSeed, digits))
	}
}

func (h *Hidden) full() bool { return len(h.words) >= maxWords }

func (h *Hidden) add(text []byte) {
	if h.words == nil {
		h.words = map[uint64]bool{}
	}
	eachWord(text, func(hash uint64) {
		if !h.full() {
			h.words[hash] = true
		}
	})
}

func (h *Hidden) merge(other *Hidden) {
	if h.words == nil {
		h.words = other.words
	} else if !h.full() {
		maps.Copy(h.words, other.words)
	}
}

// addJSON takes the strings and numbers of valid JSON. Members' names are the schema's words, unless they have digits.
func (h *Hidden) addJSON(raw []byte) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token := token.(type) {
		case json.Number:
			h.add([]byte(token))
		case string:
			isName := bytes.HasPrefix(bytes.TrimSpace(raw[decoder.InputOffset():]), []byte(":"))
			if text := []byte(token); !isName || bytes.ContainsAny(text, "0123456789") {
				h.add(text)
			}
		}
	}
}

// whole hides all of data. What is null or empty stays so.
func (h *Hidden) whole(data []byte) []byte {
	if len(data) == 0 {
		return data
	}
	if json.Valid(data) {
		h.addJSON(data)
	} else {
		h.add(data)
	}
	return []byte(Placeholder)
}

// Repeats reports whether text has a word of what was hidden.
func (h *Hidden) Repeats(text []byte) (repeats bool) {
	if len(h.words) > 0 {
		eachWord(text, func(hash uint64) { repeats = repeats || h.words[hash] || h.full() })
	}
	return repeats
}

func (h *Hidden) withoutRepeats(data []byte) []byte {
	if h.Repeats(data) {
		return []byte(Placeholder)
	}
	return data
}
