package reload

import (
	"io/fs"
	"maps"
	"os"
	"time"

	"github.com/weirmq/weir/policy"
)

// snapshot is what the policy's files looked like, links followed. A file that could not be found is nil.
type snapshot struct {
	path   string
	listed bool
	files  map[string]fs.FileInfo
}

func newSnapshot(path string) snapshot {
	teams, err := policy.Files(path)
	s := snapshot{path: path, listed: err == nil, files: map[string]fs.FileInfo{}}
	for _, file := range teams {
		s.add(file)
	}
	return s
}

// add looks at a file, unless that has been done: the earliest look is the one that a change must be told from.
func (s snapshot) add(file string) {
	if _, seen := s.files[file]; !seen {
		s.files[file], _ = os.Stat(file)
	}
}

// again looks at the folder anew, and at every file of s.
func (s snapshot) again() snapshot {
	now := newSnapshot(s.path)
	for file := range s.files {
		now.add(file)
	}
	return now
}

// lastWritten counts the folder too, where the removal of a file shows.
func (s snapshot) lastWritten() (last time.Time) {
	if folder, err := os.Stat(s.path); err == nil {
		last = folder.ModTime()
	}
	for _, file := range s.files {
		if file != nil && file.ModTime().After(last) {
			last = file.ModTime()
		}
	}
	return last
}

func (s snapshot) equal(other snapshot) bool {
	return s.listed == other.listed && maps.EqualFunc(s.files, other.files, func(a, b fs.FileInfo) bool {
		if a == nil || b == nil {
			return a == b
		}
		return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
	})
}
