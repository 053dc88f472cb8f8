package produce

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

type metrics struct {
	engine *Engine

	delivered, retried, duplicates, queued, deadLettered, dropped, failed *prometheus.CounterVec
	malformed, reused, opened, storeErrors                                prometheus.Counter
	duration                                                              prometheus.Histogram
}

var (
	breakerDesc = prometheus.NewDesc("weir_breakers", "Partitions whose breaker is not closed.", []string{"state"}, nil)
	recordsDesc = prometheus.NewDesc("weir_outbox_records", "Records in this sidecar's outboxes.", nil, nil)
	bytesDesc   = prometheus.NewDesc("weir_outbox_bytes", "Bytes in this sidecar's outboxes.", nil, nil)
)

func newMetrics(e *Engine, registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	records := func(name, help, label string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"team", "topic", label})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	m := &metrics{
		engine:       e,
		delivered:    records("weir_delivered_records_total", "Records that the cluster acknowledged: live, from the outbox, or unchanged.", "path"),
		retried:      records("weir_retried_records_total", "Records that the sidecar sent again.", "error"),
		duplicates:   records("weir_duplicate_records_total", "Records that were acknowledged without a write: by sequence, or by message_id.", "by"),
		queued:       records("weir_queued_records_total", "Records that entered an outbox from a client.", "reason"),
		deadLettered: records("weir_dead_letter_records_total", "Records that became dead letters.", "reason"),
		dropped:      records("weir_dropped_records_total", "Records that a rule dropped.", "reason"),
		failed:       records("weir_failed_records_total", "Records in a lane whose client got an error.", "error"),
		malformed:    counter("weir_malformed_batches_total", "Batches refused for a bad CRC or header."),
		reused:       counter("weir_reused_sequences_total", "Times that a client sent other records under a sequence it had used."),
		opened:       counter("weir_breaker_opened_total", "Times that a partition's breaker opened."),
		storeErrors:  counter("weir_custody_errors_total", "Commits and outbox reads that the store refused or failed."),
		duration: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_produce_duration_seconds", Help: "Time from a Produce request to its response.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
		}),
	}
	if registerer != nil {
		registerer.MustRegister(m)
	}
	return m
}

func (m *metrics) count(counter *prometheus.CounterVec, team, topic, label string, records int) {
	team, topic = m.engine.gate.Labels(team, topic)
	counter.WithLabelValues(team, topic, label).Add(float64(records))
}

func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	out <- breakerDesc
	out <- recordsDesc
	out <- bytesDesc
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	breakers := map[string]float64{"open": 0, "half_open": 0}
	var records, bytes int64
	m.engine.each(func(h *host) {
		backlog := h.owner.Backlog()
		records, bytes = records+backlog.Records, bytes+backlog.Bytes
		if state := h.breaker.name(); state != breakerClosed {
			breakers[state]++
		}
	})
	for state, n := range breakers {
		out <- prometheus.MustNewConstMetric(breakerDesc, prometheus.GaugeValue, n, state)
	}
	out <- prometheus.MustNewConstMetric(recordsDesc, prometheus.GaugeValue, float64(records))
	out <- prometheus.MustNewConstMetric(bytesDesc, prometheus.GaugeValue, float64(bytes))
}

func errorName(code int16) string {
	if code == 0 {
		return "none"
	}
	return kerr.TypedErrorForCode(code).Message
}

// teamCounter is one team's counter for a topic.
type teamCounter struct {
	team    string
	counter prometheus.Counter
}

// Emit spares the healthy path the search for its counter.
func (h *host) Emit(event delivery.Event) {
	if event.What != delivery.RecordsDelivered {
		h.engine.emit(h.partition, event)
		return
	}
	if h.live.counter == nil || h.live.team != event.Team {
		team, topic := h.engine.gate.Labels(event.Team, h.partition.Topic)
		h.live = teamCounter{event.Team, h.engine.metrics.delivered.WithLabelValues(team, topic, "live")}
	}
	h.live.counter.Add(float64(event.Records))
}

// emit counts any other event, and logs it if an operator would want to know.
func (e *Engine) emit(p store.Partition, event delivery.Event) {
	m := e.metrics
	count := func(counter *prometheus.CounterVec, label string) {
		m.count(counter, event.Team, p.Topic, label, event.Records)
	}
	warn := func(message string) {
		e.log.Warn(message, "topic", p.Topic, "partition", p.Index, "team", event.Team, "client", event.Client,
			"records", event.Records, "reason", event.Reason, "error", event.Error)
	}
	switch event.What {
	case delivery.RecordsDrained:
		count(m.delivered, "outbox")
	case delivery.RecordsRetried:
		count(m.retried, errorName(event.Code))
	case delivery.RecordsResent:
		count(m.duplicates, "sequence")
	case delivery.RecordsSeen:
		count(m.duplicates, "message_id")
	case delivery.RecordsQueued:
		count(m.queued, string(event.Reason))
		if event.Reason != store.ReasonDedupe && event.Reason != store.ReasonSplit {
			warn("records wait in the outbox")
		}
	case delivery.RecordsDeadLettered:
		count(m.deadLettered, string(event.Reason))
		if event.InDoubt {
			warn("records are dead letters, and may be in their topic already")
		} else {
			warn("records are dead letters")
		}
	case delivery.RecordsDropped:
		count(m.dropped, string(event.Reason))
		warn("records are dropped")
	case delivery.RecordsFailed:
		count(m.failed, errorName(event.Code))
		warn("records failed, and their client is told so")
	case delivery.SequenceReused:
		m.reused.Inc()
		warn("a client sent other records under a sequence that it had used")
	case delivery.RecordsLate:
		warn("records were delivered after more than half of their topic's retention.ms, and the broker may delete them unread; " +
			"'weir dlq export --state replayed' has them for a while")
	case delivery.RecordsOnBoth:
		e.onBoth.Add(int64(event.Records))
		e.log.Warn("records may be on both clusters: the one that was left gave no response, and they cannot wait for it",
			"topic", p.Topic, "partition", p.Index, "team", event.Team, "client", event.Client, "records", event.Records)
	case delivery.RecordsOnLeaderAlone:
		warn("the partition is below min.insync.replicas, so records that acks=all would lose are written to the leader alone")
	case delivery.OutboxStalled:
		warn("the outbox cannot deliver, and keeps trying")
	case delivery.StoreFailed:
		m.storeErrors.Inc()
		e.log.Error("the store failed, so nothing that needs it is acknowledged", "topic", p.Topic, "partition", p.Index, "error", event.Error)
	}
}
