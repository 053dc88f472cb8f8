package proxy

import (
	"cmp"
	"os"
	"strings"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/admin"
)

func (s *Sidecar) status() admin.Status {
	status := admin.Status{Started: s.began, Cluster: clusterStatus(s.active()), Breakers: []admin.Breaker{}}
	for _, p := range s.server.Status() {
		if p.Breaker != "closed" {
			status.Breakers = append(status.Breakers, admin.Breaker{
				Topic: p.Partition.Topic, Partition: p.Partition.Index, State: strings.ReplaceAll(p.Breaker, "_", "-"), Error: p.Trouble,
			})
		}
	}
	status.Records, status.Dropped = s.recordCounts()
	reloads := s.reloader.Status()
	status.Policy = admin.PolicyStatus{Generation: reloads.Generation, Errors: reloads.Errors}
	status.Build, status.PolicyHash, status.BaselineHash, status.PolicyTeam = s.build(), reloads.Hash, reloads.BaselineHash, reloads.Team
	status.CustodyRefused = s.custodyRefusal()
	status.Partitions = s.active().ActivePartitions()
	status.HasStandby = s.standby != nil
	if s.standby != nil {
		status.Active = s.standby.State().Active().String()
	}
	status.Host, _ = os.Hostname() // the address tells sidecars apart too
	status.Service = cmp.Or(s.cfg.Service, s.cfg.Team)
	if status.Service == "" && s.cfg.Store.Namespace != config.Default().Store.Namespace {
		status.Service = s.cfg.Store.Namespace
	}
	return status
}

// recordCounts adds up the metrics, so that the console and a dashboard always agree.
func (s *Sidecar) recordCounts() (counts admin.RecordCounts, dropped []admin.Dropped) {
	totals := map[string]*int64{
		"weir_delivered_records_total": &counts.Delivered, "weir_retried_records_total": &counts.Retried,
		"weir_duplicate_records_total": &counts.Deduplicated,
		"weir_queued_records_total":    &counts.Stored, "weir_dead_letter_records_total": &counts.Stored,
	}
	families, _ := s.serverMetrics.Gather() // what could be gathered is still returned
	for _, family := range families {
		if total := totals[family.GetName()]; total != nil {
			for _, metric := range family.GetMetric() {
				*total += int64(metric.GetCounter().GetValue())
			}
		}
		if family.GetName() != "weir_dropped_records_total" {
			continue
		}
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			records := int64(metric.GetCounter().GetValue())
			dropped = append(dropped, admin.Dropped{Topic: labels["topic"], Team: labels["team"], Reason: labels["reason"], Records: records})
		}
	}
	return counts, dropped
}

func clusterStatus(cluster *upstream.Cluster) admin.ClusterStatus {
	status := admin.ClusterStatus{ID: cluster.ID(), Brokers: []admin.BrokerStatus{}}
	if err := cluster.Health(); err != nil {
		status.Error = err.Error()
	}
	for _, seed := range cluster.OtherClusters() {
		status.Others = append(status.Others, admin.OtherCluster{Address: seed.Addr, ClusterID: seed.ClusterID})
	}
	for _, b := range cluster.Brokers() {
		status.Brokers = append(status.Brokers, admin.BrokerStatus{ID: b.ID, Address: b.Addr(), Live: cluster.BrokerUp(b)})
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
