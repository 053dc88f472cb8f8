package share

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// Request is a ShareFetch or a ShareAcknowledge.
type Request struct {
	Group, Member string
	SessionEpoch  int32
	Partitions    []Partition
	// Renewing is set if acknowledgements may renew locks.
	Renewing bool
	// MayRead is asked before each use of a topic.
	MayRead func(topic string) bool
	// Fetch is nil for a ShareAcknowledge.
	Fetch *Fetch
}

// Partition is one partition of a Request.
type Partition struct {
	ID               meta.PartitionID
	Acknowledgements []inflight.Acknowledgement
}

// Fetch is what a ShareFetch has besides. With a MaxRecords of 0 it acquires nothing.
type Fetch struct {
	Connection *Connection
	// HungUp reports whether the connection has been closed, which nobody reads while the fetch waits.
	HungUp                func() bool
	Forgotten             []meta.PartitionID
	MaxWait               time.Duration
	MinBytes, MaxBytes    int
	MaxRecords, BatchSize int64
	// RecordLimit forbids passing MaxRecords to end with a whole batch.
	RecordLimit bool
}

// Result is what the response will hold. Its records are still in their files, and must be released.
type Result struct {
	Err          *meta.Error
	LockDuration time.Duration
	Partitions   []*PartitionResult

	recalls []func()
}

// PartitionResult is one partition's share of a Result.
type PartitionResult struct {
	ID             meta.PartitionID
	Err            error
	AcknowledgeErr *meta.Error
	Records        log.Region
	Acquired       []inflight.Acquired
}

// Release lets go of the records.
func (r *Result) Release() {
	for _, p := range r.Partitions {
		p.Records.Release()
	}
}

// Recall makes the records available again, with this delivery not counted. It is for a response that was not sent whole.
func (r *Result) Recall() {
	for _, recall := range r.recalls {
		recall()
	}
}

// call is a request while it is served.
type call struct {
	*Request
	ctx      context.Context
	manager  *Manager
	session  *session
	settings meta.GroupConfig
	config   inflight.Config

	result Result
	byID   map[meta.PartitionID]*PartitionResult
	// changes are those that the next commit has to save.
	changes []*change
	changed map[*partition]*change
	// hungUp is set once the member is known to have gone.
	hungUp bool
}

// change is what a request has done to one share-partition and may not tell yet.
type change struct {
	partition *partition
	// acknowledgedTo is the owner that took the request's acknowledgements, if it had any.
	acknowledgedTo string
	delivery       delivery
}

// Serve handles a request. It blocks for as long as the fetch may wait, and until what it changed is committed.
func (m *Manager) Serve(ctx context.Context, req *Request) Result {
	s, err := m.sessionFor(req)
	if err != nil {
		if err.Code == kerr.ShareSessionLimitReached.Code {
			pause(ctx, req.Fetch.MaxWait) // as Kafka does, since clients ask again at once
		}
		return Result{Err: err}
	}
	c := &call{Request: req, ctx: ctx, manager: m, session: s, settings: m.settings(req.Group)}
	c.config = windowConfig(c.settings)
	c.byID, c.changed = map[meta.PartitionID]*PartitionResult{}, map[*partition]*change{}
	c.result.LockDuration = c.config.LockDuration

	releases := false
	for _, p := range req.Partitions {
		releases = releases || inflight.HasType(p.Acknowledgements, inflight.Release)
		if req.SessionEpoch == openingEpoch {
			c.resultFor(p.ID) // the first response names every partition
		}
		if len(p.Acknowledgements) > 0 {
			result := c.resultFor(p.ID)
			result.AcknowledgeErr = cmp.Or(result.AcknowledgeErr, c.acknowledge(p))
		}
	}
	failed := false
	if releases {
		// Meanwhile other members can take those records. This one would get them all back, and might use up their deliveries.
		_, failed = c.commit()
	}
	if req.Fetch != nil && req.SessionEpoch != closingEpoch {
		c.result.Err = s.update(req.Partitions, req.Fetch.Forgotten)
		if c.result.Err == nil && !failed && req.Fetch.MaxRecords > 0 {
			c.fetch()
		}
	}
	c.commit()
	if req.SessionEpoch == closingEpoch {
		m.close(s, true)
	}
	return c.result
}

func (m *Manager) sessionFor(req *Request) (*session, *meta.Error) {
	key := sessionKey{req.Group, req.Member}
	switch {
	case req.Group == "" || len(req.Group) > meta.MaxGroupID:
		return nil, meta.Errorf(kerr.InvalidRequest, "the group ID is empty, or longer than %d bytes", meta.MaxGroupID)
	case req.Member == "" || len(req.Member) > group.MaxShareMemberID:
		return nil, meta.Errorf(kerr.InvalidRequest, "the member ID is empty, or longer than %d bytes", group.MaxShareMemberID)
	case req.SessionEpoch != openingEpoch:
		return m.resume(key, req.SessionEpoch)
	case req.Fetch == nil:
		return nil, meta.Errorf(kerr.InvalidShareSessionEpoch, "only a ShareFetch opens a share session")
	}
	for _, p := range req.Partitions {
		if len(p.Acknowledgements) > 0 {
			return nil, meta.Errorf(kerr.InvalidRequest, "a request that opens a share session cannot acknowledge")
		}
	}
	return m.open(key, req.Fetch.Connection)
}

