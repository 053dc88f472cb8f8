package bolt

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// reserve is a file that only takes up room. Deleting an entry needs free pages
// before it frees any, so on a full disk nothing could drain. The reserve is given
// up then, and nothing new is taken in until there is room to take it again.
type reserve struct {
	dir  string
	size int64
	held bool
}

func (r *reserve) path() string { return filepath.Join(r.dir, "reserve") }

// take reports whether the reserve is held, and tries to get it if not.
func (r *reserve) take() bool {
	if r.held {
		return true
	}
	if info, err := os.Stat(r.path()); err == nil && info.Size() == r.size {
		r.held = true
		return true
	}
	if free, _, err := DiskSpace(r.dir); err != nil || free < 2*r.size {
		return false
	}
	f, err := os.OpenFile(r.path(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return false
	}
	r.held = errors.Join(allocate(f, r.size), f.Close()) == nil
	if !r.held {
		r.release()
	}
	return r.held
}

func (r *reserve) release() {
	r.held = false
	_ = os.Remove(r.path()) // it may be gone already
}

func writeZeros(f *os.File, size int64) error {
	zeros := make([]byte, 64<<10)
	for ; size > 0; size -= int64(len(zeros)) {
		if _, err := f.Write(zeros[:min(size, int64(len(zeros)))]); err != nil {
			return err
		}
	}
	return nil
}

// DiskSpace returns the bytes that are free, and in all, on the volume that holds dir.
func DiskSpace(dir string) (free, total int64, err error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(dir, &stat); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(stat.Bsize)
	return int64(stat.Bavail * block), int64(stat.Blocks * block), nil
}
