package vfs

import (
	"context"
	"sync/atomic"
	"time"
)

// watchRounds is how many looks a call must outlast to count as hung.
const watchRounds = 8

// Watched is a file system that notices a call which does not return. It reads no clock on the way to the disk:
// a call is counted under the round in which it began.
type Watched struct {
	FS
	round   atomic.Uint32
	running [watchRounds + 1]atomic.Int32
}

// Watch wraps a file system.
func Watch(fs FS) *Watched { return &Watched{FS: fs} }

// AwaitHang returns true once a call has taken longer than limit, or false when ctx ends. Time during which
// the whole process stood still does not count.
func (w *Watched) AwaitHang(ctx context.Context, limit time.Duration) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(limit / watchRounds):
		}
		next := (w.round.Load() + 1) % uint32(len(w.running))
		if w.running[next].Load() > 0 {
			return true
		}
		w.round.Store(next)
	}
}

// begin counts a call. Its end takes it off the counter again.
func (w *Watched) begin() *atomic.Int32 {
	running := &w.running[w.round.Load()]
	running.Add(1)
	return running
}

func (w *Watched) file(f File, err error) (File, error) {
	if err != nil {
		return nil, err
	}
	return watchedFile{f, w}, nil
}

// Create implements FS.
func (w *Watched) Create(name string) (File, error) {
	defer w.begin().Add(-1)
	return w.file(w.FS.Create(name))
}

// Open implements FS.
func (w *Watched) Open(name string) (File, error) {
	defer w.begin().Add(-1)
	return w.file(w.FS.Open(name))
}

// Rename implements FS.
func (w *Watched) Rename(from, to string) error {
	defer w.begin().Add(-1)
	return w.FS.Rename(from, to)
}

// MkdirAll implements FS.
func (w *Watched) MkdirAll(dir string) error {
	defer w.begin().Add(-1)
	return w.FS.MkdirAll(dir)
}

// SyncDir implements FS.
func (w *Watched) SyncDir(dir string) error {
	defer w.begin().Add(-1)
	return w.FS.SyncDir(dir)
}

// watchedFile leaves out SendTo, which also waits for a client. Remove is left out because it takes a folder of any size.
type watchedFile struct {
	File
	watch *Watched
}

func (f watchedFile) ReadAt(p []byte, off int64) (int, error) {
	defer f.watch.begin().Add(-1)
	return f.File.ReadAt(p, off)
}

func (f watchedFile) WriteAt(p []byte, off int64) (int, error) {
	defer f.watch.begin().Add(-1)
	return f.File.WriteAt(p, off)
}

func (f watchedFile) Truncate(size int64) error {
	defer f.watch.begin().Add(-1)
	return f.File.Truncate(size)
}

func (f watchedFile) Sync() error {
	defer f.watch.begin().Add(-1)
	return f.File.Sync()
}