func (c *call) resultFor(id meta.PartitionID) *PartitionResult {
	result := c.byID[id]
	if result == nil {
		result = &PartitionResult{ID: id}
		c.byID[id], c.result.Partitions = result, append(c.result.Partitions, result)
	}
	return result
}

func (c *call) changeOf(p *partition) *change {
	found := c.changed[p]
	if found == nil {
		found = &change{partition: p}
		c.changed[p], c.changes = found, append(c.changes, found)
	}
	return found
}

func (c *call) acknowledge(asked Partition) *meta.Error {
	m := c.manager
	if err := m.authorize(asked.ID, c.MayRead); err != nil {
		return refusal(err)
	}
	if err := inflight.CheckAcknowledgements(asked.Acknowledgements, c.Renewing); err != nil {
		return err
	}
	if c.Renewing && !c.settings.ShareRenew && inflight.HasType(asked.Acknowledgements, inflight.Renew) {
		return meta.Errorf(kerr.InvalidRecordState, "the group may not renew locks: share.renew.acknowledge.enable is false")
	}
	p := m.find(c.Group, asked.ID)
	if p == nil || p.reader.Err() != nil {
		if _, err := m.options.Replicas.NewReader(asked.ID); err != nil {
			return refusal(err)
		}
		return errNoLocks
	}
	owner, err := p.acknowledge(c.Member, asked.Acknowledgements, c.config)
	if err == nil {
		ch := c.changeOf(p)
		ch.acknowledgedTo = cmp.Or(ch.acknowledgedTo, owner)
	}
	return err
}

func refusal(err error) *meta.Error {
	return &meta.Error{Code: replica.Code(err), Message: err.Error()}
}

// commit saves the call's changes, and enters in the result those that may now be told. It reports whether it has
// delivered records, and whether the coordinator has failed it.
func (c *call) commit() (delivered, failed bool) {
	changes := c.changes
	c.changes = nil
	clear(c.changed)
	snapshots := make([]*snapshot, len(changes))
	for i, ch := range changes {
		snapshots[i] = ch.partition.snapshot(ch.acknowledgedTo != "" || ch.delivery.Records > 0)
	}
	c.manager.save(c.ctx, c.Group, snapshots)
	if slices.ContainsFunc(changes, func(ch *change) bool { return ch.delivery.Records > 0 }) {
		c.hungUp = c.Fetch.HungUp()
	}
	for i, ch := range changes {
		p, saved := ch.partition, snapshots[i]
		failed = failed || saved != nil && saved.err != nil && saved.err != kerr.FencedStateEpoch
		if ch.acknowledgedTo != "" {
			result := c.resultFor(p.id)
			result.AcknowledgeErr = cmp.Or(result.AcknowledgeErr, saved.outcome(ch.acknowledgedTo))
			c.manager.dropIfUnused(p)
		}
		switch {
		case ch.delivery.Records == 0:
		case saved.outcome(ch.delivery.owner) != nil || !c.deliver(p, ch.delivery):
			p.takeBack(ch.delivery, c.config)
			c.manager.dropIfUnused(p)
		default:
			result := c.resultFor(p.id)
			result.Records, result.Acquired, delivered = ch.delivery.records, ch.delivery.Ranges, true
			c.result.recalls = append(c.result.recalls, func() { p.recall(c.Member, ch.delivery, c.config) })
			p.reader.CountSent(result.Records.Len())
			c.manager.metrics.delivered.Add(float64(ch.delivery.Records))
		}
	}
	return delivered, failed
}

// deliver holds the session's lock, so that a session that has closed leaves no locks behind.
func (c *call) deliver(p *partition, d delivery) bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return !c.hungUp && !c.session.closing && p.deliver(c.Member, d, c.config)
}

// outcome says whether a snapshot, which may be nil, has saved what was done under an owner.
func (s *snapshot) outcome(owner string) *meta.Error {
	switch {
	case s == nil || s.stored.Owner != owner || s.err == kerr.FencedStateEpoch:
		return meta.Errorf(kerr.NotLeaderForPartition, "another leader has the share-partition, or it was reset")
	case s.err != nil:
		return meta.Errorf(kerr.CoordinatorNotAvailable, "the group's coordinator has not confirmed the acknowledgements, which may still take effect")
	}
	return nil
}

// pause reports whether the time has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
