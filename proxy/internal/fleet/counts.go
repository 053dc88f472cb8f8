package fleet

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/dlq"
)

const (
	maxCounts = 1024
	countLife = time.Hour
)

var errCountUnknown = fmt.Errorf("%w: the console no longer knows which records were counted; look at them again", dlq.ErrBadRequest)

// bounds has the newest batch that each store counted, by the store's ID. A store that is absent was not counted.
type bounds map[string]dlq.SourceID

// counts stand behind the fleet's "through". One bound would not do for all stores: each has its own clock, and
// one that did not respond to the count must be left alone, although it responds again by the time of the purge.
type counts struct {
	mu   sync.Mutex
	kept []*count // oldest first
}

type count struct {
	id      dlq.SourceID // random
	made    time.Time
	bounds  bounds
	planned bool // somebody may be about to confirm it, so it goes last
}

func (c *counts) add(b bounds) dlq.SourceID {
	fresh := &count{made: time.Now(), bounds: b}
	_, _ = rand.Read(fresh.id[:]) // it never fails
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = slices.DeleteFunc(c.kept, func(old *count) bool { return time.Since(old.made) > countLife })
	if len(c.kept) == maxCounts {
		i := max(0, slices.IndexFunc(c.kept, func(old *count) bool { return !old.planned }))
		c.kept = slices.Delete(c.kept, i, i+1)
	}
	c.kept = append(c.kept, fresh)
	return fresh.id
}

// with runs use under the lock.
func (c *counts) with(id dlq.SourceID, use func(*count)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.kept, func(one *count) bool { return one.id == id })
	if i < 0 {
		return errCountUnknown
	}
	use(c.kept[i])
	return nil
}

func (c *counts) get(id dlq.SourceID) (b bounds, err error) {
	err = c.with(id, func(found *count) { b = maps.Clone(found.bounds) })
	return b, err
}

// keepOnly narrows a count to the stores that a dry run has shown.
func (c *counts) keepOnly(id dlq.SourceID, shown map[string]bool) error {
	return c.with(id, func(found *count) {
		found.planned = true
		maps.DeleteFunc(found.bounds, func(store string, _ dlq.SourceID) bool { return !shown[store] })
	})
}
