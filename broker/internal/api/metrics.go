package api

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/quota"
)

type metrics struct {
	connections    prometheus.Gauge
	dropped        *prometheus.CounterVec
	received, sent prometheus.Counter
	errors         *prometheus.CounterVec
	latency        *prometheus.HistogramVec

	throttled, throttleTime *prometheus.CounterVec
	paused                  prometheus.Gauge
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
		errors: with.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_errors_total", Help: "Partitions of Produce and Fetch requests that got an error.",
		}, []string{"api", "error"}),
		latency: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "weir_broker_request_seconds", Help: "Time from a request's arrival to its response, waiting included.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 4, 10),
		}, []string{"api"}),
		throttled: with.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_throttled_requests_total", Help: "Requests after which a quota paused the connection.",
		}, []string{"quota"}),
		throttleTime: with.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_broker_throttle_seconds_total", Help: "Time for which quotas paused connections.",
		}, []string{"quota"}),
		paused: with.NewGauge(prometheus.GaugeOpts{
			Name: "weir_broker_throttled_connections", Help: "Connections that a quota has paused.",
		}),
	}
}

func registerLedger(registerer prometheus.Registerer, ledger *quota.Ledger) {
	promauto.With(registerer).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_broker_quota_buckets", Help: "Users, client IDs and addresses whose use of a quota is being counted.",
	}, func() float64 { return float64(ledger.Len()) })
}

func (m *metrics) countError(api kmsg.Key, code int16) {
	if code != 0 {
		m.errors.WithLabelValues(api.Name(), errorName(code)).Inc()
	}
}

func errorName(code int16) string { return kerr.TypedErrorForCode(code).Message }
