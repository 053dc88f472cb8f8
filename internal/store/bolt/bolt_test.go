package bolt

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
)

var orders = store.Partition{Topic: "orders"}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, maxBytes int64) *Store {
	t.Helper()
	s, err := Open(dir, Options{MaxBytes: maxBytes, tick: 20 * time.Millisecond})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// drain deletes the whole outbox, and returns its number of entries.
func drain(t testing.TB, s *Store) (drained int) {
	t.Helper()
	for {
		page, err := s.ReadOutbox(t.Context(), store.OutboxKey{Partition: orders}, 0, 2000, 4<<20)
		if must(t, err); len(page.Entries) == 0 {
			return drained
		}
		var tx store.Tx
		for _, e := range page.Entries {
			tx.Delete = append(tx.Delete, e.Ref())
		}
		must(t, s.Commit(t.Context(), &tx))
		drained += len(page.Entries)
	}
}

// diskUse counts the blocks under dir, the reserve aside.
func diskUse(dir string) (used int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil && filepath.Base(path) != "reserve" {
			used += stat.Blocks * 512
		}
		return nil
	})
	return used
}

func TestContract(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T, maxBytes int64) func() store.Store {
		dir := t.TempDir()
		return func() store.Store { return open(t, dir, maxBytes) }
	})
}

func TestConcurrentCommitsShareASync(t *testing.T) {
	t.Parallel()
	s := open(t, t.TempDir(), 0)
	const commits = 200
	var callers sync.WaitGroup
	for range commits {
		callers.Go(func() {
			if err := s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "v")}}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	must(t, s.view(t.Context(), func(tx *bbolt.Tx) error {
		if tx.ID() >= commits {
			t.Errorf("%d commits took %d transactions", commits, tx.ID())
		}
		return nil
	}))
	if got := drain(t, s); got != commits {
		t.Errorf("stored %d entries of %d", got, commits)
	}
}

func TestSpaceComesBackAroundDeadLetters(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir, 16<<20)
	var kept []store.Entry
	for range 12 {
		tx := store.Tx{Add: []store.Entry{storetest.Entry(store.Dead, orders, "pins its file")}}
		kept = append(kept, tx.Add[0])
		for range 500 {
			tx.Add = append(tx.Add, storetest.Entry(store.Outbox, orders, strings.Repeat("x", 2000)))
		}
		must(t, s.Commit(t.Context(), &tx))
	}
	if used := diskUse(dir); used < 12<<20 {
		t.Fatalf("the spool takes only %d bytes", used)
	}
	drain(t, s)
	eventually(t, "the folder is small", func() bool { return diskUse(dir) < 400<<10 })
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "into the new index")}}))

	must(t, s.Close())
	s = open(t, dir, 16<<20)
	for _, want := range kept {
		got, err := s.Entries(t.Context(), []store.EntryID{want.ID})
		if must(t, err); len(got) != 1 || !bytes.Equal(got[0].Batch, want.Batch) || got[0].Revision != 1 {
			t.Fatalf("a dead letter came back as %+v", got)
		}
	}
	if got := drain(t, s); got != 1 {
		t.Errorf("found %d entries written after the compaction, want 1", got)
	}
}

func TestFullDiskRefusesDrainsAndRecovers(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, 16<<20)
	s := open(t, filepath.Join(disk, "store"), 0)
	fill := func() (stored int) {
		for ; ; stored++ {
			entry := storetest.Entry(store.Outbox, orders, strings.Repeat("x", 100<<10))
			err := s.Commit(t.Context(), &store.Tx{Add: []store.Entry{entry}, Moved: true}) // so that no share stops it first
			if errors.Is(err, store.ErrFull) {
				return stored
			}
			must(t, err)
		}
	}
	for range 2 {
		stored := fill()
		if stored < 100 || fill() != 0 {
			t.Fatalf("the disk was full after %d entries, or did not stay so", stored)
		}
		if got := drain(t, s); got != stored {
			t.Fatalf("drained %d entries of %d", got, stored)
		}
	}

	// Somebody else fills the disk, and the sidecar restarts meanwhile.
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "before")}}))
	other := filepath.Join(disk, "other")
	if err := os.WriteFile(other, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	must(t, s.Close())
	s = open(t, filepath.Join(disk, "store"), 0)
	if stored, drained := fill(), drain(t, s); stored != 0 || drained != 1 {
		t.Fatalf("on a full disk %d entries were stored and %d drained", stored, drained)
	}
	must(t, os.Remove(other))
	if fill() < 100 {
		t.Fatal("the store did not recover")
	}
}

