package encrypted

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// One commit writes about this much again, so that clients' commits get their turn.
const (
	rewriteEntries = 256
	rewriteBytes   = 1 << 20
)

// retiring lists the keys that entries may still have, beside first. It is empty while
// another sidecar encrypts with another key, since the two would undo each other's work.
func (r *keyring) retiring(first KeyID) (ids []KeyID) {
	if r.encryptingWith(first) < len(r.sidecars) {
		return nil
	}
	for id, n := range r.keys {
		if n.Used && id != first {
			ids = append(ids, id)
		}
	}
	return ids
}

// reencrypt makes one pass that puts everything under the first key. Only a pass that finds nothing left to do, and so
// cannot have missed an entry that moved meanwhile, erases the earlier bytes and marks the other keys as unused.
func (s *Store) reencrypt(ctx context.Context) error {
	first := s.keys.Load().firstID()
	ring, err := s.readKeyring(ctx)
	if err != nil || len(ring.retiring(first)) == 0 {
		return err
	}
	if ring.keys[noKey].Used {
		if err := errors.Join(s.sealPlainNotes(ctx), s.sealPlainLanes(ctx)); err != nil {
			return err
		}
	}
	var p pass
	if err := s.eachPage(ctx, func(page []store.Meta) error { return s.rewritePage(ctx, &p, first, page) }); err != nil {
		return err
	}
	if p.rewritten > 0 {
		s.log.Info("encrypted stored entries with the first key", "entries", p.rewritten, "key", first.String())
		return nil
	}
	if p.left > 0 {
		return fmt.Errorf("%d entries are left: %w", p.left, p.why)
	}
	return s.retire(ctx, first, ring.retiring(first))
}

// pass counts the entries that a pass has met under other keys.
type pass struct {
	rewritten, left int
	why             error // the last one was left
}

// eachPage visits the metadata of all entries, as the back end has it.
func (s *Store) eachPage(ctx context.Context, visit func([]store.Meta) error) error {
	groups, err := s.backend.Groups(ctx)
	if err != nil {
		return err
	}
	for _, group := range groups {
		for after := (store.Place{}); after.Compare(group.Last) < 0; {
			page, err := s.backend.Scan(ctx, group.GroupKey, after, pageSize)
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			after = page[len(page)-1].Place()
			if err := visit(page); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) rewritePage(ctx context.Context, p *pass, first KeyID, page []store.Meta) error {
	page = slices.DeleteFunc(page, func(m store.Meta) bool { return KeyID(m.KeyID) == first })
	for len(page) > 0 {
		var ids []store.EntryID
		for bytes := int64(0); len(page) > 0 && len(ids) < rewriteEntries && bytes < rewriteBytes; page = page[1:] {
			ids, bytes = append(ids, page[0].ID), bytes+page[0].Cost()
		}
		if err := s.rewrite(ctx, p, ids); err != nil {
			return err
		}
	}
	return nil
}

// rewrite goes by halves around the entries that are damaged, or that somebody else is changing. A rewrite keeps
// an entry's place and identity. Its outbox meets a conflict, and reads it again.
func (s *Store) rewrite(ctx context.Context, p *pass, ids []store.EntryID) error {
	entries, err := s.Entries(ctx, ids)
	if err == nil {
		err = s.Commit(ctx, &store.Tx{Rewrite: entries})
	}
	switch {
	case err == nil:
		p.rewritten += len(ids)
	case !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrConflict):
		return err
	case len(ids) == 1:
		p.left, p.why = p.left+1, err
	default:
		return errors.Join(s.rewrite(ctx, p, ids[:len(ids)/2]), s.rewrite(ctx, p, ids[len(ids)/2:]))
	}
	return nil
}

func (s *Store) retire(ctx context.Context, first KeyID, ids []KeyID) error {
	kept, err := s.backend.Erase(ctx)
	if err != nil {
		return err
	}
	ring, err := s.readKeyring(ctx)
	if err != nil || s.keys.Load().firstID() != first {
		return err
	}
	var tx store.Tx
	for _, id := range ring.retiring(first) {
		if n := ring.keys[id]; slices.Contains(ids, id) {
			n.Used = false
			tx.Notes = append(tx.Notes, n.note())
		}
	}
	if len(tx.Notes) == 0 {
		return nil
	}
	if err := s.backend.Commit(ctx, &tx); err != nil {
		return err
	}
	log := s.log
	if kept != "" {
		log = log.With("earlier_bytes", "stay in Redis's files until BGREWRITEAOF and BGSAVE have run")
	}
	log.Info("every stored entry is encrypted with the first key", "key", first.String())
	return nil
}

// exclusively runs a step while this sidecar commits no note and no lane record. In a shared store that would keep no other
// sidecar out, and a commit there may wait for as long as Redis is away.
func (s *Store) exclusively(step func() error) error {
	if !s.shared() {
		s.plainRecords.Lock()
		defer s.plainRecords.Unlock()
	}
	return step()
}

func (s *Store) sealPlainNotes(ctx context.Context) (err error) {
	for after, more := "", true; more && err == nil; {
		err = s.exclusively(func() error {
			notes, err := s.backend.Notes(ctx, "", after, rewriteEntries)
			more = len(notes) > 0
			if err != nil || !more {
				return err
			}
			after = notes[len(notes)-1].Key
			notes = slices.DeleteFunc(notes, func(note store.Note) bool { return isSealed(note) || inKeyring(note) })
			if len(notes) == 0 {
				return nil
			}
			sealed := s.storeKey.Load().sealNotes(notes)
			if shared, ok := s.backend.(store.NoteReplacer); ok {
				return shared.ReplaceNotes(ctx, notes, sealed)
			}
			return s.backend.Commit(ctx, &store.Tx{Notes: sealed})
		})
	}
	return err
}

// sealPlainLanes leaves those of a shared store to their next change or their expiry.
// Writing one over a newer one of another sidecar could double a record.
func (s *Store) sealPlainLanes(ctx context.Context) error {
	if s.shared() {
		return nil
	}
	return s.backend.LaneKeys(ctx, time.Time{}, func(keys []store.LaneKey) error {
		return s.exclusively(func() error {
			lanes, err := s.backend.Lanes(ctx, keys)
			lanes = slices.DeleteFunc(lanes, func(lane store.Lane) bool { return lane.Sealed != nil })
			if err != nil || len(lanes) == 0 {
				return err
			}
			return s.backend.Commit(ctx, &store.Tx{Lanes: s.storeKey.Load().sealLanes(lanes)})
		})
	})
}
