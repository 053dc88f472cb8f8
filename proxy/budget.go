package proxy

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/weirmq/weir/internal/wire"
)

const (
	// smallFrame is the size up to which a frame is read without asking the budget.
	smallFrame = 8 << 10
	// maxMeteredRead bounds what one reader can add after the budget let it pass.
	maxMeteredRead = 256 << 10
)

// budget bounds the bytes of frames held in memory. It counts bytes as they arrive,
// never as announced, so that announcing a large frame takes nothing from others.
//
// Whole frames always drain by themselves. Partial ones could fill the budget and
// wait for each other, so one reader at a time may overdraw it to finish its frame.
type budget struct {
	limit int64
	whole atomic.Int64

	mu        sync.Mutex
	changed   sync.Cond
	partial   int64
	overdrawn bool
	closed    bool
	waiting   atomic.Int32
}

func newBudget(limit int64) *budget {
	b := &budget{limit: limit}
	b.changed.L = &b.mu
	return b
}

func (b *budget) exhausted() bool { return b.whole.Load() >= b.limit }

func (b *budget) used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.whole.Load() + b.partial
}

// read reads the body of a frame, whose size the caller must later release.
// resumed is called whenever reading goes on after a wait for room.
func (b *budget) read(r io.Reader, size int, resumed func()) (*wire.Buffer, error) {
	if size <= smallFrame {
		frame, err := wire.ReadFrameBody(r, size)
		if err == nil {
			b.hold(size)
		}
		return frame, err
	}
	m := &meter{budget: b, r: r, resumed: resumed}
	frame, err := wire.ReadFrameBody(m, size)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.partial -= m.counted
	if err == nil {
		b.hold(size)
	}
	if m.overdraws {
		b.overdrawn = false
	}
	if m.overdraws || err != nil {
		b.changed.Broadcast()
	}
	return frame, err
}

func (b *budget) hold(size int) { b.whole.Add(int64(size)) }

func (b *budget) release(size int) {
	b.whole.Add(-int64(size))
	if b.waiting.Load() > 0 {
		b.mu.Lock()
		b.changed.Broadcast()
		b.mu.Unlock()
	}
}

func (b *budget) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
}

// meter charges one frame to the budget as it is read.
type meter struct {
	budget    *budget
	r         io.Reader
	resumed   func()
	counted   int64
	overdraws bool
}

func (m *meter) Read(p []byte) (int, error) {
	b := m.budget
	waited := false
	b.mu.Lock()
	b.waiting.Add(1)
	for !m.overdraws && !b.closed && b.whole.Load()+b.partial >= b.limit {
		if !b.overdrawn && b.whole.Load() < b.limit/2 {
			b.overdrawn, m.overdraws = true, true
		} else {
			b.changed.Wait()
			waited = true
		}
	}
	b.waiting.Add(-1)
	closed := b.closed
	b.mu.Unlock()
	if closed {
		return 0, errStopping
	}
	if waited {
		m.resumed()
	}
	n, err := m.r.Read(p[:min(len(p), maxMeteredRead)])
	b.mu.Lock()
	b.partial += int64(n)
	b.mu.Unlock()
	m.counted += int64(n)
	return n, err
}
