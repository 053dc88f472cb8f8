package poison

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// ObserveRequest learns what becomes of a member, before the coordinator does. So the counts are in the store
// before the member's partitions can start elsewhere, perhaps behind another sidecar.
func (w *Watcher) ObserveRequest(ctx context.Context, client policy.Client, req kmsg.Request) {
	if group, ok := groupOf(req); !ok || !w.mayConsume(ctx, client, group) {
		return
	}
	switch req := req.(type) {
	case *kmsg.HeartbeatRequest:
		w.setStable(req.Group, req.MemberID, false) // until its response says otherwise
	case *kmsg.JoinGroupRequest:
		if req.MemberID == "" {
			w.rebalanceBegins(req.Group)
			return
		}
		w.mu.Lock()
		failed := w.rejoins.afterFailure(req)
		w.mu.Unlock()
		w.setStable(req.Group, req.MemberID, false)
		change := (*group).survive
		if failed {
			change = (*group).fail
		}
		w.changeMember(ctx, w.enrol(client, req.Group, nil), req.MemberID, change)
	case *kmsg.LeaveGroupRequest:
		w.leave(ctx, req.Group, req.MemberID)
		for _, m := range req.Members {
			w.leave(ctx, req.Group, m.MemberID)
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		if req.MemberEpoch < 0 {
			w.leave(ctx, req.Group, req.MemberID)
		} else if req.MemberEpoch == 0 {
			w.rebalanceBegins(req.Group)
		}
	}
}

func (w *Watcher) rebalanceBegins(name string) {
	w.mu.Lock()
	g := w.groups[name]
	w.mu.Unlock()
	if g != nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.overlap()
	}
}

func (w *Watcher) setStable(group, member string, stable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.rejoins.setStable(time.Now(), group, member, stable)
}

func (w *Watcher) leave(ctx context.Context, name, member string) {
	w.mu.Lock()
	delete(w.rejoins, memberKey{name, member})
	g := w.groups[name]
	w.mu.Unlock()
	w.changeMember(ctx, g, member, (*group).leave)
}

// observeMembers learns of a member's rebalances and partitions, before the member does.
func (w View) observeMembers(ctx context.Context, client policy.Client, req kmsg.Request, resp kmsg.Response) {
	switch req := req.(type) {
	case *kmsg.HeartbeatRequest:
		if resp, ok := resp.(*kmsg.HeartbeatResponse); ok && resp.ErrorCode == 0 {
			w.grant(client, req.Group)
			w.enrol(client, req.Group, nil)
			w.setStable(req.Group, req.MemberID, true)
		} else if ok && resp.ErrorCode == kerr.RebalanceInProgress.Code {
			w.rebalanceBegins(req.Group)
		}
	case *kmsg.OffsetCommitRequest:
		if resp, ok := resp.(*kmsg.OffsetCommitResponse); ok && refusesAny(resp) && w.mayConsume(ctx, client, req.Group) {
			w.setStable(req.Group, req.MemberID, false)
		}
	case *kmsg.JoinGroupRequest:
		if resp, ok := resp.(*kmsg.JoinGroupResponse); ok && resp.ErrorCode == 0 {
			w.mu.Lock()
			w.rejoins.joined(time.Now(), req, resp.MemberID)
			w.mu.Unlock()
		}
	case *kmsg.SyncGroupRequest:
		if resp, ok := resp.(*kmsg.SyncGroupResponse); ok && resp.ErrorCode == 0 {
			w.assign(ctx, client, req.Group, req.MemberID, w.syncedPartitions(resp), true)
		}
	case *kmsg.ConsumerGroupHeartbeatRequest:
		if resp, ok := resp.(*kmsg.ConsumerGroupHeartbeatResponse); ok && resp.ErrorCode == 0 && req.MemberEpoch >= 0 {
			w.observeConsumerHeartbeat(ctx, client, req, resp)
		}
	}
}

func refusesAny(resp *kmsg.OffsetCommitResponse) bool {
	return slices.ContainsFunc(resp.Topics, func(t kmsg.OffsetCommitResponseTopic) bool {
		return slices.ContainsFunc(t.Partitions, func(p kmsg.OffsetCommitResponseTopicPartition) bool { return p.ErrorCode != 0 })
	})
}

func (w View) syncedPartitions(resp *kmsg.SyncGroupResponse) (partitions []position) {
	var assignment kmsg.ConsumerMemberAssignment
	if assignment.ReadFrom(resp.MemberAssignment) != nil {
		return nil // it has none, or is no consumer
	}
	for _, t := range assignment.Topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, position{topic: w.topic(t.Topic, [16]byte{}), index: index})
		}
	}
	return partitions
}

// observeConsumerHeartbeat is for KIP-848, where a member sees a rebalance as a new epoch or a new assignment.
func (w View) observeConsumerHeartbeat(ctx context.Context, client policy.Client, req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) {
	member, rebalanced := req.MemberID, resp.MemberEpoch != req.MemberEpoch
	if resp.MemberID != nil {
		member = *resp.MemberID
	}
	if resp.Assignment == nil {
		if g := w.enrol(client, req.Group, nil); rebalanced {
			w.changeMember(ctx, g, member, (*group).survive)
		}
		return
	}
	var partitions []position
	for _, t := range resp.Assignment.Topics {
		for _, index := range t.Partitions {
			partitions = append(partitions, position{topic: w.topic("", t.TopicID), index: index})
		}
	}
	w.assign(ctx, client, req.Group, member, partitions, rebalanced)
}

// assign records a member's partitions. Other ones than before mean a rebalance.
func (w *Watcher) assign(ctx context.Context, client policy.Client, name, member string, assigned []position, rebalanced bool) {
	assigned = slices.DeleteFunc(assigned, func(at position) bool { return !at.exists() })
	w.changeMember(ctx, w.enrol(client, name, assigned), member, func(g *group, member string) {
		var partitions []*partition
		for _, at := range assigned {
			if rule := w.consumerRule(client, at.topic); rule != nil && rule.Consumer.Watches(name) {
				partitions = append(partitions, g.partition(store.Partition{Topic: at.topic.Name, Index: at.index}, scopeOf(at.topic)))
			}
		}
		if rebalanced || !g.owns(member, partitions) {
			g.survive(member)
		}
		g.assign(member, partitions)
	})
}

// changeMember applies a member's event to its group, which is nil if nobody watches it.
func (w *Watcher) changeMember(ctx context.Context, g *watched, member string, change func(g *group, member string)) {
	if g == nil || member == "" {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	var held []*partition
	for _, p := range g.partitions {
		if p.holds(member) && !p.changed {
			held = append(held, p)
		}
	}
	// Another sidecar may have counted on since.
	if !g.loaded || len(held) > 0 && w.Store.Moves() != nil {
		if stored := w.load(ctx, g); stored != nil {
			for _, p := range held {
				g.restore(p, stored.tallyOf(p))
			}
		}
	}
	change(g.group, member)
	w.save(ctx, g)
	g.wake()
}
