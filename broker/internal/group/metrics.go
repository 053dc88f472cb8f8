package group

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
)

const (
	// maxLagSeries bounds the pairs of group and topic in one scrape. Those furthest behind are kept.
	maxLagSeries = 1000
	// lagTimeout is how long a scrape waits for other brokers to say where their partitions end.
	lagTimeout = 2 * time.Second
)

var (
	groupsDesc  = prometheus.NewDesc("weir_broker_groups", "Groups that this broker coordinates.", []string{"protocol", "state"}, nil)
	membersDesc = prometheus.NewDesc("weir_broker_group_members", "Members of those groups.", nil, nil)
	offsetsDesc = prometheus.NewDesc("weir_broker_group_offsets", "Committed offsets that those groups hold.", nil, nil)
	lagDesc     = prometheus.NewDesc("weir_broker_group_lag", "Offsets between a group's commits and the ends of a topic's partitions, summed.", []string{"group", "topic"}, nil)
	maxLagDesc  = prometheus.NewDesc("weir_broker_group_lag_max", "The same for the partition that is furthest behind.", []string{"group", "topic"}, nil)
	omittedDesc = prometheus.NewDesc("weir_broker_group_lag_omitted", "Pairs of group and topic whose lag is not shown: past the limit, or a partition's leader did not answer.", nil, nil)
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

// position is how far a group has committed in one partition.
type position struct {
	group string
	offsetKey
	offset int64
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

// lag is how far a group is behind in one topic.
type lag struct {
	group, topic string
	sum, worst   int64
	incomplete   bool
}

// sumLags leaves out a topic with a partition whose end is unknown, since a lag that is too low would silence an alert.
func sumLags(positions []position, ends map[offsetKey]int64) (lags []lag, omitted int) {
	all := map[[2]string]lag{}
	for _, p := range positions {
		end, known := ends[p.offsetKey]
		l, behind := all[[2]string{p.group, p.topic}], max(end-p.offset, 0)
		all[[2]string{p.group, p.topic}] = lag{p.group, p.topic, l.sum + behind, max(l.worst, behind), l.incomplete || !known}
	}
	lags = slices.DeleteFunc(slices.Collect(maps.Values(all)), func(l lag) bool { return l.incomplete })
	slices.SortFunc(lags, func(a, b lag) int {
		return cmp.Or(cmp.Compare(b.sum, a.sum), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	lags = lags[:min(len(lags), maxLagSeries)]
	return lags, len(all) - len(lags)
}

// partitionEnds asks each leader once for the high watermarks of the partitions named.
func (c *Coordinator) partitionEnds(positions []position) map[offsetKey]int64 {
	wanted := map[offsetKey]struct{}{}
	for _, p := range positions {
		wanted[p.offsetKey] = struct{}{}
	}
	ends, image := make(map[offsetKey]int64, len(wanted)), c.options.Image()
	requests := map[int32]*kmsg.ListOffsetsRequest{}
	for _, key := range slices.SortedFunc(maps.Keys(wanted), compareOffsetKeys) {
		t := image.Topics[key.topic]
		if t == nil || t.Partition(key.partition) == nil || t.Partition(key.partition).Leader < 0 {
			continue
		}
		leader := t.Partition(key.partition).Leader
		if leader == c.options.BrokerID {
			if end, err := c.options.Replicas.ListOffset(replica.TopicPartition{Topic: key.topic, Partition: key.partition}, -1, replica.Latest, false); err == nil {
				ends[key] = end.Offset
			}
			continue
		}
		if requests[leader] == nil {
			requests[leader] = kmsg.NewPtrListOffsetsRequest()
			requests[leader].Version = 7
		}
		req := requests[leader]
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != key.topic {
			req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: key.topic})
		}
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: key.partition, CurrentLeaderEpoch: -1, Timestamp: replica.Latest})
	}

	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()
	var (
		asking sync.WaitGroup
		mu     sync.Mutex
	)
	for leader, req := range requests {
		asking.Go(func() {
			answer, err := c.options.Peers.Request(ctx, leader, req)
			resp, ok := answer.(*kmsg.ListOffsetsResponse)
			if err != nil || !ok {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					if p.ErrorCode == 0 {
						ends[offsetKey{t.Topic, p.Partition}] = p.Offset
					}
				}
			}
		})
	}
	asking.Wait()
	return ends
}
