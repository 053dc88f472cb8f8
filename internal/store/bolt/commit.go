package bolt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
)

// One sync serves at most this much, which bounds the wait of a small commit behind large ones.
const (
	maxSharedBytes    = 32 << 20
	maxSharedRequests = 4096
)

var (
	errClosed   = errors.New("the store is closed")
	errDiskFull = fmt.Errorf("%w: its disk has no room; free some, or let the outbox drain", store.ErrFull)
)

// request is one caller's part of a shared commit.
type request struct {
	// apply either changes c and returns nil, or leaves it alone and returns why.
	// Faults that spoil the whole commit go to c.fail.
	apply func(c *change) error
	bytes int64

	refusal error
	// done gets the outcome. Before that it may get ErrUnknown, once apply is not needed any more.
	done chan error
}

// Commit implements store.Committer.
func (s *Store) Commit(ctx context.Context, tx *store.Tx) error {
	if err := tx.Check(); err != nil {
		return err
	}
	intake := tx.Intake()
	return s.submit(ctx, intake.Cost, func(c *change) error { return c.apply(tx, intake) })
}

// Put implements store.Values.
func (s *Store) Put(ctx context.Context, name string, value []byte) error {
	if err := checkKey(name); err != nil {
		return err
	}
	return s.submit(ctx, int64(len(value)), func(c *change) error {
		c.set(c.tx.Bucket(valuesBucket), []byte(name), bytes.Clone(value))
		return nil
	})
}

func checkKey(key string) error {
	if key == "" || len(key) > bbolt.MaxKeySize {
		return fmt.Errorf("a name in the store must have 1 to %d bytes, not %d", bbolt.MaxKeySize, len(key))
	}
	return nil
}

func (s *Store) submit(ctx context.Context, size int64, apply func(*change) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r := &request{apply: apply, bytes: size, done: make(chan error, 2)}
	select {
	case s.requests <- r:
	case <-ctx.Done():
		return ctx.Err()
	case <-s.closing:
		return errClosed
	}
	err := <-r.done
	if errors.Is(err, store.ErrUnknown) {
		select {
		case err = <-r.done:
		case <-ctx.Done():
		}
	}
	return err
}

// write is the only goroutine that changes the store. Callers queue on the channel while it syncs.
func (s *Store) write(tick time.Duration) {
	defer close(s.stopped)
	housekeeping := time.NewTimer(tick)
	defer housekeeping.Stop()
	for {
		select {
		case first := <-s.requests:
			s.serve(s.gather(first))
		case erase := <-s.erasures:
			erase()
		case <-housekeeping.C:
			if more := s.keepHouse(); more {
				housekeeping.Reset(tick / 50)
			} else {
				housekeeping.Reset(tick)
			}
		case <-s.closing:
			return
		}
	}
}

func (s *Store) gather(first *request) []*request {
	shared, size := []*request{first}, first.bytes
	for size < maxSharedBytes && len(shared) < maxSharedRequests {
		select {
		case r := <-s.requests:
			shared, size = append(shared, r), size+r.bytes
		default:
			return shared
		}
	}
	return shared
}

func (s *Store) serve(shared []*request) {
	hasRoom := s.reserve.take()
	err := s.commit(shared, hasRoom)
	if isDiskFull(err) && hasRoom {
		s.log.Error("the store's disk is full: new entries are refused until it has room", "dir", s.dir)
		s.reserve.release()
		err = s.commit(shared, false)
	}
	if isDiskFull(err) {
		err = errDiskFull
	} else if err != nil {
		s.log.Error("the store cannot commit", "dir", s.dir, "error", err)
	}
	for _, r := range shared {
		if err != nil {
			r.done <- err
		} else {
			r.done <- r.refusal
		}
	}
}

// isDiskFull also looks at the text, since bbolt does not wrap every error.
func isDiskFull(err error) bool {
	return err != nil && (strings.Contains(err.Error(), syscall.ENOSPC.Error()) || strings.Contains(err.Error(), syscall.EDQUOT.Error()))
}

// commit syncs the payloads, then the index that points at them.
func (s *Store) commit(shared []*request, hasRoom bool) (failure error) {
	if s.renamed {
		if err := fsutil.SyncDir(s.dir); err != nil {
			return err
		}
		s.renamed = false
	}
	free, _, err := DiskSpace(s.dir)
	if err != nil {
		return err
	}
	tx, err := s.db.Begin(true)
	if err != nil {
		return err
	}
	c, applied := newChange(tx, s.payloads, &s.recent, s.limit, hasRoom), false
	defer func() {
		if failure != nil && c.changedRecent {
			s.recent.forget()
		}
	}()
	c.diskLimit = c.usage.Used + min(free, s.limit)
	for _, r := range shared {
		if c.err == nil {
			r.refusal = r.apply(c)
			applied = applied || r.refusal == nil
		}
	}
	if !applied && c.err == nil {
		return tx.Rollback()
	}
	c.finish()
	if c.err == nil {
		c.fail(s.payloads.sync())
	}
	if c.err != nil {
		s.payloads.abandon()
		_ = tx.Rollback() // fails only when closed
		return c.err
	}
	id := tx.ID()
	if err := tx.Commit(); err != nil {
		if err := s.resolveFailedCommit(id, shared, err); err != nil {
			return err
		}
	}
	for number, delta := range c.fileDeltas {
		file := s.payloads.files[number]
		file.live, file.quiet = file.live+delta, 0
	}
	s.deleteUnusedFiles()
	return nil
}

// resolveFailedCommit finds out what became of a commit that failed. bbolt writes and syncs the
// data, then writes and syncs a meta page. If only that last sync failed, the commit
// is visible and may be on disk. It cannot be taken back, so it is made durable.
func (s *Store) resolveFailedCommit(id int, shared []*request, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	visible := false
	if err := s.db.View(func(tx *bbolt.Tx) error { visible = tx.ID() == id; return nil }); err != nil || !visible {
		return cause
	}
	for _, r := range shared {
		r.done <- store.ErrUnknown
	}
	for cause != nil {
		s.log.Error("the store's disk fails to sync: nothing is acknowledged until it does", "dir", s.dir, "error", cause)
		select {
		case <-s.closing:
			return store.ErrUnknown
		case <-time.After(100 * time.Millisecond):
			cause = rewriteStart(s.indexPath(), 2*s.db.Info().PageSize)
		}
	}
	return nil
}

// rewriteStart writes the first bytes of a file again, since a failed sync leaves its pages marked clean.
func rewriteStart(path string, size int) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	start := make([]byte, size)
	if _, err := io.ReadFull(f, start); err != nil {
		return err
	}
	if _, err := f.WriteAt(start, 0); err != nil {
		return err
	}
	return f.Sync()
}
