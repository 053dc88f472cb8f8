package redis

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
)

// order is the sidecar's side of waits.lua, which makes it queue behind the spools that were there when it took its lease.
//
// A wait ends by itself: a spool's owner delivers it, or its lease ends and the spool is adopted. What is left is an owner
// that lives and cannot deliver. Its fault must not spread, so a spool that stands still for two leases, while this
// sidecar could write to its partition, is overtaken.
type order struct {
	waiting  atomic.Bool // as of the last renewal
	writable atomic.Pointer[func(context.Context, store.OutboxKey) bool]
}

// A standstill is a spool ahead that has not changed, although its owner lives and the partition is writable.
type standstill struct {
	progress string
	since    time.Time
}

// SetProbe implements store.Custody.
func (s *Store) SetProbe(writable func(context.Context, store.OutboxKey) bool) {
	s.order.writable.Store(&writable)
}

func (s *Store) watchSpoolsAhead() {
	ticker := time.NewTicker(min(s.cfg.Redis.Lease/5, time.Second))
	defer ticker.Stop()
	var standing map[store.OutboxKey]standstill
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		standing = s.findStandstills(standing)
		for p, still := range standing {
			if time.Since(still.since) > 2*s.cfg.Redis.Lease {
				s.overtake(p)
			}
		}
	}
}

// findStandstills continues those of before that still hold. Any doubt ends one.
func (s *Store) findStandstills(before map[store.OutboxKey]standstill) map[store.OutboxKey]standstill {
	writable := s.order.writable.Load()
	if writable == nil || !s.order.waiting.Load() {
		return nil
	}
	reply, err := s.read(s.ctx, "spools_ahead", s.lease.grant.Load().owner)
	if err != nil {
		return nil
	}
	var mu sync.Mutex // guards standing
	var probes sync.WaitGroup
	standing := map[store.OutboxKey]standstill{}
	for pair := range slices.Chunk(reply, 2) {
		p, err := store.DecodeOutboxKey([]byte(pair[0]))
		if err != nil {
			continue
		}
		probes.Go(func() {
			if !(*writable)(s.ctx, p) {
				return
			}
			still := before[p]
			if still.progress != pair[1] {
				still = standstill{progress: pair[1], since: time.Now()}
			}
			mu.Lock()
			defer mu.Unlock()
			standing[p] = still
		})
	}
	probes.Wait()
	return standing
}

func (s *Store) overtake(p store.OutboxKey) {
	defer s.signalMove() // also if the response is lost
	err := s.server.exchange(s.ctx, s.keys[0], s.timeout, func(ctx context.Context, primary *goredis.Client) error {
		return overtakeScript.Run(ctx, primary, s.keys, s.outboxPrefix(p)).Err()
	})
	if err == nil {
		s.log.Warn("overtaking the spool of a sidecar that runs and delivers nothing, although the partition is writable; look at that sidecar's log",
			"topic", p.Partition.Topic, "partition", p.Partition.Index)
	}
}

// behind adds a spool of another sidecar to a backlog.
func behind(b store.Backlog) store.Backlog {
	b.Behind = true
	b.Entries++
	b.Live++
	return b
}

// putBehind does that for each of the waiting partitions, which may be named twice or have no backlog yet.
func putBehind(backlogs []store.Backlog, waiting []store.OutboxKey) []store.Backlog {
	index := map[store.OutboxKey]int{}
	for i, b := range backlogs {
		index[b.Key()] = i
	}
	for _, p := range waiting {
		i, listed := index[p]
		if !listed {
			i = len(backlogs)
			index[p] = i
			backlogs = append(backlogs, emptyBacklog(p))
		}
		if !backlogs[i].Behind {
			backlogs[i] = behind(backlogs[i])
		}
	}
	return backlogs
}
