package log

import "github.com/weirmq/weir/internal/kafka/wire"

// EachHeader shows visit the header of each batch, until it returns false. A header is valid only during the call.
func (r Region) EachHeader(visit func(wire.Batch) bool) error {
	if r.length == 0 {
		return nil
	}
	sc := r.segment.scan(r.file, boundary{r.segment.base, r.position}, r.position+int64(r.length))
	defer sc.release()
	for sc.next() {
		if err := r.stale(); err != nil {
			return err
		}
		if !visit(sc.header) {
			return nil
		}
	}
	if sc.err != nil {
		r.distrust()
	}
	return storageError(sc.err)
}

// Slice returns the bytes from from up to to, which are bounds of batches. It counts as a copy of r.
func (r Region) Slice(from, to int) Region {
	r.position, r.length = r.position+int64(from), to-from
	return r
}
