package group

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	groupsDesc  = prometheus.NewDesc("weir_broker_groups", "Groups that this broker coordinates.", []string{"protocol", "state"}, nil)
	membersDesc = prometheus.NewDesc("weir_broker_group_members", "Members of those groups.", nil, nil)
	offsetsDesc = prometheus.NewDesc("weir_broker_group_offsets", "Committed offsets that those groups hold.", nil, nil)
	lagDesc     = prometheus.NewDesc("weir_broker_group_lag", "Offsets between a group's commits and the ends of a topic's partitions, summed.", []string{"group", "topic"}, nil)
	maxLagDesc  = prometheus.NewDesc("weir_broker_group_lag_max", "The same for the partition that is furthest behind.", []string{"group", "topic"}, nil)
	omittedDesc = prometheus.NewDesc("weir_broker_group_lag_omitted", "Pairs of group and topic whose lag is not shown: past the limit, or a partition's leader did not respond.", nil, nil)
)

// metrics counts events, and reads the rest from the shards at each scrape.
type metrics struct {
	coordinator *Coordinator
	commits     *prometheus.CounterVec
	rebalances  *prometheus.CounterVec
	loads       prometheus.Histogram
}

func newMetrics(c *Coordinator) *metrics {
	return &metrics{
		coordinator: c,
		commits: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_group_commits_total", Help: "Offsets that clients asked to commit.",
		}, []string{"result"}),
		rebalances: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_group_rebalances_total", Help: "New assignments.",
		}, []string{"protocol"}),
		loads: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_broker_group_load_seconds", Help: "Time to load one partition of the offsets topic.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}),
	}
}

func (m *metrics) countCommit(c *commit) {
	failed := 0
	for _, entry := range c.entries {
		if entry.err != nil {
			failed++
		}
	}
	m.commits.WithLabelValues("ok").Add(float64(len(c.entries) - failed))
	m.commits.WithLabelValues("failed").Add(float64(failed))
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(descs chan<- *prometheus.Desc) {
	m.commits.Describe(descs)
	m.rebalances.Describe(descs)
	m.loads.Describe(descs)
	for _, desc := range []*prometheus.Desc{groupsDesc, membersDesc, offsetsDesc, lagDesc, maxLagDesc, omittedDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.commits.Collect(out)
	m.rebalances.Collect(out)
	m.loads.Collect(out)
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}

	var (
		groups    = map[[2]string]int64{}
		members   int64
		positions []position
	)
	for _, partition := range m.coordinator.runtime.Partitions() {
		m.coordinator.runtime.Peek(partition, func(s *shard) {
			topics := s.topics()
			for _, g := range s.groups {
				listed := g.listing()
				groups[[2]string{listed.GroupType, listed.GroupState}]++
				members += int64(g.memberCount())
				label := strings.ToValidUTF8(g.id, "\ufffd")
				if g.share != nil {
					positions = append(positions, g.share.positions(label, topics)...)
				}
				for key, o := range g.offsets {
					if o.offset >= 0 && o.appliesTo(key, topics) {
						positions = append(positions, position{label, key, o.offset})
					}
				}
			}
		})
	}
	for labels, n := range groups {
		gauge(groupsDesc, n, labels[:]...)
	}
	gauge(membersDesc, members)
	gauge(offsetsDesc, int64(len(positions)))

	lags, omitted := sumLags(positions, m.coordinator.partitionEnds(positions))
	for _, l := range lags {
		gauge(lagDesc, l.sum, l.group, l.topic)
		gauge(maxLagDesc, l.worst, l.group, l.topic)
	}
	gauge(omittedDesc, int64(omitted))
}
