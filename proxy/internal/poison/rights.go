package poison

import (
	"context"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
)

const (
	// rightLife is how long the cluster's word stands that a principal may read as a group. Each heartbeat renews it.
	rightLife    = 30 * time.Second
	rightTimeout = 2 * time.Second
)

// rights has the time at which the cluster last let a principal act in a group. It holds at most maxMemberships.
type rights map[right]time.Time

type right struct{ principal, group string }

func (r rights) expire(now time.Time) {
	maps.DeleteFunc(r, func(_ right, granted time.Time) bool { return now.Sub(granted) > rightLife })
}

func (w *Watcher) grant(client policy.Client, group string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := right{client.Principal, group}
	if _, known := w.rights[key]; known || len(w.rights) < maxMemberships {
		w.rights[key] = time.Now()
	}
}

// mayConsume reports whether the cluster gives a client Read on a group. Only such a client may change the group's counts.
// A request is seen before the coordinator has authorised it, and a start takes no more than Describe.
//
// Any broker checks that right on a Heartbeat before it looks for the member, and one with no member changes nothing.
func (w *Watcher) mayConsume(ctx context.Context, client policy.Client, group string) bool {
	if !w.Principals.PerPrincipal() { // all clients have the same rights
		return true
	}
	w.mu.Lock()
	granted := w.rights[right{client.Principal, group}]
	w.mu.Unlock()
	if time.Since(granted) < rightLife {
		return true
	}
	cluster := w.Principals.For(client.Principal)
	if cluster.Health() != nil { // the request itself will reach no coordinator
		return false
	}
	ctx, cancel := context.WithTimeout(upstream.WithClientID(ctx, client.ID), rightTimeout)
	defer cancel()
	resp, err := cluster.Request(ctx, upstream.AnyBroker, &kmsg.HeartbeatRequest{Group: group, Generation: -1})
	if err != nil || resp.(*kmsg.HeartbeatResponse).ErrorCode == kerr.GroupAuthorizationFailed.Code {
		return false
	}
	w.grant(client, group)
	return true
}

// groupOf names the group of a request that is observed before its response.
func groupOf(req kmsg.Request) (group string, ok bool) {
	switch req := req.(type) {
	case *kmsg.HeartbeatRequest:
		return req.Group, true
	case *kmsg.JoinGroupRequest:
		return req.Group, true
	case *kmsg.LeaveGroupRequest:
		return req.Group, true
	case *kmsg.ConsumerGroupHeartbeatRequest:
		return req.Group, req.MemberEpoch <= 0
	}
	return "", false
}
