package controller

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

var errStopped = errors.New("the broker is stopping")

// watched is a value that can be read without a lock, and waited for. Set it before use.
type watched[T any] struct {
	mu      sync.Mutex // orders setters
	current atomic.Pointer[version[T]]
}

type version[T any] struct {
	value    T
	replaced chan struct{}
}

func (w *watched[T]) get() T { return w.current.Load().value }

func (w *watched[T]) set(value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if old := w.current.Swap(&version[T]{value, make(chan struct{})}); old != nil {
		close(old.replaced)
	}
}

// await returns the first value that ok accepts, unless ctx or the owner's life ends first.
func (w *watched[T]) await(ctx, life context.Context, ok func(T) bool) (T, error) {
	for {
		v := w.current.Load()
		if life.Err() != nil {
			return v.value, errStopped
		}
		if ok(v.value) {
			return v.value, nil
		}
		select {
		case <-v.replaced:
		case <-life.Done():
		case <-ctx.Done():
			return v.value, ctx.Err()
		}
	}
}

// pause waits for d, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
