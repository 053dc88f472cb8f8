package replica

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// traffic counts what clients write to and read from one topic on this broker.
type traffic struct {
	recordsIn, bytesIn, bytesOut atomic.Int64
}

type metrics struct {
	isrShrinks, isrExpands      prometheus.Counter
	replicatedIn, replicatedOut prometheus.Counter
	truncated, lost             prometheus.Counter
	storageErrors, compactions  prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer, m *Manager) *metrics {
	counter := func(name, help string) prometheus.Counter {
		return promauto.With(registerer).NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	if registerer != nil {
		registerer.MustRegister(census{m})
	}
	return &metrics{
		isrShrinks:    counter("weir_broker_isr_shrinks_total", "Replicas that left the ISR of a partition led here."),
		isrExpands:    counter("weir_broker_isr_expands_total", "Replicas that joined the ISR of a partition led here."),
		replicatedIn:  counter("weir_broker_replication_received_bytes_total", "Bytes of records copied from leaders."),
		replicatedOut: counter("weir_broker_replication_sent_bytes_total", "Bytes of records sent to followers."),
		truncated:     counter("weir_broker_truncated_offsets_total", "Offsets cut from logs to match a leader."),
		lost:          counter("weir_broker_lost_offsets_total", "Offsets cut from logs although they were committed."),
		storageErrors: counter("weir_broker_storage_errors_total", "Operations on logs that the disk failed."),
		compactions:   counter("weir_broker_compactions_total", "Passes of compaction over a log."),
	}
}

func (m *metrics) countISRChange(delta int) {
	m.isrExpands.Add(float64(max(delta, 0)))
	m.isrShrinks.Add(float64(max(-delta, 0)))
}

var (
	byTopic = []string{"topic"}

	recordsInDesc = prometheus.NewDesc("weir_broker_produced_records_total", "Records appended as leader.", byTopic, nil)
	bytesInDesc   = prometheus.NewDesc("weir_broker_produced_bytes_total", "Bytes of records appended as leader.", byTopic, nil)
	bytesOutDesc  = prometheus.NewDesc("weir_broker_fetched_bytes_total", "Bytes of records sent to consumers.", byTopic, nil)
	sizeDesc      = prometheus.NewDesc("weir_broker_log_bytes", "Size of this broker's replicas on disk.", byTopic, nil)
	lagDesc       = prometheus.NewDesc("weir_broker_replica_lag_offsets", "Offsets by which the furthest follower of a partition led here is behind.", byTopic, nil)

	replicasDesc   = prometheus.NewDesc("weir_broker_replicas", "Replicas on this broker.", nil, nil)
	leadersDesc    = prometheus.NewDesc("weir_broker_leaders", "Partitions led here.", nil, nil)
	underDesc      = prometheus.NewDesc("weir_broker_under_replicated_partitions", "Partitions led here with a replica out of sync.", nil, nil)
	underMinDesc   = prometheus.NewDesc("weir_broker_under_min_isr_partitions", "Partitions led here that refuse acks=all.", nil, nil)
	volumeDesc     = prometheus.NewDesc("weir_broker_disk_total_bytes", "Size of the data folder's volume.", nil, nil)
	volumeFreeDesc = prometheus.NewDesc("weir_broker_disk_free_bytes", "Free bytes of the data folder's volume.", nil, nil)
)

// census reads the replicas when it is scraped, so that serving them pays nothing for it.
type census struct{ m *Manager }

func (census) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		recordsInDesc, bytesInDesc, bytesOutDesc, sizeDesc, lagDesc,
		replicasDesc, leadersDesc, underDesc, underMinDesc, volumeDesc, volumeFreeDesc,
	} {
		out <- d
	}
}

// tally sums up replicas.
type tally struct {
	traffic                  *traffic
	bytes, lag               int64
	leaders, under, underMin int64
}

func (c census) Collect(out chan<- prometheus.Metric) {
	gauge := func(d *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	s := c.m.state.Load()
	topics := map[string]*tally{}
	for _, p := range s.partitions {
		if topics[p.name.Topic] == nil {
			topics[p.name.Topic] = &tally{traffic: p.traffic}
		}
		p.count(topics[p.name.Topic])
	}
	var sum tally
	for topic, t := range topics {
		out <- prometheus.MustNewConstMetric(recordsInDesc, prometheus.CounterValue, float64(t.traffic.recordsIn.Load()), topic)
		out <- prometheus.MustNewConstMetric(bytesInDesc, prometheus.CounterValue, float64(t.traffic.bytesIn.Load()), topic)
		out <- prometheus.MustNewConstMetric(bytesOutDesc, prometheus.CounterValue, float64(t.traffic.bytesOut.Load()), topic)
		gauge(sizeDesc, t.bytes, topic)
		gauge(lagDesc, t.lag, topic)
		sum.leaders, sum.under, sum.underMin = sum.leaders+t.leaders, sum.under+t.under, sum.underMin+t.underMin
	}
	gauge(replicasDesc, int64(len(s.partitions)))
	gauge(leadersDesc, sum.leaders)
	gauge(underDesc, sum.under)
	gauge(underMinDesc, sum.underMin)
	if total, free, err := c.m.fs.Usage(c.m.dir); err == nil {
		gauge(volumeDesc, total)
		gauge(volumeFreeDesc, free)
	}
}

func (p *partition) count(t *tally) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.log == nil || p.retired {
		return
	}
	t.bytes += p.log.Size()
	if p.lead == nil {
		return
	}
	t.leaders++
	inSync, at := p.lead.inSync(), p.log.Offsets()
	if inSync <= len(p.lead.followers) {
		t.under++
	}
	if inSync < p.requiredISR {
		t.underMin++
	}
	for _, f := range p.lead.followers {
		t.lag = max(t.lag, at.End-max(f.end, at.Start))
	}
}
