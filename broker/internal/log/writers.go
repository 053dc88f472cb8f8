package log

import "sync/atomic"

// Writers bounds how many logs keep a file open between appends, so that the number of partitions is not bound by
// that of descriptors. The others open theirs for each append. A nil Writers sets no bound.
type Writers struct{ free atomic.Int64 }

// NewWriters lets that many logs keep a file open.
func NewWriters(limit int64) *Writers {
	w := new(Writers)
	w.free.Store(limit)
	return w
}

func (w *Writers) take() bool {
	if w == nil || w.free.Add(-1) >= 0 {
		return true
	}
	w.free.Add(1)
	return false
}

// acquireWriter returns the last segment's file, which the caller releases.
func (l *Log) acquireWriter() (*handle, error) {
	h, err := l.active().acquire()
	if err == nil && l.writer == nil && l.writers.take() {
		h.users.Add(1)
		l.writer = h
	}
	return h, err
}

func (l *Log) releaseWriter() {
	if l.writer != nil && l.writers != nil {
		l.writers.free.Add(1)
	}
	l.writer.release()
	l.writer = nil
}

// leaveActive forgets what is kept for the last segment, which is about to be cut or to stop being the last.
func (l *Log) leaveActive() {
	l.releaseWriter()
	l.recent = nil
}
