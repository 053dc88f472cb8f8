package upstream

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	connections  prometheus.Gauge
	dials        prometheus.Counter
	dialFailures prometheus.Counter
	authFailures prometheus.Counter
	renewals     prometheus.Counter
	requests     prometheus.Counter
	overdue      prometheus.Counter
}

func newMetrics(r prometheus.Registerer, c *Cluster) *metrics {
	with := promauto.With(r)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_upstream_up", Help: "1 if the cluster responded when it was last asked.",
	}, func() float64 {
		if h := c.reachable.Load(); h == nil || h.err != nil {
			return 0
		}
		return 1
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_upstream_other_cluster_addresses", Help: "Addresses in upstream.brokers that last responded for another cluster than the sidecar's.",
	}, func() float64 { return float64(len(c.OtherClusters())) })
	if r != nil {
		r.MustRegister(brokerCollector{c})
	}
	return &metrics{
		connections: with.NewGauge(prometheus.GaugeOpts{
			Name: "weir_upstream_connections", Help: "Open connections to brokers.",
		}),
		dials: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_dials_total", Help: "Attempts to connect to brokers.",
		}),
		dialFailures: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_dial_failures_total", Help: "Connections to brokers that could not be set up.",
		}),
		authFailures: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_auth_failures_total", Help: "Connections to brokers on which a certificate, password or token was refused.",
		}),
		renewals: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_reauthentications_total", Help: "SASL sessions renewed before the broker's time limit.",
		}),
		requests: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_produce_requests_total", Help: "Produce requests sent to brokers.",
		}),
		overdue: with.NewCounter(prometheus.CounterOpts{
			Name: "weir_upstream_overdue_total", Help: "Connections closed because a Produce response was overdue.",
		}),
	}
}

var brokerUp = prometheus.NewDesc("weir_upstream_broker_up",
	"1 if the cluster lists the broker, and the sidecar has not failed to reach it.", []string{"broker"}, nil)

type brokerCollector struct{ cluster *Cluster }

func (brokerCollector) Describe(descs chan<- *prometheus.Desc) { descs <- brokerUp }

func (b brokerCollector) Collect(metrics chan<- prometheus.Metric) {
	for _, broker := range b.cluster.Brokers() {
		up := 0.0
		if b.cluster.BrokerUp(broker) {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(brokerUp, prometheus.GaugeValue, up, strconv.Itoa(int(broker.ID)))
	}
}
