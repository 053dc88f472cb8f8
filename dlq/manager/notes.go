package manager

import (
	"context"
	"slices"

	"github.com/weirmq/weir/internal/store"
)

// eachNote visits the notes whose keys start with prefix and lie above prefix+after, in order.
func eachNote(ctx context.Context, backend store.Letters, prefix, after string, pageSize int, visit func(store.Note) error) error {
	after = prefix + after
	for {
		notes, err := backend.Notes(ctx, prefix, after, pageSize)
		if err != nil {
			return err
		}
		for _, note := range notes {
			if err := visit(note); err != nil {
				return err
			}
			after = note.Key
		}
		if len(notes) < pageSize {
			return nil
		}
	}
}

// readNote decodes the note with this key, if there is one.
func readNote[T any](ctx context.Context, backend store.Letters, key string) (body T, found bool, err error) {
	notes, err := backend.Notes(ctx, key, "", 1)
	if err != nil || len(notes) == 0 || notes[0].Key != key {
		return body, false, err
	}
	body, err = store.DecodeNote[T](notes[0])
	return body, err == nil, err
}

// deleteNotes deletes the notes of a prefix that expired chooses from each page, until it chooses to stop.
func deleteNotes(ctx context.Context, backend store.Letters, prefix string, expired func([]store.Note) (gone []store.Note, stop bool, err error)) error {
	const pageSize = 256
	for after := ""; ; {
		notes, err := backend.Notes(ctx, prefix, after, pageSize)
		if err != nil || len(notes) == 0 {
			return err
		}
		after = notes[len(notes)-1].Key
		gone, stop, err := expired(notes)
		if err != nil {
			return err
		}
		var tx store.Tx
		for _, note := range gone {
			tx.Notes = append(tx.Notes, store.Note{Key: note.Key})
		}
		if len(gone) > 0 {
			err = backend.Commit(ctx, &tx)
		}
		if err != nil || stop {
			return err
		}
	}
}

// deleteNotesBelow deletes the notes of a prefix whose keys are below end.
func deleteNotesBelow(ctx context.Context, backend store.Letters, prefix, end string) error {
	return deleteNotes(ctx, backend, prefix, func(notes []store.Note) ([]store.Note, bool, error) {
		kept := slices.IndexFunc(notes, func(note store.Note) bool { return note.Key >= end })
		if kept < 0 {
			return notes, false, nil
		}
		return notes[:kept], true, nil
	})
}
