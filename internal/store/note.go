package store

import (
	"context"
	"encoding/json"
	"fmt"
)

// Note is a small record that is committed with entries and read in the order of
// its key: a line of the audit log, or a notice that waits to be sent. Notes do
// not count towards the limit; their writers expire them.
type Note struct {
	Key  string
	Body []byte
}

// NoteReplacer is a shared store, in which others may change a note between its reading and a commit.
type NoteReplacer interface {
	// ReplaceNotes gives each note that is still as it was read the body of the replacement with its index.
	ReplaceNotes(ctx context.Context, read, replacements []Note) error
}

// NewNote encodes a note's body: version u8 | JSON.
func NewNote[T any](key string, body T) (Note, error) {
	text, err := json.Marshal(body)
	return Note{Key: key, Body: append([]byte{Format1}, text...)}, err
}

// DecodeNote reads what NewNote wrote.
func DecodeNote[T any](note Note) (body T, err error) {
	f := readFields(note.Body)
	if err := json.Unmarshal(f.take(len(f.data)), &body); err != nil {
		f.fail(fmt.Errorf("%w: %w", ErrDamaged, err))
	}
	return body, f.end("note")
}
