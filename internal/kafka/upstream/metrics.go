package upstream

import (
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	described    *describedCluster
	connections  prometheus.Gauge
	dials        prometheus.Counter
	dialFailures prometheus.Counter
	authFailures prometheus.Counter
	renewals     prometheus.Counter
	requests     prometheus.Counter
	overdue      prometheus.Counter
}

// describedCluster is the one whose health the gauges show.
type describedCluster struct {
	choose atomic.Pointer[func() *Cluster]
}

func (d *describedCluster) get() *Cluster { return (*d.choose.Load())() }

// ShowHealthOf has the metrics show the health of whichever cluster choose returns when they are read.
func (c *Cluster) ShowHealthOf(choose func() *Cluster) { c.metrics.described.choose.Store(&choose) }

func newMetrics(r prometheus.Registerer, c *Cluster) *metrics {
	with, described := promauto.With(r), &describedCluster{}
	described.choose.Store(new(func() *Cluster { return c }))
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_upstream_up", Help: "1 if the cluster responded when it was last asked.",
	}, func() float64 {
		if h := described.get().reachable.Load(); h == nil || h.err != nil {
			return 0
		}
		return 1
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weir_upstream_other_cluster_addresses", Help: "Addresses in upstream.brokers that last responded for another cluster than the sidecar's.",
	}, func() float64 { return float64(len(described.get().OtherClusters())) })
	if r != nil {
		r.MustRegister(brokerCollector{described})
	}
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		described: described,
		connections: with.NewGauge(prometheus.GaugeOpts{
			Name: "weir_upstream_connections", Help: "Open connections to brokers.",
		}),
		dials:        counter("weir_upstream_dials_total", "Attempts to connect to brokers."),
		dialFailures: counter("weir_upstream_dial_failures_total", "Connections to brokers that could not be set up."),
		authFailures: counter("weir_upstream_auth_failures_total", "Connections to brokers on which a certificate, password or token was refused."),
		renewals:     counter("weir_upstream_reauthentications_total", "SASL sessions renewed before the broker's time limit."),
		requests:     counter("weir_upstream_produce_requests_total", "Produce requests sent to brokers."),
		overdue:      counter("weir_upstream_overdue_total", "Connections closed because a Produce response was overdue."),
	}
}

var brokerUp = prometheus.NewDesc("weir_upstream_broker_up",
	"1 if the cluster lists the broker, and the sidecar has not failed to reach it.", []string{"broker"}, nil)

type brokerCollector struct{ described *describedCluster }

func (brokerCollector) Describe(descs chan<- *prometheus.Desc) { descs <- brokerUp }

func (b brokerCollector) Collect(metrics chan<- prometheus.Metric) {
	cluster := b.described.get()
	for _, broker := range cluster.Brokers() {
		up := 0.0
		if cluster.BrokerUp(broker) {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(brokerUp, prometheus.GaugeValue, up, strconv.Itoa(int(broker.ID)))
	}
}
