package produce

import (
	"context"
	"sync"
)

const (
	// maxCommits can share one sync. With fewer, a slow disk would keep thousands of partitions waiting for many.
	maxCommits = 2048
	// maxRequests, to the store or the cluster, fill a connection's pipeline.
	maxRequests = 256
)

// workers does one kind of I/O on a bounded number of goroutines, in the order of asking. When ten thousand partitions
// all need a commit at once, their stacks would otherwise take more memory than their records.
type workers struct {
	limit int

	mu      sync.Mutex
	busy    int
	waiting []func()
}

// queue is background for work that every partition may want at the same moment.
func (h *host) queue(w *workers, work func(context.Context) func()) {
	job := func() { h.run(work(h.engine.ctx)) }
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.busy == w.limit {
		w.waiting = append(w.waiting, func() {
			// An owner that has started over has read the store, and would not know of its predecessor's late commit.
			if alive := h.run(func() {}); alive {
				job()
			}
		})
		return
	}
	w.busy++
	h.engine.running.Go(func() {
		for ; job != nil; job = w.next() {
			job()
		}
	})
}

// next returns nil if nothing waits, and the worker must then end.
func (w *workers) next() func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.waiting) == 0 {
		w.busy, w.waiting = w.busy-1, nil
		return nil
	}
	job := w.waiting[0]
	w.waiting[0], w.waiting = nil, w.waiting[1:]
	return job
}
