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
	segment     *segment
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
		// The error may be the socket's, so the file is asked by itself.
		next := make([]byte, min(int64(r.length)-n, headerWindow))
		if got, _ := r.file.ReadAt(next, r.position+n); got < len(next) {
			r.distrust()
		}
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
		r.distrust()
		return dst, storageError(err)
	}
	return grown, nil
}

// distrust has the next Read verify bytes that the disk has failed to give. If it fails again, that is then the
// error of one partition, and not of a response that is half sent.
func (r Region) distrust() {
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	if r.stale() == nil {
		r.segment.distrustBelow(r.position + int64(r.length))
	}
}

func (r Region) stale() error {
	if r.log.truncations.Load() != r.truncations {
		return storageError(errTruncated)
	}
	return nil
}

// Release gives the region up. Of all copies of a Region, exactly one is released.
func (r Region) Release() { r.file.release() }
