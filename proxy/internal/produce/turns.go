package produce

import (
	"context"
	"sync"
)

// turns bounds how much of some work is under way at each broker, so that one that is slow holds up no other.
type turns struct {
	limit int

	mu       sync.Mutex
	byBroker map[int32]chan struct{} // a token for each turn that is taken
}

func newTurns(limit int) *turns { return &turns{limit: limit, byBroker: map[int32]chan struct{}{}} }

func (t *turns) at(broker int32) chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byBroker[broker] == nil {
		t.byBroker[broker] = make(chan struct{}, t.limit)
	}
	return t.byBroker[broker]
}

func (t *turns) take(ctx context.Context, broker int32) error {
	select {
	case t.at(broker) <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *turns) takeIfFree(broker int32) bool {
	select {
	case t.at(broker) <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t *turns) give(broker int32) { <-t.at(broker) }
