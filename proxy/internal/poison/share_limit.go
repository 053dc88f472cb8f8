package poison

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/announce"
)

const (
	// minDeliveryLimit is the lowest that a cluster allows, so a first delivery needs no question.
	minDeliveryLimit = 2
	// limitLife is how long the cluster's word on a limit stands, and silenceLife how long it is not asked after giving none.
	limitLife, silenceLife = time.Second, 30 * time.Second
	// shareAlertEvery spaces the alerts about one group.
	shareAlertEvery = time.Minute

	groupResource kmsg.ConfigResourceType = 32
)

// shareGroup is what is remembered of a watched share group whose records have come again.
type shareGroup struct {
	used time.Time // under shares.mu

	mu      sync.Mutex // held while the cluster is asked
	limit   int        // 0 if the cluster has not told it
	askAt   time.Time
	alerted time.Time
}

type shareGroupKey struct {
	cluster          *upstream.Cluster
	principal, group string
}

func (w View) shareGroup(client policy.Client, group string) *shareGroup {
	w.shares.mu.Lock()
	defer w.shares.mu.Unlock()
	key := shareGroupKey{w.cluster, client.Principal, group}
	if w.shares.groups[key] == nil {
		w.shares.groups[key] = &shareGroup{}
	}
	w.shares.groups[key].used = time.Now()
	return w.shares.groups[key]
}

// deliveryLimit returns the number of a group's last delivery. The rule's stands in if the cluster does not tell.
func (w View) deliveryLimit(ctx context.Context, client policy.Client, group string, rule *policy.Rule) int {
	g := w.shareGroup(client, group)
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().After(g.askAt) {
		ctx, cancel := context.WithTimeout(upstream.WithClientID(ctx, client.ID), rightTimeout)
		defer cancel()
		consumers := w.Principals.For(client.Principal)
		limit := askDeliveryLimit(ctx, consumers, group)
		if limit == 0 && consumers != w.cluster {
			limit = askDeliveryLimit(ctx, w.cluster, group)
		}
		g.askAt = time.Now().Add(silenceLife)
		if limit > 0 {
			g.limit, g.askAt = limit, time.Now().Add(limitLife)
		}
	}
	if g.limit == 0 {
		w.log.Warn("the cluster does not tell a share group's delivery limit, so max_deliveries stands in for it; make the two equal, or allow DescribeConfigs on the group",
			"group", group, "max_deliveries", rule.Consumer.MaxDeliveries)
		return rule.Consumer.MaxDeliveries
	}
	return g.limit
}

// askDeliveryLimit returns 0 if the cluster does not tell. Where groups have no such setting, the brokers' applies.
func askDeliveryLimit(ctx context.Context, cluster *upstream.Cluster, group string) int {
	limit, described := askSetting(ctx, cluster, upstream.AnyBroker, groupResource, group, "share.delivery.count.limit")
	brokers := cluster.Brokers() // which has the lost ones too
	if up := slices.IndexFunc(brokers, cluster.BrokerUp); described && limit == 0 && up >= 0 {
		id := brokers[up].ID
		limit, _ = askSetting(ctx, cluster, id, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(id)), "group.share.delivery.count.limit")
	}
	return limit
}

func askSetting(ctx context.Context, cluster *upstream.Cluster, broker int32, kind kmsg.ConfigResourceType, resource, name string) (value int, described bool) {
	resp, err := cluster.Request(ctx, broker, &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: resource, ConfigNames: []string{name}}},
	})
	if err != nil {
		return 0, false
	}
	for _, r := range resp.(*kmsg.DescribeConfigsResponse).Resources {
		described = r.ErrorCode == 0
		for _, config := range r.Configs {
			if config.Name == name && config.Value != nil {
				value, _ = strconv.Atoi(*config.Value) // anything else is no limit
			}
		}
	}
	return value, described
}

// alertOfLastDelivery is all that happens under a rule that keeps no dead letters. No consumer waits for its notice.
func (w View) alertOfLastDelivery(ctx context.Context, h holder, l lock, rule *policy.Rule) {
	if !l.final {
		return
	}
	g := w.shareGroup(h.client, h.group)
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.alerted) < shareAlertEvery {
		return
	}
	g.alerted = time.Now()
	w.log.Warn("a share group's record is on its last delivery, and its rule keeps no dead letter of it",
		"group", h.group, "topic", h.partition.Topic, "partition", h.partition.Index, "offset", l.first, "team", rule.Team, "deliveries", l.count)
	w.metrics.alerts.WithLabelValues(rule.Team, alertStuck).Inc()
	notes := announce.Notes(rule, announce.Event{
		Kind: alertStuck, Topic: h.partition.Topic, Time: time.Now().UTC(), Group: h.group, Partition: new(h.partition.Index), Offset: new(l.first),
	})
	if len(notes) > 0 {
		go func() { w.storeFailed(w.Store.Commit(ctx, &store.Tx{Notes: notes})) }()
	}
}
