package app

import (
	"context"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/admin"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/upstream"
	"github.com/weirmq/weir/proxy"
)

// delivery is the sidecar as a replay sees it.
type delivery struct {
	*proxy.Proxy
	cluster *upstream.Cluster
}

func (d delivery) Obstacle(p store.Partition) string {
	for _, status := range d.Status() {
		if status.Partition == p && status.Trouble != "" {
			return status.Trouble
		}
	}
	if err := d.cluster.Health(); err != nil {
		return err.Error()
	}
	return ""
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

func (s *sidecar) status(started time.Time) admin.Status {
	status := admin.Status{Started: started, Records: s.recordCounts(), Cluster: clusterStatus(s.cluster), Breakers: []admin.Breaker{}}
	for _, p := range s.proxy.Status() {
		if p.Breaker != "closed" {
			status.Breakers = append(status.Breakers, admin.Breaker{
				Topic: p.Partition.Topic, Partition: p.Partition.Index, State: strings.ReplaceAll(p.Breaker, "_", "-"), Error: p.Trouble,
			})
		}
	}
	status.Partitions = s.cluster.ActivePartitions()
	return status
}

// recordCounts adds up the metrics, so that the console and a dashboard always agree.
func (s *sidecar) recordCounts() (counts admin.RecordCounts) {
	totals := map[string]*int64{
		"weir_delivered_records_total": &counts.Delivered, "weir_retried_records_total": &counts.Retried,
		"weir_duplicate_records_total": &counts.Deduplicated,
		"weir_queued_records_total":    &counts.Stored, "weir_dead_letter_records_total": &counts.Stored,
	}
	families, _ := s.proxyMetrics.Gather() // what could be gathered is still returned
	for _, family := range families {
		if total := totals[family.GetName()]; total != nil {
			for _, metric := range family.GetMetric() {
				*total += int64(metric.GetCounter().GetValue())
			}
		}
	}
	return counts
}

func clusterStatus(cluster *upstream.Cluster) admin.ClusterStatus {
	status := admin.ClusterStatus{ID: cluster.ID(), Brokers: []admin.BrokerStatus{}}
	if err := cluster.Health(); err != nil {
		status.Error = err.Error()
	}
	for _, b := range cluster.Brokers() {
		status.Brokers = append(status.Brokers, admin.BrokerStatus{ID: b.ID, Address: b.Addr(), Live: b.Live && status.Error == ""})
	}
	for _, topic := range cluster.Topics() {
		status.Topics++
		for _, p := range topic.Partitions {
			if p.Leader == upstream.NoLeader {
				status.Leaderless++
			}
		}
	}
	return status
}
