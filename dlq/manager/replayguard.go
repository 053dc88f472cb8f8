package manager

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// keyLogLife is how long a keyLog is kept after its last use.
const keyLogLife = time.Minute

// ReplayGuard keeps a replay from writing an old value over a newer one. A sidecar has one: its commits go through
// it, to record what a replay will need to know, and its Manager and its outboxes both ask it. It is safe for concurrent use.
type ReplayGuard struct {
	store   store.Store
	cluster Cluster
	// principal is as whom it reads the cluster; "" is the sidecar itself.
	principal string
	clusterOf func(principal string) Cluster // nil under a shared credential

	mu sync.Mutex
	// others has the guards of principals, so that none goes by what another has read.
	others map[string]*ReplayGuard
	logs   map[store.Partition]*sharedKeyLog
	// counts has each topic's last partition count in the store.
	counts map[string]int32
	// endsDue is when to ask for a partition's end again, after the cluster did not say.
	endsDue time.Time
}

// sharedKeyLog lets a replay's checks, and then each of its batches, go on from where the last one stopped reading.
type sharedKeyLog struct {
	sync.Mutex
	log    *keyLog // nil until the topic is known
	expiry *time.Timer
}

// NewReplayGuard returns the guard for a store and the cluster that its records go to.
func NewReplayGuard(s store.Store, cluster Cluster) *ReplayGuard {
	return &ReplayGuard{store: s, cluster: cluster, logs: map[store.Partition]*sharedKeyLog{}, counts: map[string]int32{}}
}

// PerPrincipal makes each record's replay go as its principal. Call it before the guard is used.
func (g *ReplayGuard) PerPrincipal(clusterOf func(principal string) Cluster) {
	g.clusterOf, g.others = clusterOf, map[string]*ReplayGuard{}
}

// For returns the guard for a principal's outboxes.
func (g *ReplayGuard) For(principal string) *ReplayGuard {
	if g.clusterOf == nil || principal == "" {
		return g
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.others[principal] == nil {
		guard := NewReplayGuard(g.store, g.clusterOf(principal))
		guard.principal, g.others[principal] = principal, guard
	}
	return g.others[principal]
}

func (g *ReplayGuard) shared(p store.Partition) *sharedKeyLog {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.logs[p] == nil {
		g.logs[p] = &sharedKeyLog{expiry: time.AfterFunc(keyLogLife, func() { g.forget(p) })}
	}
	return g.logs[p]
}

// forget makes the next look at a partition start afresh.
func (g *ReplayGuard) forget(p store.Partition) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if shared := g.logs[p]; shared != nil {
		shared.expiry.Stop()
		delete(g.logs, p)
	}
}

// follow runs use on a partition's keyLog, which has the records' keys by then.
func (g *ReplayGuard) follow(ctx context.Context, p store.Partition, records []keyedRecord, use func(*keyLog) error) error {
	shared := g.shared(p)
	shared.Lock()
	defer shared.Unlock()
	shared.expiry.Stop()
	defer shared.expiry.Reset(keyLogLife)

	remembered, known := g.cluster.Remembered(p.Topic)
	if shared.log == nil || known && remembered.Scope != shared.log.topic.Scope {
		topic, err := g.cluster.Topic(ctx, p.Topic)
		if err := errors.Join(err, topic.Unknown); err != nil {
			return err
		}
		shared.log = newKeyLog(g.cluster, p, topic)
	}
	log := shared.log

	sources := make([]store.EntryID, len(records))
	for i := range records {
		sources[i] = sourceOf(records[i].id)
	}
	positions, err := readLogPositions(ctx, g.store, sources)
	if err != nil {
		return err
	}
	now := time.Now()
	for i := range records {
		record := &records[i]
		if record.consumedAt >= 0 {
			record.end = record.consumedAt + 1
		} else if at := positions[sourceOf(record.id)]; at != nil && at.Scope == log.topic.Scope && at.Partition == p {
			record.end = at.End
			for _, s := range at.Siblings {
				log.expectCopy(s.Digest, dlq.RecordID{Source: record.id.Source, Ordinal: s.Ordinal})
			}
			positions[sourceOf(record.id)].Siblings = nil // once for each source
		}
		log.follow(record, now)
	}
	return use(log)
}

// expect announces records that will be compared, so that the log is read once for all of them.
func (g *ReplayGuard) expect(ctx context.Context, p store.Partition, records []keyedRecord) error {
	return g.follow(ctx, p, records, func(*keyLog) error { return nil })
}

// compare returns a finding for each record, from the log as it is now. sending says that those without one are written next, in order.
func (g *ReplayGuard) compare(ctx context.Context, p store.Partition, records []keyedRecord, sending bool) ([]finding, error) {
	findings := make([]finding, len(records))
	err := g.follow(ctx, p, records, func(log *keyLog) error {
		if err := g.read(ctx, log); err != nil {
			return err
		}
		now, newest := time.Now(), map[uint64]dlq.RecordID{}
		for i := range records {
			record := &records[i]
			findings[i] = log.compare(record, now)
			if newest[record.key].Compare(record.id) > 0 {
				findings[i] = newerValue
			}
			if sending && findings[i].why == "" {
				newest[record.key] = record.id
				log.expectCopy(record.digest, record.id)
			}
		}
		return nil
	})
	return findings, err
}

func (g *ReplayGuard) read(ctx context.Context, log *keyLog) error {
	if !log.started {
		if err := g.expectEarlierReplays(ctx, log); err != nil {
			return err
		}
		if err := log.restart(ctx); err != nil {
			return err
		}
	}
	err := log.catchUp(ctx)
	if errors.Is(err, kerr.OffsetOutOfRange) {
		log.started = false
	}
	return err
}

// expectEarlierReplays finds the replays of the followed keys, in the history and in the outbox.
func (g *ReplayGuard) expectEarlierReplays(ctx context.Context, log *keyLog) error {
	replays := walk{filter: dlq.Filter{States: []string{dlq.StateReplayed, dlq.StateOutbox}}}
	manager := &Manager{store: g.store}
	return manager.walk(ctx, replays, func(step []*selection) error {
		var sent []*selection
		for _, s := range step {
			if s.Replay && s.Partition == log.reader.partition {
				sent = append(sent, s)
			}
		}
		sent, err := manager.load(ctx, sent)
		for _, s := range sent {
			s.decode()
			for i := range s.records {
				if r := &s.records[i]; log.keys[xxhash.Sum64(r.Key)] != nil {
					log.expectCopy(recordDigest(r), recordID(&s.Meta, i))
				}
			}
			s.records = nil
		}
		return err
	})
}

func unreadableLog(err error) string {
	return "the topic is compacted, and the sidecar cannot read it to look for newer values (" + describeFailure(err) +
		"); mend that, or use --overwrite-newer"
}
