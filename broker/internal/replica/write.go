package replica

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// goal is what has to happen to a Write's offsets before it succeeds.
type goal int8

const (
	replicated goal = iota // committed, with enough replicas in sync: acks=all
	onLeader               // in the leader's log, and synced if the topic asks for that
	committed              // below the high watermark
	deleted                // gone from every live replica
)

// Write is a change that the leader has made and that may not be committed yet.
type Write struct {
	BaseOffset, LastOffset int64
	LogStartOffset         int64
	LogAppendTime          int64 // -1 unless the topic stamps its records

	goal     goal
	deadline time.Time

	// Both are set under the partition's lock: done before the Write is returned, and err before done is closed.
	done chan struct{} // nil if the Write was finished at once
	err  error
}

// Finished reports whether Wait would return at once.
func (w *Write) Finished() bool {
	if w.done == nil {
		return true
	}
	select {
	case <-w.done:
		return true
	default:
		return false
	}
}

// Wait returns nil once the batch is committed. After an error it may be committed all the same.
func (w *Write) Wait(ctx context.Context) error {
	if w.Finished() {
		return w.err
	}
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// await lets w wait for its goal. The lock is held, and this broker leads.
func (p *partition) await(w *Write) {
	p.writes = append(p.writes, w)
	p.advanceHighWatermark()
	if n := len(p.writes); n > 0 && p.writes[n-1] == w {
		w.done = make(chan struct{})
	}
}

// finishWrites completes the writes that check picks. The lock is held.
func (p *partition) finishWrites(check func(*Write) (finished bool, err error)) {
	p.writes = slices.DeleteFunc(p.writes, func(w *Write) bool {
		finished, err := check(w)
		if finished {
			w.err = err
			if w.done != nil {
				close(w.done)
			}
		}
		return finished
	})
}

func (p *partition) failWrites(err error) {
	p.finishWrites(func(*Write) (bool, error) { return true, err })
}

// appendAsLeader puts a validated batch in the leader's log.
func (p *partition) appendAsLeader(now time.Time, batch log.Prepared, leaderEpoch int32, g goal, timeout time.Duration) (*Write, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.checkLeader(leaderEpoch) != nil {
		return nil, kerr.NotLeaderForPartition
	}
	if inSync := p.lead.inSync(); g == replicated && inSync < p.requiredISR {
		return nil, meta.Errorf(kerr.NotEnoughReplicas,
			"%s has %d replicas in sync, and min.insync.replicas asks for %d", p.name, inSync, p.requiredISR)
	}
	before := p.log.Offsets()
	p.lead.appending(now, before.End)
	appended, err := p.log.Append(batch, p.leaderEpoch, now)
	if err != nil {
		if Code(err) == kerr.KafkaStorageError.Code {
			p.diskRefused(now, p.leaderEpoch)
		}
		p.manager.storageFailed(p, p.log, err)
		return nil, err
	}
	if !appended.Duplicate {
		p.resignation = nil
		p.traffic.recordsIn.Add(appended.LastOffset - appended.FirstOffset + 1)
		p.traffic.bytesIn.Add(int64(len(batch.Batch())))
		p.notify(true, false)
	}
	if appended.MustSync {
		p.requestSync(appended.LastOffset + 1)
	}
	w := &Write{
		BaseOffset: appended.FirstOffset, LastOffset: appended.LastOffset, LogAppendTime: appended.LogAppendTime,
		LogStartOffset: before.Start, goal: g, deadline: now.Add(timeout),
	}
	p.await(w)
	return w, nil
}

// requestSync keeps the leader's own copy from counting up to end until it is synced. Appends go on meanwhile,
// and share the next sync. The lock is held.
func (p *partition) requestSync(end int64) {
	p.mustSync = max(p.mustSync, end)
	if !p.syncing {
		p.syncing = true
		p.manager.spawn(p.sync)
	}
}

func (p *partition) sync() {
	err := p.log.Sync()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.syncing = false
	switch {
	case p.state() != stateLeader:
	case err != nil:
		p.manager.storageFailed(p, p.log, err)
		p.failWrites(err)
	default:
		if p.log.Offsets().Synced < p.mustSync {
			p.requestSync(p.mustSync)
		}
		p.advanceHighWatermark()
	}
}
