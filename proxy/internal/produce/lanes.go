package produce

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/lanecache"
)

const (
	laneCacheBytes = 6 << 20
	// maxLaneReads leaves connections to a shared store for its commits, when many producers come back at once.
	maxLaneReads = 8
	// A read that the cache could stand in for gets fallbackAfter. Once one has failed, none is tried for fallbackFor.
	fallbackAfter = 500 * time.Millisecond
	fallbackFor   = 10 * time.Second
	// newestLanes is how many of the records that a listing finds are read, in case the store goes away.
	newestLanes = 8192
	// listingOverlap allows for the clocks of other sidecars, and for the time that their commits take.
	listingOverlap = 10 * time.Minute
)

// laneRecords reads lane records by key, through a cache.
type laneRecords struct {
	*lanecache.Cache
	store    store.Custody
	slots    chan struct{} // one for each read under way
	failedAt atomic.Pointer[time.Time]
	changed  chan struct{} // others may have written records since the last listing
}

func newLaneRecords(custody store.Custody) *laneRecords {
	return &laneRecords{
		Cache: lanecache.New(laneCacheBytes), store: custody,
		slots: make(chan struct{}, maxLaneReads), changed: make(chan struct{}, 1),
	}
}

// Issued says that a client has just been given this producer ID, whose lanes therefore need no read.
func (e *Engine) Issued(producerID int64) { e.lanes.Issued(producerID) }

func (h *host) CachedLane(key store.LaneKey) (*store.Lane, bool) {
	return h.engine.lanes.Get(key, time.Now())
}

func (h *host) ReadLane(key store.LaneKey, done func(*store.Lane, error)) {
	h.background(func(ctx context.Context) func() {
		record, err := h.engine.lanes.read(ctx, key)
		if err != nil && ctx.Err() == nil {
			h.engine.log.Warn("cannot read a producer's lane record, so its writes get a retriable error",
				"topic", key.Partition.Topic, "partition", key.Partition.Index, "error", err)
		}
		return func() { done(record, err) }
	})
}

// read returns a lane's record, or nil. If a shared store is away or slow, it goes by the last listing where that tells.
func (r *laneRecords) read(ctx context.Context, key store.LaneKey) (*store.Lane, error) {
	listed, canFallBack := r.Fallback(key)
	timeout := storeTimeout
	if canFallBack {
		if r.away() {
			return r.Read(key, listed, time.Now()), nil
		}
		timeout = fallbackAfter
	} else if !r.store.Leased() { // the connection's other partitions wait for this response
		timeout = fallbackAfter
	}
	record, err := r.readStore(ctx, key, timeout)
	if err != nil {
		r.failedAt.Store(new(time.Now()))
		if !canFallBack {
			return nil, err
		}
		record = listed
	}
	return r.Read(key, record, time.Now()), nil
}

// away reports whether a read would be likely to fail.
func (r *laneRecords) away() bool {
	failedAt := r.failedAt.Load()
	return !r.store.Leased() || failedAt != nil && time.Since(*failedAt) < fallbackFor
}

// neverReached reports whether a shared store is away, and has been since before it could be listed.
func (r *laneRecords) neverReached() bool {
	return r.store.Moves() != nil && !r.EverListed() && r.away()
}

func (r *laneRecords) readStore(ctx context.Context, key store.LaneKey, timeout time.Duration) (*store.Lane, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	keys := []store.LaneKey{key}
	if key.Principal != "" { // a producer may have begun before clients acted as themselves, and must keep its mark
		keys = append(keys, store.LaneKey{Partition: key.Partition, Scope: key.Scope, ProducerID: key.ProducerID})
	}
	found, err := r.store.Lanes(ctx, keys)
	if len(found) == 0 {
		return nil, err
	}
	found[0].Key = key
	return &found[0], err
}

// listAgain asks keepListed for another listing.
func (r *laneRecords) listAgain() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// keepListed lists the keys of a shared store's records: all of them once, and then those that have changed whenever it is
// asked to. It calls underWay, perhaps more than once, when a listing has ended or has turned out to be long.
func (e *Engine) keepListed(underWay func()) {
	var since time.Time
	for {
		var retry <-chan time.Time
		began := time.Now()
		err := e.lanes.list(e.ctx, since, underWay)
		underWay()
		if err == nil {
			since = began.Add(-listingOverlap)
		} else if e.ctx.Err() == nil {
			e.log.Warn("cannot list the store's lane records; trying again", "error", err)
			retry = time.After(time.Second)
		}
		select {
		case <-e.ctx.Done():
			return
		case <-e.lanes.changed:
		case <-retry:
		}
	}
}

func (r *laneRecords) list(ctx context.Context, since time.Time, long func()) error {
	var newest []store.LaneKey
	err := r.store.LaneKeys(ctx, since, func(keys []store.LaneKey) error {
		if len(newest) > 0 {
			long()
		}
		newest = append(newest, keys...)
		newest = slices.Delete(newest, 0, max(len(newest)-newestLanes, 0))
		return r.refresh(ctx, r.Listed(keys))
	})
	if err != nil {
		return err
	}
	if err := r.refresh(ctx, newest); err != nil {
		return err
	}
	r.EndListing()
	r.failedAt.Store(nil)
	return nil
}

func (r *laneRecords) refresh(ctx context.Context, keys []store.LaneKey) error {
	const atOnce = 256
	for some := range slices.Chunk(keys, atOnce) {
		records, err := r.store.Lanes(ctx, some)
		if err != nil {
			return err
		}
		r.Refresh(records)
	}
	return nil
}
