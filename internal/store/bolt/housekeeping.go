package bolt

import (
	"bytes"
	"errors"
	"io/fs"
	"os"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// Housekeeping runs on the writer's goroutine, so each step is bounded.
const (
	// quietRounds tells a file that a few dead letters pin from one that is draining.
	quietRounds = 3
	// The index is rebuilt when it is past minCompactedIndex, three quarters empty,
	// and has so little in it that commits wait only briefly.
	minCompactedIndex = 8 << 20
	maxCompactedData  = 64 << 20
	compactingSuffix  = ".compacting"
)

// keepHouse gives back space. It reports whether more work waits.
func (s *Store) keepHouse() (more bool) {
	moreClaims, claimsErr := s.expireClaims()
	moreKeyed, keyedErr := s.expireKeyedClaims()
	moreFiles, filesErr := s.emptySparseFile()
	moreOldLanes, oldLanesErr := s.indexOldLanes()
	moreLanes, lanesErr := s.expireLanes()
	s.deleteUnusedFiles()
	if err := errors.Join(claimsErr, keyedErr, filesErr, oldLanesErr, lanesErr, s.expireLeases(), s.compactIndex()); err != nil {
		s.log.Warn("the store could not give back space, and will try again", "dir", s.dir, "error", err)
		return false
	}
	if moreClaims || moreKeyed || moreFiles || moreOldLanes || moreLanes {
		return true
	}
	for _, file := range s.payloads.files {
		file.quiet++
	}
	return false
}

// tidy commits a change of the store's own.
func (s *Store) tidy(apply func(c *change)) error {
	r := &request{done: make(chan error, 2), apply: func(c *change) error { apply(c); return nil }}
	s.serve([]*request{r})
	return <-r.done
}

func (s *Store) deleteUnusedFiles() {
	select {
	case <-s.closing: // the index may point at frames that are not counted, if resolveFailedCommit was cut short
		return
	default:
	}
	for number, file := range s.payloads.files {
		if file.live > 0 {
			continue
		}
		if s.payloads.writing(number) {
			// A file that empties with each commit is kept while the disk has room: a new one costs a sync.
			if file.quiet < quietRounds && s.reserve.held {
				continue
			}
			s.payloads.seal()
		}
		s.mu.Lock()
		err := os.Remove(payloadPath(s.payloadDir, number))
		s.mu.Unlock()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			s.log.Warn("the store could not delete an unused file", "error", err)
			continue
		}
		delete(s.payloads.files, number)
	}
}

// emptySparseFile copies what is left in one mostly unused file to the newest.
func (s *Store) emptySparseFile() (found bool, err error) {
	var number uint64
	var sparsest *payloadFile
	for n, file := range s.payloads.files {
		worthwhile := file.live > 0 && file.live < file.size/2 && file.size > s.payloads.fileSize/8
		if worthwhile && file.quiet >= quietRounds && (sparsest == nil || file.live < sparsest.live) {
			number, sparsest = n, file
		}
	}
	if sparsest == nil {
		return false, nil
	}
	if s.payloads.writing(number) {
		s.payloads.seal()
	}
	sparsest.quiet = -60 // should this fail, other files get their turn
	return true, s.tidy(func(c *change) {
		payloads := payloadReader{dir: s.payloadDir}
		defer payloads.close()
		c.fail(walkFrames(s.payloadDir, number, func(id store.EntryID, at location) {
			e, exists, err := newFinder(c.tx).find(id)
			c.fail(err)
			if !exists || e.at != at || c.err != nil {
				return
			}
			batch, err := payloads.read(id, at)
			if err == nil {
				e.at, err = c.payloads.append(id, batch)
			}
			c.fail(err)
			c.fileDeltas[at.file] -= at.frameSize()
			c.fileDeltas[e.at.file] += at.frameSize()
			c.put(&e)
		}))
	})
}

// keysBelow returns the first keys of a bucket that start with a number below bound.
func (s *Store) keysBelow(bucket []byte, bound uint64, limit int) (keys [][]byte, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(bucket).Cursor()
		for key, _ := cursor.First(); key != nil && decodeUint(key) < bound && len(keys) < limit; key, _ = cursor.Next() {
			keys = append(keys, bytes.Clone(key))
		}
		return nil
	})
	return keys, err
}

// compactIndex replaces a mostly empty index with a copy. A crash leaves one or the other, with equal contents.
func (s *Store) compactIndex() error {
	var size int64
	if err := s.db.View(func(tx *bbolt.Tx) error { size = tx.Size(); return nil }); err != nil {
		return err
	}
	stats := s.db.Stats()
	used := size - int64(stats.FreePageN+stats.PendingPageN)*int64(s.db.Info().PageSize)
	if size < min(minCompactedIndex, s.payloads.fileSize) || used > size/4 || used > maxCompactedData {
		return nil
	}
	temporary := s.indexPath() + compactingSuffix
	compacted, err := openIndex(temporary)
	if err == nil {
		err = bbolt.Compact(compacted, s.db, 8<<20)
		if err == nil {
			err = os.Rename(temporary, s.indexPath())
		}
		if err != nil {
			_ = compacted.Close()
		}
	}
	if err != nil {
		_ = os.Remove(temporary)
		return err
	}
	s.mu.Lock()
	old := s.db
	s.db = compacted
	s.mu.Unlock()
	s.renamed = true
	return old.Close()
}
