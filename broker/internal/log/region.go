package log

import (
	"errors"
	"io"
	"slices"
)

var errTruncated = errors.New("the log was truncated while it was read")

// Region is a run of whole batches in a segment's file. It stays readable until
// it is released, even if retention or compaction removes the segment. The zero
// Region is empty.
type Region struct {
	log         *Log
	file        *handle
	position    int64
	length      int
	truncations uint64
}

// Len returns the region's size in bytes.
func (r Region) Len() int { return r.length }

// WriteTo sends the region, by sendfile if w is a socket. It fails if the log has
// been truncated since the read, because the bytes may then be others.
func (r Region) WriteTo(w io.Writer) (int64, error) {
	if r.length == 0 {
		return 0, nil
	}
	if err := r.stale(); err != nil {
		return 0, err
	}
	n, err := r.file.SendTo(w, r.position, int64(r.length))
	if err != nil {
		return n, err
	}
	return n, r.stale()
}

// AppendTo appends the region's bytes to dst.
func (r Region) AppendTo(dst []byte) ([]byte, error) {
	if r.length == 0 {
		return dst, nil
	}
	grown := slices.Grow(dst, r.length)[:len(dst)+r.length]
	n, err := r.file.ReadAt(grown[len(dst):], r.position)
	if stale := r.stale(); stale != nil {
		return dst, stale
	}
	if n < r.length {
		return dst, storageError(err)
	}
	return grown, nil
}

func (r Region) stale() error {
	if r.log.truncations.Load() != r.truncations {
		return storageError(errTruncated)
	}
	return nil
}

// Release gives the region up. Of all copies of a Region, exactly one is released.
func (r Region) Release() {
	if r.file != nil {
		r.file.release()
	}
}
