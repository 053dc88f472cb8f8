package failover

import (
	"cmp"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/proxy/internal/standby"
)

var (
	activeDesc   = prometheus.NewDesc("weir_failover_active", "1 for the cluster that this sidecar uses, and 0 for the other.", []string{"cluster"}, nil)
	upDesc       = prometheus.NewDesc("weir_failover_cluster_up", "1 if the sidecar can read a cluster's decisions.", []string{"cluster"}, nil)
	decisionDesc = prometheus.NewDesc("weir_failover_decision", "The number of the decision that this sidecar follows.", []string{"fleet", "by", "planned"}, nil)
	pausedDesc   = prometheus.NewDesc("weir_failover_paused", "1 while a planned switch has the fleet spool.", nil, nil)
	inDoubtDesc  = prometheus.NewDesc("weir_failover_in_doubt_records", "Stored records that the cluster which was left may have. Sidecars that share a store count the same ones.", nil, nil)
	onBothDesc   = prometheus.NewDesc("weir_failover_on_both_records_total", "Records that went to the active cluster although the one that was left may have them.", nil, nil)
	heldDesc     = prometheus.NewDesc("weir_failover_held_consumers", "Consumers' partitions that are held, since their positions are of the other cluster.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Service) Describe(to chan<- *prometheus.Desc) { prometheus.DescribeByCollect(s, to) }

// Collect implements prometheus.Collector. It asks neither cluster.
func (s *Service) Collect(to chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
			to <- metric
		}
	}
	state := s.Switch.State()
	for _, side := range standby.Sides {
		gauge(activeDesc, oneIf(state.Active() == side), side.String())
		gauge(upDesc, oneIf(s.Switch.Trouble(side) == nil), side.String())
	}
	gauge(decisionDesc, float64(state.Number), cmp.Or(s.Switch.Cluster(standby.Primary).ID(), state.PrimaryID), state.By, strconv.FormatBool(state.Planned))
	gauge(pausedDesc, oneIf(state.Hold != nil))
	gauge(inDoubtDesc, float64(s.InDoubt()))
	to <- prometheus.MustNewConstMetric(onBothDesc, prometheus.CounterValue, float64(s.OnBoth()))
	gauge(heldDesc, float64(len(s.Held())))
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
