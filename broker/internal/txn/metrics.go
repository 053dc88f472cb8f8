package txn

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	ended         *prometheus.CounterVec
	markerRetries prometheus.Counter
	loads         prometheus.Histogram
}

func newMetrics(registerer prometheus.Registerer, open func() float64) *metrics {
	with := promauto.With(registerer)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_broker_transactions_open", Help: "Transactions that this broker coordinates and that are not complete.",
	}, open)
	m := &metrics{
		ended: with.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_transactions_total", Help: "Transactions that this broker decided, by how they ended.",
		}, []string{"outcome"}),
		markerRetries: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_broker_transaction_marker_retries_total", Help: "Times that a transaction's markers had to be sent again.",
		}),
		loads: with.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_broker_transaction_load_seconds", Help: "Time to load a partition of the transaction state.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
	}
	for _, how := range []outcome{committed, aborted, timedOut, fenced} {
		m.ended.WithLabelValues(string(how))
	}
	return m
}

func (c *Coordinator) countOpen() (open float64) {
	for _, partition := range c.runtime.Partitions() {
		c.runtime.Peek(partition, func(s *shard) {
			for _, t := range s.byID {
				if t.state == ongoing || t.decided() {
					open++
				}
			}
		})
	}
	return open
}
