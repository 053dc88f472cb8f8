package log

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs"
)

// interruptedFS runs interrupt once, in the middle of whoever makes the countdown's last open or read.
type interruptedFS struct {
	vfs.FS
	countdown int
	interrupt func()
}

func (i *interruptedFS) step() {
	i.countdown--
	if i.countdown == 0 {
		i.interrupt()
	}
}

func (i *interruptedFS) Open(name string) (vfs.File, error) {
	i.step()
	f, err := i.FS.Open(name)
	if err != nil {
		return nil, err
	}
	return interruptedFile{f, i}, nil
}

type interruptedFile struct {
	vfs.File
	fs *interruptedFS
}

func (f interruptedFile) ReadAt(p []byte, off int64) (int, error) {
	f.fs.step()
	return f.File.ReadAt(p, off)
}

// Each change runs inside each of a read's visits to the disk, so a read that held the lock would never return.
func TestReadWaitsForTheDiskWithoutTheLock(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*fixture){
		"appends":    func(f *fixture) { f.fill(20) },
		"compaction": (*fixture).clean,
		"retention":  func(f *fixture) { f.ok(f.AdvanceStart(30, f.now)) },
		"truncation": func(f *fixture) {
			f.ok(f.Truncate(1, f.now))
			f.put(slices.Repeat([]string{"k=other"}, 9)...)
		},
	} {
		for step, interrupted := 1, true; interrupted; step++ {
			f := newFixture(t, compacted)
			f.fill(5)
			f.add(transactional(f.batch("key=aborted"), 7, 0, 0))
			f.end(7, false)
			f.fill(30)
			f.ok(f.Close())
			disk := &interruptedFS{FS: f.mem}
			var err error
			f.Log, err = Open(Options{FS: disk, Dir: testDir, TopicID: testTopicID, Config: f.config}, f.now)
			f.ok(err)
			request := ReadRequest{Offset: 4, MaxBytes: 300, Isolation: ToLastStable}
			_, _, err = f.fetch(request) // which verifies the bytes, so that the next read only locates them
			f.ok(err)

			disk.countdown, disk.interrupt = step, func() { change(f) }
			result, err := f.Read(request)
			interrupted, disk.countdown = disk.countdown <= 0, 0
			got, readErr := result.Region.AppendTo(nil)
			result.Region.Release()
			want, settled, wantErr := f.fetch(request)
			if err := errors.Join(err, readErr); !bytes.Equal(got, want) || !slices.Equal(result.Aborted, settled.Aborted) || fmt.Sprint(err) != fmt.Sprint(wantErr) {
				t.Fatalf("%s at step %d: got %d bytes, %v and %v; want %d, %v and %v", name, step, len(got), result.Aborted, err, len(want), settled.Aborted, wantErr)
			}
			if step == 1 && !interrupted {
				t.Fatal("the read did not go to the disk")
			}
			f.ok(f.Close())
			same(t, "the files left open", f.mem.OpenFiles(), 0)
		}
	}
}

func TestOnlySoManyLogsKeepAFileOpen(t *testing.T) {
	t.Parallel()
	first, writers := newFixture(t), NewWriters(1)
	second := newFixture(t)
	first.writers, second.writers = writers, writers
	first.put("a")
	second.put("b")
	same(t, "the open files", [2]int{first.mem.OpenFiles(), second.mem.OpenFiles()}, [2]int{1, 0})

	first.ok(first.Sync())
	first.ok(first.Maintain(first.now))
	second.put("c")
	same(t, "the open files once the first is idle", [2]int{first.mem.OpenFiles(), second.mem.OpenFiles()}, [2]int{0, 1})
	second.restart()
	second.wantRecords(ToEnd, "0:=b 1:=c")
}

// The system forgets that it failed to write a file's pages if it drops the file from memory before anybody asks.
func TestSyncFindsWhatWasLostWhileTheFileWasClosed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.writers = NewWriters(0)
	f.put("a", "cut")
	f.ok(f.Truncate(1, f.now))
	f.put("b")
	f.ok(f.Sync())
	f.put("c", "d")
	f.tamper(f.active().path, func(data []byte) []byte {
		clear(data[len(data)-4:])
		return data
	})
	if err := f.Sync(); err == nil || f.Err() == nil || f.Offsets().Synced != 2 {
		t.Errorf("the sync returned %v, and vouches for the offsets below %d", err, f.Offsets().Synced)
	}
}

func TestSearchByTimeWaitsForTheDiskWithoutTheLock(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*fixture){
		"appends":    func(f *fixture) { f.fill(20) },
		"compaction": (*fixture).clean,
		"retention":  func(f *fixture) { f.ok(f.AdvanceStart(12, f.now)) },
	} {
		for step, interrupted := 1, true; interrupted; step++ {
			f := newFixture(t, compacted)
			f.fill(30)
			f.now = f.now.Add(time.Second)
			f.put("late=first")
			f.fill(30)
			f.ok(f.Close())
			disk := &interruptedFS{FS: f.mem}
			var err error
			f.Log, err = Open(Options{FS: disk, Dir: testDir, TopicID: testTopicID, Config: f.config}, f.now)
			f.ok(err)
			disk.countdown, disk.interrupt = step, func() {
				if !f.mu.TryLock() {
					t.Errorf("the lock is held at step %d", step)
					return
				}
				f.mu.Unlock()
				change(f)
			}
			stamp, found, err := f.MaxTimestamp()
			interrupted, disk.countdown = disk.countdown <= 0, 0
			if err != nil || !found || stamp.Offset != 30 || t.Failed() {
				t.Fatalf("%s at step %d: got %+v, %v and %v", name, step, stamp, found, err)
			}
			f.ok(f.Close())
			same(t, "the files left open", f.mem.OpenFiles(), 0)
		}
	}
}
