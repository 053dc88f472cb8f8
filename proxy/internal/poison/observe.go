package poison

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// position is a group's offset in a partition, as a broker has just told or accepted it.
type position struct {
	topic  *upstream.Topic // nil if it is not known here
	index  int32
	offset int64
}

func (at position) exists() bool {
	return at.topic != nil && at.index >= 0 && int(at.index) < len(at.topic.Partitions)
}

// occasion is how a position came to be seen.
type occasion int

const (
	started occasion = iota
	committed
	committedInTransaction
	committedByNonMember
)

// observeOffsets learns of a group's offsets from a request and from its response.
func (w View) observeOffsets(ctx context.Context, client policy.Client, req kmsg.Request, resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.OffsetFetchResponse:
		if req, ok := req.(*kmsg.OffsetFetchRequest); ok {
			for group, positions := range w.fetchedOffsets(req, resp) {
				if w.mayConsume(ctx, client, group) {
					w.advance(ctx, client, group, started, positions)
				}
			}
		}
	case *kmsg.OffsetCommitResponse:
		if req, ok := req.(*kmsg.OffsetCommitRequest); ok {
			why := committed
			if req.Generation < 0 {
				why = committedByNonMember
			}
			w.advance(ctx, client, req.Group, why, w.committedOffsets(req, resp))
		}
	case *kmsg.TxnOffsetCommitResponse:
		if req, ok := req.(*kmsg.TxnOffsetCommitRequest); ok {
			w.advance(ctx, client, req.Group, committedInTransaction, w.transactionalOffsets(req, resp))
		}
	}
}

// fetchedOffsets leaves out a request for all of a group's offsets, which tools make and consumers do not.
func (w View) fetchedOffsets(req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) map[string][]position {
	byGroup := map[string][]position{}
	if len(req.Topics) > 0 && resp.ErrorCode == 0 {
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode == 0 {
					byGroup[req.Group] = append(byGroup[req.Group], position{w.topic(t.Topic, [16]byte{}), p.Partition, p.Offset})
				}
			}
		}
	}
	named := map[string]bool{}
	for _, g := range req.Groups {
		named[g.Group] = len(g.Topics) > 0
	}
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				if named[g.Group] && g.ErrorCode == 0 && p.ErrorCode == 0 {
					byGroup[g.Group] = append(byGroup[g.Group], position{w.topic(t.Topic, t.TopicID), p.Partition, p.Offset})
				}
			}
		}
	}
	return byGroup
}

// place names a partition as a request and its response both do.
type place struct {
	topic string
	id    [16]byte
	index int32
}

func (w View) committedOffsets(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) (positions []position) {
	accepted := map[place]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			accepted[place{t.Topic, t.TopicID, p.Partition}] = p.ErrorCode == 0
		}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if accepted[place{t.Topic, t.TopicID, p.Partition}] {
				positions = append(positions, position{w.topic(t.Topic, t.TopicID), p.Partition, p.Offset})
			}
		}
	}
	return positions
}

func (w View) transactionalOffsets(req *kmsg.TxnOffsetCommitRequest, resp *kmsg.TxnOffsetCommitResponse) (positions []position) {
	accepted := map[place]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			accepted[place{t.Topic, t.TopicID, p.Partition}] = p.ErrorCode == 0
		}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			if accepted[place{t.Topic, t.TopicID, p.Partition}] {
				positions = append(positions, position{w.topic(t.Topic, t.TopicID), p.Partition, p.Offset})
			}
		}
	}
	return positions
}

// enrol records that a client speaks for a group, and reads these partitions for it. It returns the group if a rule
// watches it, for this client or for another.
func (w *Watcher) enrol(client policy.Client, group string, positions []position) *watched {
	w.mu.Lock()
	defer w.mu.Unlock()
	m := w.roster.renew(time.Now(), client, group)
	if m == nil {
		w.log.Warn("too many pairs of client ID and group; no consumer is watched until there are fewer", "limit", maxMemberships)
		return nil
	}
	for _, at := range positions {
		if m.topics == nil {
			m.topics = map[string]bool{}
		}
		if rule := w.consumerRule(client, at.topic); rule != nil {
			m.topics[at.topic.Name] = true
			m.watched = m.watched || rule.Consumer.Watches(group)
		}
	}
	if m.watched && w.groups[group] == nil {
		w.groups[group] = &watched{group: newGroup(group), moved: make(chan struct{})}
	}
	return w.groups[group]
}

// advance applies a group's positions. A commit counts whoever sent it: a transaction's comes from the producer.
func (w *Watcher) advance(ctx context.Context, client policy.Client, group string, why occasion, positions []position) {
	if len(positions) == 0 {
		return
	}
	g := w.enrol(client, group, positions)
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var stored storedGroup
	if why == started || !g.loaded || why == committedByNonMember && !g.isReadBy(client) { // the partitions may have been with another sidecar since
		stored = w.load(ctx, g)
	}
	for _, at := range positions {
		if !at.exists() {
			continue
		}
		key, rule := store.Partition{Topic: at.topic.Name, Index: at.index}, w.consumerRule(client, at.topic)
		watchedHere := rule != nil && rule.Consumer.Watches(group)
		if !watchedHere && (why == started || g.partitions[key] == nil) {
			continue
		}
		p := g.partition(key, scopeOf(at.topic))
		byOperator := why == committedByNonMember && client != p.reader
		if why != started && !byOperator {
			g.commit(p, at.offset, why != committedInTransaction)
			continue
		}
		if stored != nil && !p.changed {
			g.restore(p, stored.tallyOf(p))
		}
		if why == started || p.rule == nil && watchedHere {
			p.rule = rule
		}
		// A start shows a reset that did not pass through here, or whose record could not be kept at the time.
		if p.skippedBy(at.offset) {
			kept := p.rule != nil && w.skip(ctx, g, p)
			if !kept && byOperator {
				continue
			}
		}
		if byOperator {
			g.commit(p, at.offset, true)
		} else {
			g.start(time.Now(), p, client, at.offset)
		}
	}
	w.save(ctx, g)
	g.wake()
}
