package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	connections    prometheus.Gauge
	dropped        *prometheus.CounterVec
	received, sent prometheus.Counter
	latency        *prometheus.HistogramVec
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	with := promauto.With(registerer)
	return &metrics{
		connections: with.NewGauge(prometheus.GaugeOpts{
			Name: "weir_broker_connections", Help: "Open connections of clients and other brokers.",
		}),
		dropped: with.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_connections_dropped_total", Help: "Connections that the broker closed, by reason.",
		}, []string{"reason"}),
		received: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_broker_received_bytes_total", Help: "Bytes of requests.",
		}),
		sent: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_broker_sent_bytes_total", Help: "Bytes of responses.",
		}),
		latency: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "weir_broker_request_seconds", Help: "Time from a request's arrival to its answer, waiting included.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10),
		}, []string{"api"}),
	}
}