func TestStuckTopicLeavesRoomOnADiskThatIsSmallerThanTheLimit(t *testing.T) {
	t.Parallel()
	s := open(t, filepath.Join(smallDisk(t, 16<<20), "store"), 0)
	add := func(p store.Partition) error {
		return s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, p, strings.Repeat("x", 100<<10))}})
	}
	stored := 0
	for add(orders) == nil {
		stored++
	}
	if stored < 100 {
		t.Errorf("the stuck topic got only %d entries", stored)
	}
	must(t, add(store.Partition{Topic: "healthy"}))
}

// closedStore returns the folder of a store with two outbox entries, and its payload file.
func closedStore(t *testing.T) (dir, payloads string) {
	dir = t.TempDir()
	s := open(t, dir, 0)
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "first"), storetest.Entry(store.Outbox, orders, "second")}}))
	must(t, s.Close())
	return dir, payloadPath(s.payloadDir, 1)
}

func TestTornTailIsIgnoredAndDamageIsNamed(t *testing.T) {
	t.Parallel()
	dir, path := closedStore(t)
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, append(bytes.Replace(data, []byte("second"), []byte("secund"), 1), "torn"...), 0o600))
	s := open(t, dir, 0)
	page, err := s.ReadOutbox(t.Context(), store.OutboxKey{Partition: orders}, 0, 9, 1<<20)
	if must(t, err); len(page.Entries) != 1 {
		t.Fatalf("read %d entries before the damage", len(page.Entries))
	}
	_, err = s.ReadOutbox(t.Context(), store.OutboxKey{Partition: orders}, page.Entries[0].Position, 9, 1<<20)
	if !errors.Is(err, store.ErrDamaged) || !strings.Contains(err.Error(), path+" at byte ") {
		t.Fatalf("the damage was reported as %v", err)
	}
}

func TestCutPayloadFileIsDamage(t *testing.T) {
	t.Parallel()
	dir, path := closedStore(t)
	must(t, os.Truncate(path, int64(len(payloadFileHeader))+frameHeaderSize))
	if _, err := open(t, dir, 0).ReadOutbox(t.Context(), store.OutboxKey{Partition: orders}, 0, 9, 1<<20); !errors.Is(err, store.ErrDamaged) {
		t.Fatalf("the damage was reported as %v", err)
	}
}

func TestOpenRefusesAndLeavesUntouched(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(index, payloads string) error{
		"no index.db": func(index, _ string) error { return os.Remove(index) },
		"is missing":  func(_, payloads string) error { return os.Remove(payloads) },
		"newer release": func(index, _ string) error {
			db, err := openIndex(index)
			must(t, err)
			defer db.Close()
			return db.Update(func(tx *bbolt.Tx) error {
				return tx.Bucket(infoBucket).Put(formatKey, encodeUint(store.NewestFormat+1))
			})
		},
	} {
		dir, payloads := closedStore(t)
		index := filepath.Join(dir, "index.db")
		must(t, spoil(index, payloads))
		contents := func() []byte {
			a, _ := os.ReadFile(index)
			b, _ := os.ReadFile(payloads)
			return append(a, b...)
		}
		before := contents()
		if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if !bytes.Equal(before, contents()) {
			t.Errorf("%s: the files were changed", want)
		}
	}
}

func TestSecondOpenIsRefused(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	open(t, dir, 0)
	if _, err := Open(dir, Options{}); !errors.Is(err, fsutil.ErrInUse) {
		t.Fatalf("got %v", err)
	}
}

// A commit whose last sync keeps failing is given up by Close. It is in the index, and the writer has not counted its frames.
func TestClosingKeepsTheFileOfACommitInDoubt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := open(t, dir, 0)
	must(t, s.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Outbox, orders, "in doubt")}}))
	must(t, s.Close())
	s.payloads.files[1].live = 0
	s.deleteUnusedFiles() // as a last round of housekeeping does

	if got := drain(t, open(t, dir, 0)); got != 1 {
		t.Errorf("found %d entries, want 1", got)
	}
}
