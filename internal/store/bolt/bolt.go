// Package bolt is the embedded store: a bbolt index beside append-only payload files.
//
// Batches stay out of bbolt because its file never shrinks, and because it writes its
// whole free list with each commit, which after a large drain is megabytes. Here a
// batch is written once, a change of state touches only the index, and the space of
// a drained spool comes back by deleting files.
//
//	DIR/index.db      entries' metadata, indexes, lanes, message IDs, notes, values (schema.go)
//	DIR/payloads/     the batches (payloads.go)
//	DIR/reserve       disk space that is given up when the disk fills (reserve.go)
package bolt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
)

// defaultMaxBytes is the limit of a store that is given none.
const defaultMaxBytes = 10 << 30

// Options configure a Store. The zero value is usable.
type Options struct {
	MaxBytes int64
	Logger   *slog.Logger

	tick time.Duration // between rounds of housekeeping
}

// Store is a store.Store in a folder of its own.
type Store struct {
	dir, payloadDir string
	limit           int64
	log             *slog.Logger
	folderLock      io.Closer

	// mu is held shared by readers, and exclusively by the writer while it replaces
	// db or deletes a payload file that an older snapshot may point into.
	mu sync.RWMutex
	db *bbolt.DB

	requests chan *request
	erasures chan func()
	closing  chan struct{}
	stopped  chan struct{}
	close    func() error

	// The rest belongs to the writer's goroutine.
	payloads *appender
	reserve  *reserve
	recent   recentClaims
	renamed  bool // index.db was replaced, and its folder is not synced yet
}

var _ store.Store = (*Store)(nil)

// Open opens the store in dir, or makes one. It raises one of an older format, and only then may read its entries.
func Open(dir string, options Options) (*Store, error) {
	lock, err := fsutil.LockDir(dir)
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir:        dir,
		payloadDir: filepath.Join(dir, "payloads"),
		limit:      cmp.Or(options.MaxBytes, defaultMaxBytes),
		log:        logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler))),
		folderLock: lock,
		requests:   make(chan *request),
		erasures:   make(chan func()),
		closing:    make(chan struct{}),
		stopped:    make(chan struct{}),
	}
	if err := s.load(); err != nil {
		if s.db != nil {
			_ = s.db.Close()
		}
		_ = lock.Close()
		return nil, fmt.Errorf("cannot open the store in %s: %w", dir, err)
	}
	s.close = sync.OnceValue(func() error {
		close(s.closing)
		<-s.stopped
		s.payloads.seal()
		return errors.Join(s.db.Close(), s.folderLock.Close())
	})
	go s.write(cmp.Or(options.tick, time.Second))
	return s, nil
}

func (s *Store) indexPath() string { return filepath.Join(s.dir, "index.db") }

func openIndex(path string) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
}

func (s *Store) load() error {
	if err := os.MkdirAll(s.payloadDir, 0o700); err != nil {
		return err
	}
	sizes, err := listPayloadFiles(s.payloadDir)
	if err != nil {
		return err
	}
	for file := range sizes {
		if err := checkPayloadFormat(payloadPath(s.payloadDir, file)); err != nil {
			return err
		}
	}
	// Files that no index points into are deleted, so a new index must not meet old files.
	if info, err := os.Stat(s.indexPath()); len(sizes) > 0 && (errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0) {
		return errors.New("it has payload files but no index.db; restore that file, or move the folder away to start empty")
	}
	s.db, err = openIndex(s.indexPath())
	if err != nil {
		return fmt.Errorf("index.db: %w", err)
	}
	format, err := prepareSchema(s.db)
	if err != nil {
		return err
	}
	if err := errors.Join(fsutil.SyncDir(s.dir), fsutil.SyncDir(filepath.Dir(s.dir))); err != nil {
		return err
	}
	_ = os.Remove(s.indexPath() + compactingSuffix) // left by a crash, if at all
	_, disk, err := DiskSpace(s.dir)
	if err != nil {
		return err
	}
	unit := min(s.limit, disk) / 16
	s.reserve = &reserve{dir: s.dir, size: min(max(unit, 1<<20), 16<<20)}
	s.reserve.take()
	s.payloads = newAppender(s.payloadDir, min(max(unit, 256<<10), 32<<20), sizes)
	err = s.db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket(filesBucket).ForEach(func(key, value []byte) error {
			file := s.payloads.files[decodeUint(key)]
			if file == nil {
				return fmt.Errorf("%s is missing; restore it, or move the folder away to start empty", payloadPath(s.payloadDir, decodeUint(key)))
			}
			file.live = int64(decodeUint(value))
			return nil
		})
	})
	if err != nil || format == store.NewestFormat {
		return err
	}
	return s.migrate()
}

// Close finishes the commit in progress and refuses later ones.
func (s *Store) Close() error { return s.close() }

// Moves is nil: no other sidecar shares this store.
func (s *Store) Moves() <-chan struct{} { return nil }

// Leased is always true: the lock on the folder is the lease.
func (s *Store) Leased() bool { return true }

// Refusal is nil, since every commit is synced.
func (s *Store) Refusal() error { return nil }

// SetPrincipals has no use here, where no other sidecar could take an outbox.
func (s *Store) SetPrincipals(func(string) bool) {}

// SetProbe has no use here, where no spool of another sidecar can be ahead.
func (s *Store) SetProbe(func(context.Context, store.OutboxKey) bool) {}
