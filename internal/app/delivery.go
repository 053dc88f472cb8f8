package app

import (
	"cmp"
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/upstream"
	"github.com/weirmq/weir/proxy"
)

// delivery is the sidecar as a replay sees it.
type delivery struct {
	*proxy.Proxy
	cluster *upstream.Cluster
}

func (d delivery) Obstacles() func(store.Partition) string {
	troubles, outage := map[store.Partition]string{}, ""
	for _, status := range d.Status() {
		troubles[status.Partition] = status.Trouble
	}
	if err := d.cluster.Health(); err != nil {
		outage = err.Error()
	}
	return func(p store.Partition) string { return cmp.Or(troubles[p], outage) }
}

func (d delivery) Topic(ctx context.Context, name string) (dlq.TopicFacts, error) {
	topic, err := d.cluster.Resolve(ctx, name, [16]byte{})
	if err != nil {
		return dlq.TopicFacts{}, err
	}
	const cleanup = "cleanup.policy"
	answer, err := d.cluster.Request(ctx, upstream.AnyBroker, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{cleanup}},
	}})
	if err != nil {
		return dlq.TopicFacts{}, err
	}
	facts := dlq.TopicFacts{Partitions: int32(len(topic.Partitions))}
	for _, resource := range answer.(*kmsg.DescribeConfigsResponse).Resources {
		facts.Unknown = kerr.ErrorForCode(resource.ErrorCode)
		for _, config := range resource.Configs {
			facts.Compacted = facts.Compacted || (config.Name == cleanup && config.Value != nil && strings.Contains(*config.Value, "compact"))
		}
	}
	return facts, nil
}
