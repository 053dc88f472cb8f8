package share

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/weirmq/weir/broker/internal/share/inflight"
)

type metrics struct {
	delivered, accepted, released, rejected prometheus.Counter
	renewed, timedOut, exhausted, removed   prometheus.Counter
	writes                                  prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer, m *Manager) *metrics {
	with := promauto.With(registerer)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "weir_broker_share_sessions", Help: "Open share sessions."}, func() float64 {
		m.mu.Lock()
		defer m.mu.Unlock()
		return float64(len(m.sessions))
	})
	records := with.NewCounterVec(prometheus.CounterOpts{
		Name: "weir_broker_share_records_total", Help: "Records of share groups, by what happened to them.",
	}, []string{"event"})
	return &metrics{
		delivered: records.WithLabelValues("delivered"),
		accepted:  records.WithLabelValues("accepted"),
		released:  records.WithLabelValues("released"),
		rejected:  records.WithLabelValues("rejected"),
		renewed:   records.WithLabelValues("renewed"),
		timedOut:  records.WithLabelValues("timed_out"),
		exhausted: records.WithLabelValues("exhausted"),
		removed:   records.WithLabelValues("removed"),
		writes: with.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_broker_share_write_seconds", Help: "Time for a group's coordinator to commit the state of share-partitions.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 9),
		}),
	}
}

func (m *metrics) count(t inflight.Tally) {
	m.accepted.Add(float64(t.Accepted))
	m.released.Add(float64(t.Released))
	m.rejected.Add(float64(t.Rejected))
	m.renewed.Add(float64(t.Renewed))
	m.timedOut.Add(float64(t.TimedOut))
	m.exhausted.Add(float64(t.Exhausted))
	m.removed.Add(float64(t.Removed))
}
