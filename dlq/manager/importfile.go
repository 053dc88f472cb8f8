package manager

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/internal/store"
)

const (
	importedFilePrefix = "imported/"
	// linesPerSource and maxImportedBatch keep a family small, since a scan reads each one whole.
	linesPerSource = 1000
)

// importedFile names the lines of a file that have no ID. The same lines get the same
// IDs when they are imported again, so that they are then known like any others.
//
//	imported/HASH-OF-ALL-THOSE-LINES → importedFileNote
type importedFile struct {
	hash hash.Hash // nil if there are none
	sum  []byte    // of hash, once named; in an encrypted store it is keyed
	// places has a place for each line: how far its source lies from the first, and its ordinal.
	places      []linePlace
	sourceBytes int
	first       store.EntryID
}

type linePlace struct{ source, ordinal int32 }

type importedFileNote struct {
	First string    `json:"first"`
	Time  time.Time `json:"time"` // of the last import
}

// add takes in what a line means, however it is spelled.
func (f *importedFile) add(line *importLine, size int) {
	var place linePlace
	if f.hash == nil {
		f.hash = sha256.New()
	} else {
		place = f.places[len(f.places)-1]
		place.ordinal++
	}
	// An undecodable batch claims every ordinal of its source.
	if place.ordinal == linesPerSource || place.ordinal > 0 && (f.sourceBytes >= maxImportedBatch || line.Batch != nil) {
		place = linePlace{source: place.source + 1}
		f.sourceBytes = 0
	}
	f.places = append(f.places, place)
	f.sourceBytes += size
	if line.Batch != nil {
		f.sourceBytes = maxImportedBatch
	}
	_ = jsonl.Write(f.hash, line.Record) // a line that was read can be written, and a hash takes everything
}

func (f *importedFile) key() string { return importedFilePrefix + hex.EncodeToString(f.sum) }

// encryptingStore is one that may have a key. No hash from which a record could be guessed is then left outside it.
type encryptingStore interface {
	Encrypts() bool
	KeyedHash(ctx context.Context, hash []byte) ([]byte, error)
}

// findNote sets f.sum. A file that was first imported before the store had a key keeps its plain one.
func (f *importedFile) findNote(ctx context.Context, backend store.Letters) (note importedFileNote, found bool, err error) {
	f.sum = f.hash.Sum(nil)
	note, found, err = readNote[importedFileNote](ctx, backend, f.key())
	hasher, keyed := backend.(encryptingStore)
	if found || err != nil || !keyed {
		return note, found, err
	}
	f.sum, err = hasher.KeyedHash(ctx, f.sum)
	if err != nil {
		return note, false, err
	}
	return readNote[importedFileNote](ctx, backend, f.key())
}

// name gives IDs to the lines that were added.
func (f *importedFile) name(ctx context.Context, backend store.Letters, lines []waitingLine, now time.Time) error {
	if f.hash == nil {
		return nil
	}
	earlier, found, err := f.findNote(ctx, backend)
	if err != nil {
		return err
	}
	f.first = f.source(store.NewEntryID(now).Time())
	if found {
		f.first, err = store.ParseEntryID(earlier.First)
	}
	for i, place := range f.places {
		lines[i].id = dlq.RecordID{Source: dlq.SourceID(f.source(f.first.Time().Add(time.Duration(place.source) * time.Microsecond))), Ordinal: place.ordinal}
	}
	return err
}

// source has part of the file's hash where other IDs have their process's random bytes.
func (f *importedFile) source(at time.Time) store.EntryID {
	const timeBytes = 7
	id := store.FirstEntryID(at)
	copy(id[timeBytes:], f.sum)
	return id
}

// checkNames fails if a rival import has given the lines other IDs.
func (f *importedFile) checkNames(ctx context.Context, backend store.Letters) error {
	if f.hash == nil {
		return nil
	}
	earlier, found, err := readNote[importedFileNote](ctx, backend, f.key())
	if found && earlier.First != f.first.String() {
		return store.ErrConflict
	}
	return err
}

func (f *importedFile) notes(now time.Time) ([]store.Note, error) {
	if f.hash == nil {
		return nil, nil
	}
	note, err := store.NewNote(f.key(), importedFileNote{First: f.first.String(), Time: now})
	return []store.Note{note}, err
}

func (mgr *Manager) expireImportedFiles(ctx context.Context, now time.Time) error {
	return deleteNotes(ctx, mgr.store, importedFilePrefix, func(notes []store.Note) ([]store.Note, bool, error) {
		return slices.DeleteFunc(notes, func(note store.Note) bool {
			file, err := store.DecodeNote[importedFileNote](note)
			return err != nil || now.Sub(file.Time) < replayedLedger.retention
		}), false, nil
	})
}
