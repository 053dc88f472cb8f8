package wire

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// SmallFrame is the size up to which a frame is read without asking the budget.
const SmallFrame = 8 << 10

// errBudgetClosed ends a Read once its server is stopping.
var errBudgetClosed = errors.New("the server is shutting down")

// Budget bounds the bytes of frames held in memory. It counts a frame's first chunk as it
// arrives, so that announcing a large frame takes nothing from others. The larger buffers
// that follow count whole, or a crowd of frames that have just begun would hold many times the limit.
//
// Whole frames always drain by themselves. Partial ones could fill the budget and
// wait for each other, so one reader at a time may overdraw it to finish its frame.
type Budget struct {
	limit int64
	whole atomic.Int64

	mu        sync.Mutex
	changed   sync.Cond
	partial   int64
	overdrawn bool
	closed    bool
	waiting   atomic.Int32
}

// NewBudget returns a Budget of limit bytes.
func NewBudget(limit int64) *Budget {
	b := &Budget{limit: limit}
	b.changed.L = &b.mu
	return b
}

// Exhausted reports whether whole frames alone fill the budget.
func (b *Budget) Exhausted() bool { return b.whole.Load() >= b.limit }

// HalfFree reports whether whole frames fill less than half of the budget.
func (b *Budget) HalfFree() bool { return b.whole.Load() < b.limit/2 }

// Used returns the bytes held.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.whole.Load() + b.partial
}

// Read reads the body of a frame, whose size the caller must later release.
// resumed is called whenever reading goes on after a wait for room.
func (b *Budget) Read(r io.Reader, size int, resumed func()) (*Buffer, error) {
	if size <= SmallFrame {
		frame, err := ReadFrameBody(r, size)
		if err == nil {
			b.Hold(size)
		}
		return frame, err
	}
	m := &meter{budget: b, r: r, resumed: resumed}
	frame, err := readFrameBody(m, size, m.take)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.partial -= m.counted
	if err == nil {
		b.Hold(size)
	}
	if m.overdraws {
		b.overdrawn = false
	}
	if m.overdraws || err != nil {
		b.changed.Broadcast()
	}
	return frame, err
}

// Hold charges size bytes without waiting.
func (b *Budget) Hold(size int) { b.whole.Add(int64(size)) }

// Release gives back what Read or Hold charged.
func (b *Budget) Release(size int) {
	b.whole.Add(-int64(size))
	if b.waiting.Load() > 0 {
		b.mu.Lock()
		b.changed.Broadcast()
		b.mu.Unlock()
	}
}

// Close ends every Read that waits for room with errBudgetClosed.
func (b *Budget) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	b.changed.Broadcast()
}

// meter charges one frame to the budget as it is read.
type meter struct {
	budget    *Budget
	r         io.Reader
	resumed   func()
	counted   int64
	overdraws bool
}

// take waits until there is room for a buffer.
func (m *meter) take(bytes int) error {
	b := m.budget
	waited := false
	b.mu.Lock()
	b.waiting.Add(1)
	for !m.overdraws && !b.closed && b.whole.Load()+b.partial >= b.limit {
		if !b.overdrawn && b.HalfFree() {
			b.overdrawn, m.overdraws = true, true
		} else {
			b.changed.Wait()
			waited = true
		}
	}
	b.waiting.Add(-1)
	if bytes > firstChunk {
		b.partial, m.counted = b.partial+int64(bytes)-m.counted, int64(bytes)
	}
	closed := b.closed
	b.mu.Unlock()
	if closed {
		return errBudgetClosed
	}
	if waited {
		m.resumed()
	}
	return nil
}

// Read never waits for room, since what it reads into is taken already.
func (m *meter) Read(p []byte) (int, error) {
	n, err := m.r.Read(p)
	if m.counted < firstChunk {
		m.budget.mu.Lock()
		m.budget.partial += int64(n)
		m.budget.mu.Unlock()
		m.counted += int64(n)
	}
	return n, err
}
