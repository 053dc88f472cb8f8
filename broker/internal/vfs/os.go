package vfs

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// OS is the real file system. What it creates is private to the user.
var OS FS = osFS{}

type osFS struct{}

type osFile struct{ *os.File }

func openFile(name string, flags int) (File, error) {
	f, err := os.OpenFile(name, os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) Create(name string) (File, error) { return openFile(name, os.O_CREATE|os.O_TRUNC) }
func (osFS) Open(name string) (File, error)   { return openFile(name, 0) }
func (osFS) Rename(from, to string) error     { return os.Rename(from, to) }
func (osFS) Remove(name string) error         { return os.RemoveAll(name) }
func (osFS) MkdirAll(dir string) error        { return os.MkdirAll(dir, 0o700) }

func (osFS) List(dir string) ([]Entry, error) {
	var found []fs.DirEntry
	err := withFolder(dir, func(folder *os.File) (err error) {
		found, err = folder.ReadDir(-1)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	entries := make([]Entry, 0, len(found))
	for _, e := range found {
		info, err := e.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, Entry{Name: e.Name(), Size: info.Size(), IsDir: e.IsDir()})
	}
	return entries, nil
}

func (osFS) SyncDir(dir string) error { return withFolder(dir, (*os.File).Sync) }

func (osFS) Usage(dir string) (total, free int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(st.Bsize)
	return int64(st.Blocks * block), int64(st.Bavail * block), nil
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
