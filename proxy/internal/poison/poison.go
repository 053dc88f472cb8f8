package poison

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/principal"
)

// Options are a Watcher's parts. Metrics is optional.
type Options struct {
	Principals *principal.Registry
	Store      store.Store
	Announcer  *announce.Announcer
	Policies   *policy.Holder
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
}

// Watcher watches the groups that rules name. It is safe for concurrent use.
type Watcher struct {
	Options
	log     *slog.Logger
	metrics *metrics
	policy  atomic.Pointer[policyUse]
	shares  *shares

	mu      sync.Mutex // never held together with a watched group's
	roster  roster
	rejoins rejoins
	rights  rights
	groups  map[string]*watched
}

// policyUse remembers whether a set of policies watches any group.
type policyUse struct {
	set     *policy.Set
	watches bool
}

// watched is a group with what the Watcher needs to store it and to wait on it.
type watched struct {
	// mu is held while the store is read or written, so that it sees the changes in order.
	mu sync.Mutex
	*group
	loaded  bool
	retryAt time.Time // of the store, after a failure
	// moved is closed and replaced when a withheld record may have become due.
	moved chan struct{}
}

func (g *watched) wake() {
	close(g.moved)
	g.moved = make(chan struct{})
}

// New returns a Watcher. Run keeps it tidy.
func New(o Options) *Watcher {
	w := &Watcher{Options: o, log: logx.Limited(o.Logger), groups: map[string]*watched{}, rejoins: rejoins{}, rights: rights{}, shares: newShares()}
	w.roster.byClient = map[policy.Client]map[string]*membership{}
	w.metrics = newMetrics(w)
	if o.Metrics != nil {
		o.Metrics.MustRegister(w.metrics)
	}
	return w
}

// Run writes share groups' copies, and forgets the clients and counts that have fallen out of use, until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { w.writeCopies(ctx) })
	running.Go(func() { w.tendCopies(ctx) })
	const sweepEvery = 60
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for ticks := 0; ; ticks++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		w.mu.Lock()
		w.rejoins.expire(time.Now())
		w.rights.expire(time.Now())
		alive := w.roster.expire(time.Now())
		maps.DeleteFunc(w.groups, func(name string, _ *watched) bool { return !alive[name] })
		w.mu.Unlock()
		if ticks%sweepEvery == 0 {
			w.storeFailed(w.expireNotes(ctx))
		}
	}
}

// Follows reports whether the Watcher has any use for an API's requests.
func Follows(api kmsg.Key) bool {
	switch api {
	case kmsg.Fetch, kmsg.OffsetFetch, kmsg.OffsetCommit, kmsg.TxnOffsetCommit,
		kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.ConsumerGroupHeartbeat,
		kmsg.ShareFetch, kmsg.ShareAcknowledge:
		return true
	}
	return false
}

// Wants reports whether the Watcher needs to see this client's request of an API that it Follows.
// It costs little while no rule has a consumer key.
func (w *Watcher) Wants(client policy.Client, api kmsg.Key) bool {
	set, use := w.Policies.Load(), w.policy.Load()
	if use == nil || use.set != set {
		use = &policyUse{set, set.FirstRule(func(r *policy.Rule) bool { return r.Consumer != nil }) != nil}
		w.policy.Store(use)
	}
	if !use.watches || api != kmsg.Fetch {
		return use.watches
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roster.watches(client)
}

// View is a Watcher for requests that one cluster serves. What it counts is scoped by that cluster's ID and topic IDs,
// so an offset of the primary is never taken for the standby's.
type View struct {
	*Watcher
	cluster *upstream.Cluster
}

// On returns the View for a cluster. That must be the sidecar's own, which knows the topics of all principals.
func (w *Watcher) On(cluster *upstream.Cluster) View { return View{w, cluster} }

// ObserveResponse learns from the coordinator's response, before the client does.
func (w View) ObserveResponse(ctx context.Context, client policy.Client, req kmsg.Request, resp kmsg.Response) {
	w.observeMembers(ctx, client, req, resp)
	w.observeOffsets(ctx, client, req, resp)
}

// topic finds a topic that a request names either way.
func (w View) topic(name string, id [16]byte) *upstream.Topic {
	if name == "" {
		t, _ := w.cluster.TopicByID(id)
		return t
	}
	t, _ := w.cluster.Topic(name)
	return t
}

func scopeOf(t *upstream.Topic) store.Scope {
	return store.Scope{ClusterID: t.ClusterID, TopicID: t.ID}
}

// consumerRule returns the rule for a client and a topic, if it watches any group. A retry topic that has no such
// rule is watched under the one that writes to it, or a retry would block it for ever.
func (w *Watcher) consumerRule(client policy.Client, t *upstream.Topic) *policy.Rule {
	if t == nil {
		return nil
	}
	set := w.Policies.Load()
	if rule := set.Written(client, t.Name); rule != nil && rule.Consumer != nil {
		return rule
	}
	return set.RuleOfRetryTopic(client, t.Name)
}

// storeFailed reports an error of the store, if there is one.
func (w *Watcher) storeFailed(err error) {
	if err != nil {
		w.log.Warn("cannot keep the counts of consumers' deliveries in the store; a stuck group may be noticed late", "error", err)
	}
}
