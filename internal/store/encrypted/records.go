package encrypted

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/store"
)

// Notes hold errors and hashes of records, and lane records their checksums. The store key seals both, bound to their keys.

// sealedNote starts the body of an encrypted note, where a plain one has its format.
const sealedNote = 0xe1

func isSealed(note store.Note) bool { return len(note.Body) > 0 && note.Body[0] == sealedNote }

func inKeyring(note store.Note) bool { return strings.HasPrefix(note.Key, keyringPrefix) }

func noteBinding(name string) []byte       { return []byte("n" + name) }
func laneBinding(key store.LaneKey) []byte { return store.AppendLaneKey([]byte{'l'}, key) }

func (k *storeKey) sealNotes(notes []store.Note) []store.Note {
	sealed := slices.Clone(notes)
	for i, note := range notes {
		if note.Body != nil {
			sealed[i].Body = append([]byte{sealedNote}, k.seal(note.Body, noteBinding(note.Key))...)
		}
	}
	return sealed
}

func (k *storeKey) sealLanes(lanes []store.Lane) []store.Lane {
	sealed := make([]store.Lane, len(lanes))
	for i := range lanes {
		l := &lanes[i]
		sealed[i] = store.Lane{Key: l.Key, Changed: l.Changed, Sealed: k.seal(store.AppendLane(nil, l), laneBinding(l.Key))}
	}
	return sealed
}

// openRecord decrypts a note or a lane record.
func (s *Store) openRecord(ctx context.Context, sealed, binding []byte) (plain []byte, authentic bool, err error) {
	own, err := s.unlocked(ctx)
	if err != nil {
		return nil, false, err
	}
	if own == nil {
		return nil, false, fmt.Errorf("%w is not set, and another sidecar encrypts this namespace; set it to the same keys", ErrKey)
	}
	for ; own != nil && !authentic; own = own.former {
		plain, authentic = own.open(slices.Clone(sealed), binding)
	}
	return plain, authentic, nil
}

// Notes implements store.Letters. It logs and leaves out a note that fails authentication, which would else stop
// all that follow it: whoever altered it could as well have deleted it.
func (s *Store) Notes(ctx context.Context, prefix, after string, limit int) (notes []store.Note, err error) {
	for {
		wanted := limit - len(notes)
		page, err := s.backend.Notes(ctx, prefix, after, wanted)
		if err != nil {
			return nil, err
		}
		for _, note := range page {
			after = note.Key
			authentic := true
			if isSealed(note) {
				note.Body, authentic, err = s.openRecord(ctx, note.Body[1:], noteBinding(note.Key))
			}
			switch {
			case err != nil:
				return nil, err
			case !authentic:
				s.log.Error("a stored note is damaged or was tampered with, and is left out", "note", note.Key)
			case !inKeyring(note):
				notes = append(notes, note)
			}
		}
		if len(page) < wanted || len(notes) >= limit {
			return notes, nil
		}
	}
}

// Lanes implements store.Custody.
func (s *Store) Lanes(ctx context.Context, keys []store.LaneKey) ([]store.Lane, error) {
	lanes, err := s.backend.Lanes(ctx, keys)
	if err != nil {
		return nil, err
	}
	for i, lane := range lanes {
		if lane.Sealed == nil {
			continue
		}
		plain, authentic, err := s.openRecord(ctx, lane.Sealed, laneBinding(lane.Key))
		if err != nil {
			return nil, err
		}
		if !authentic {
			return nil, fmt.Errorf("the lane record of producer %d %w, or was tampered with; restart that producer", lane.Key.ProducerID, store.ErrDamaged)
		}
		lanes[i], err = store.DecodeLane(plain)
		if err != nil {
			return nil, err
		}
	}
	return lanes, nil
}
