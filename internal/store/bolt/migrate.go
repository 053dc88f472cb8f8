package bolt

import (
	"bytes"
	"context"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// Format implements store.Formats. Open has raised the store to the newest.
func (s *Store) Format(context.Context) (int, error) { return store.NewestFormat, nil }

// RaiseFormat implements store.Formats. Open has done that.
func (s *Store) RaiseFormat(context.Context) error { return nil }

// migrate raises an index from format 1 in one commit, so a crash leaves it whole in one format or the other. No entry
// is written again. Housekeeping then indexes the lane records by age, a few with each commit.
func (s *Store) migrate() error {
	s.log.Info("upgrading the store to format 2, which earlier releases cannot open", "dir", s.dir)
	err := s.db.Update(raiseIndex)
	if isDiskFull(err) { // the store must open, so that it can drain
		s.reserve.release()
		err = s.db.Update(raiseIndex)
	}
	return err
}

func raiseIndex(tx *bbolt.Tx) error {
	if err := createBuckets(tx); err != nil {
		return err
	}
	info := tx.Bucket(infoBucket)
	bad := decodeUint(info.Get(badKey)) + costOfCopies(tx)
	if err := info.Put(badKey, encodeUint(bad)); err != nil {
		return err
	}
	if first, _ := tx.Bucket(lanesBucket).Cursor().First(); first != nil {
		if err := info.Put(unindexedKey, bytes.Clone(first)); err != nil {
			return err
		}
	}
	return info.Put(formatKey, encodeUint(store.Format2))
}

// costOfCopies sums up the copies for dead-letter topics, which "bad" leaves out in format 1. It reads every entry's metadata.
func costOfCopies(tx *bbolt.Tx) (cost uint64) {
	var decoder store.MetaDecoder
	cursor := tx.Bucket(entriesBucket).Cursor()
	for id, value := cursor.First(); id != nil; id, value = cursor.Next() {
		// Damage is reported to whoever reads the entry.
		m, err := decoder.Decode(value[:max(len(value)-locationSize, 0)])
		if err == nil && m.Bad() && m.Reason != store.ReasonInvalid && m.Reason != store.ReasonPoison {
			cost += uint64(m.Cost())
		}
	}
	return cost
}

// indexOldLanes goes on indexing the lane records of format 1. Until it has, they can be read, and only fail to be deleted.
func (s *Store) indexOldLanes() (more bool, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		more = tx.Bucket(infoBucket).Get(unindexedKey) != nil
		return nil
	})
	if !more {
		return false, err
	}
	return true, s.tidy(func(c *change) {
		info, cursor := c.tx.Bucket(infoBucket), c.tx.Bucket(lanesBucket).Cursor()
		key, value := cursor.Seek(info.Get(unindexedKey))
		for n := 0; key != nil && n < lanesPerStep; n++ {
			if lane, err := store.DecodeLane(value); err == nil { // damage is reported to whoever reads the record
				c.indexLane(key, lane.Changed)
			}
			key, value = cursor.Next()
		}
		c.set(info, unindexedKey, bytes.Clone(key))
	})
}
