package bolt

import (
	"bytes"
	"context"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// view runs read on a snapshot. Its payload files stay until it returns.
func (s *Store) view(ctx context.Context, read func(*bbolt.Tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.db.View(read)
}

// seekAfter moves to the first key above after.
func seekAfter(c *bbolt.Cursor, after []byte) (key, value []byte) {
	key, value = c.Seek(after)
	if bytes.Equal(key, after) {
		return c.Next()
	}
	return key, value
}

func countAfter(c *bbolt.Cursor, after []byte, limit int) (n int) {
	for key, _ := seekAfter(c, after); key != nil && n < limit; key, _ = c.Next() {
		n++
	}
	return n
}

// ReadOutbox implements store.Custody.
func (s *Store) ReadOutbox(ctx context.Context, k store.OutboxKey, after uint64, maxEntries, maxBytes int) (page store.OutboxPage, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		key := store.AppendOutboxKey(nil, k)
		page.Backlog = decodeTotals(tx.Bucket(backlogsBucket).Get(key)).backlog(k)
		outbox := tx.Bucket(outboxesBucket).Bucket(key)
		if outbox == nil {
			return nil
		}
		entries, cursor, payloads := newFinder(tx), outbox.Cursor(), payloadReader{dir: s.payloadDir}
		defer payloads.close()
		meanBytes := int(page.Backlog.Bytes/max(page.Backlog.Entries, 1)) + 1
		page.Entries = make([]store.Entry, 0, countAfter(cursor, encodeUint(after), min(maxEntries, maxBytes/meanBytes+2)))
		for _, id := seekAfter(cursor, encodeUint(after)); id != nil; _, id = cursor.Next() {
			e, err := entries.listed(store.EntryID(id))
			if err != nil {
				return err
			}
			entry, err := payloads.entry(&e)
			if err != nil && len(page.Entries) > 0 {
				return nil // what comes before a damaged entry can still be sent
			} else if err != nil {
				return err
			}
			page.Entries = append(page.Entries, entry)
			maxBytes -= int(e.at.length)
			if maxBytes <= 0 || len(page.Entries) >= maxEntries {
				break
			}
		}
		return nil
	})
	return page, err
}

// Outboxes implements store.Custody.
func (s *Store) Outboxes(ctx context.Context) (backlogs []store.Backlog, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		return tx.Bucket(backlogsBucket).ForEach(func(key, value []byte) error {
			k, err := store.DecodeOutboxKey(key)
			backlogs = append(backlogs, decodeTotals(value).backlog(k))
			return err
		})
	})
	return backlogs, err
}

// Groups implements store.Letters.
func (s *Store) Groups(ctx context.Context) (groups []store.Group, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		return tx.Bucket(groupsBucket).ForEach(func(key, value []byte) error {
			groupKey, err := store.DecodeGroupKey(key)
			sum, members := decodeTotals(value), tx.Bucket(membersBucket).Bucket(key).Cursor()
			first, _ := members.First()
			last, _ := members.Last()
			groups = append(groups, store.Group{
				GroupKey: groupKey, Entries: sum.entries, Records: sum.records, Bytes: sum.bytes,
				First: store.Place(first), Last: store.Place(last),
			})
			return err
		})
	})
	return groups, err
}

// Scan implements store.Letters.
func (s *Store) Scan(ctx context.Context, group store.GroupKey, after store.Place, limit int) (found []store.Meta, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		members := tx.Bucket(membersBucket).Bucket(store.AppendGroupKey(nil, group))
		if members == nil {
			return nil
		}
		entries, cursor := newFinder(tx), members.Cursor()
		found = make([]store.Meta, 0, min(limit, 1024))
		for place, _ := seekAfter(cursor, after[:]); place != nil && len(found) < limit; place, _ = cursor.Next() {
			e, err := entries.listed(store.Place(place).ID())
			if err != nil {
				return err
			}
			found = append(found, e.Meta)
		}
		return nil
	})
	return found, err
}

// Families implements store.Letters.
func (s *Store) Families(ctx context.Context, sources []store.EntryID) (found []store.Meta, err error) {
	found = make([]store.Meta, 0, len(sources))
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		entries, parts := newFinder(tx), tx.Bucket(partsBucket).Cursor()
		for _, source := range sources {
			if e, exists, err := entries.find(source); err != nil {
				return err
			} else if exists && e.Source() == source {
				found = append(found, e.Meta)
			}
			for place, _ := parts.Seek(source[:]); bytes.HasPrefix(place, source[:]); place, _ = parts.Next() {
				e, err := entries.listed(store.Place(place).ID())
				if err != nil {
					return err
				}
				found = append(found, e.Meta)
			}
		}
		return nil
	})
	return found, err
}

// Entries implements store.Letters.
func (s *Store) Entries(ctx context.Context, ids []store.EntryID) (found []store.Entry, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		entries, payloads := newFinder(tx), payloadReader{dir: s.payloadDir}
		defer payloads.close()
		found, payloads.ahead = slices.Grow(found, len(ids)), len(ids) > 16
		for _, id := range ids {
			e, exists, err := entries.find(id)
			if err != nil {
				return err
			} else if !exists {
				continue
			}
			entry, err := payloads.entry(&e)
			if err != nil {
				return err
			}
			found = append(found, entry)
		}
		return nil
	})
	return found, err
}

// Due implements store.Letters.
func (s *Store) Due(ctx context.Context, limit int) (found []store.Meta, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		entries, cursor := newFinder(tx), tx.Bucket(dueBucket).Cursor()
		for key, _ := cursor.First(); key != nil && len(found) < limit; key, _ = cursor.Next() {
			e, err := entries.listed(store.EntryID(key[8:]))
			if err != nil {
				return err
			}
			found = append(found, e.Meta)
		}
		return nil
	})
	return found, err
}

// Notes implements store.Letters.
func (s *Store) Notes(ctx context.Context, prefix, after string, limit int) (notes []store.Note, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(notesBucket).Cursor()
		key, body := cursor.Seek([]byte(prefix))
		if after >= prefix {
			key, body = seekAfter(cursor, []byte(after))
		}
		for ; key != nil && bytes.HasPrefix(key, []byte(prefix)) && len(notes) < limit; key, body = cursor.Next() {
			notes = append(notes, store.Note{Key: string(key), Body: bytes.Clone(body)})
		}
		return nil
	})
	return notes, err
}

// Usage implements store.Letters.
func (s *Store) Usage(ctx context.Context) (usage store.Usage, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		usage = readUsage(tx, s.limit)
		return nil
	})
	if free, _, unknown := DiskSpace(s.dir); unknown == nil && free < usage.Limit-usage.Used {
		usage.DiskLimit = max(usage.Used+free, 1)
	}
	return usage, err
}

// Get implements store.Values.
func (s *Store) Get(ctx context.Context, name string) (value []byte, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		value = bytes.Clone(tx.Bucket(valuesBucket).Get([]byte(name)))
		return nil
	})
	return value, err
}
