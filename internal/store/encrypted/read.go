package encrypted

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// ReadOutbox implements store.Custody. A page ends before an entry that cannot be read. If that is the first, the outbox waits
// for a missing key, but a damaged entry becomes a dead letter, since no waiting mends it.
func (s *Store) ReadOutbox(ctx context.Context, outbox store.OutboxKey, after uint64, maxEntries, maxBytes int) (store.OutboxPage, error) {
	for {
		keys := s.keys.Load()
		page, err := s.backend.ReadOutbox(ctx, outbox, after, maxEntries, maxBytes)
		if err == nil && len(page.Entries) > 0 && s.hasNobodysKey(ctx, &page.Entries[0].Meta) {
			if err := s.setAsideUnopened(ctx, page.Entries[0].Meta); err != nil {
				return store.OutboxPage{}, err
			}
			continue
		}
		if err == nil {
			page.Entries, err = keys.openFirst(page.Entries)
		}
		damaged, isDamaged := errors.AsType[*store.DamagedEntryError](err)
		if !isDamaged || keys == nil {
			return page, err
		}
		if err := s.setAside(ctx, damaged.Meta); err != nil {
			return store.OutboxPage{}, fmt.Errorf("%w; it cannot be made a dead letter yet: %w", damaged, err)
		}
		s.log.Error("a stored entry is damaged or was tampered with; it is now a dead letter, and its partition goes on",
			"topic", outbox.Partition.Topic, "partition", outbox.Partition.Index, "entry", damaged.Meta.ID.String(), "records", damaged.Meta.Records)
	}
}

// hasNobodysKey reports whether an entry names a key that the store has never had, so that its key ID must have been
// altered. A sidecar may use a new key a moment before it has told of it, so a recent entry is given time.
func (s *Store) hasNobodysKey(ctx context.Context, m *store.Meta) bool {
	id, keys := KeyID(m.KeyID), s.keys.Load()
	if id == noKey || keys == nil || keys.find(id) != nil || time.Since(m.Changed) < sidecarTimeout {
		return false
	}
	ring, err := s.readKeyring(ctx)
	if err != nil {
		return false
	}
	_, known := ring.keys[id]
	return !known && ring.lacking(id) == len(ring.sidecars)
}

// setAsideUnopened makes a dead letter of an entry and leaves all that is sealed, so that it can be replayed should its key turn up.
func (s *Store) setAsideUnopened(ctx context.Context, m store.Meta) error {
	if err := s.backend.Commit(ctx, &store.Tx{Update: []store.Meta{asDeadLetter(m)}}); err != nil {
		return fmt.Errorf("entry %s names an unknown key, and cannot be made a dead letter yet: %w", m.ID, err)
	}
	s.log.Error("a stored entry names a key that no sidecar has had; it is now a dead letter, and its partition goes on",
		"topic", m.Partition.Topic, "partition", m.Partition.Index, "entry", m.ID.String(), "key", KeyID(m.KeyID).String())
	return nil
}

// openFirst decrypts entries up to one that cannot be read, and fails only if that is the first.
func (k *Keys) openFirst(entries []store.Entry) ([]store.Entry, error) {
	for i := range entries {
		err := k.openEntry(&entries[i])
		if err != nil && i == 0 {
			return nil, err
		}
		if err != nil {
			return entries[:i], nil
		}
	}
	return entries, nil
}

// setAside makes a dead letter of a damaged entry, and keeps its payload. To its outbox that is the same as a purge.
func (s *Store) setAside(ctx context.Context, m store.Meta) error {
	s.keys.Load().openMeta(&m)
	if m.Error != alteredError {
		m.Error = "its stored records are damaged or were tampered with, and cannot be sent"
	}
	return s.Commit(ctx, &store.Tx{Update: []store.Meta{asDeadLetter(m)}})
}

func asDeadLetter(m store.Meta) store.Meta {
	if !m.Replay {
		m.Reason = store.ReasonExhausted
	}
	m.InDoubt = m.InDoubt || m.Identity != nil
	m.State, m.Identity, m.Changed = store.Dead, nil, time.Now()
	return m
}

// Entries implements store.Letters.
func (s *Store) Entries(ctx context.Context, ids []store.EntryID) ([]store.Entry, error) {
	entries, err := s.backend.Entries(ctx, ids)
	if err != nil {
		return nil, err
	}
	keys := s.keys.Load()
	for i := range entries {
		if err := keys.openEntry(&entries[i]); err != nil {
			return nil, unreadableError{err}
		}
	}
	return entries, nil
}

// Scan implements store.Letters.
func (s *Store) Scan(ctx context.Context, group store.GroupKey, after store.Place, limit int) ([]store.Meta, error) {
	return s.openMetas(s.backend.Scan(ctx, group, after, limit))
}

// Families implements store.Letters.
func (s *Store) Families(ctx context.Context, sources []store.EntryID) ([]store.Meta, error) {
	return s.openMetas(s.backend.Families(ctx, sources))
}

// Due implements store.Letters.
func (s *Store) Due(ctx context.Context, limit int) ([]store.Meta, error) {
	return s.openMetas(s.backend.Due(ctx, limit))
}

func (s *Store) openMetas(metas []store.Meta, err error) ([]store.Meta, error) {
	keys := s.keys.Load()
	for i := range metas {
		keys.openMeta(&metas[i])
	}
	return metas, err
}
