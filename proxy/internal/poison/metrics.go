package poison

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// maxStuckSeries bounds the gauge's label sets in one scrape.
const maxStuckSeries = 1000

var stuckDesc = prometheus.NewDesc("weir_consumer_stuck_partitions",
	"Partitions in which a watched group has raised an alert and has not committed since.", []string{"group", "topic", "kind"}, nil)

type metrics struct {
	watcher   *Watcher
	alerts    *prometheus.CounterVec
	letters   *prometheus.CounterVec
	ambiguous prometheus.Counter
}

func newMetrics(w *Watcher) *metrics {
	return &metrics{
		watcher: w,
		alerts: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_consumer_alerts_total", Help: "Alerts about watched groups.",
		}, []string{"team", "kind"}),
		letters: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "weir_poison_records_total", Help: "Dead letters that consumers failed on: found by the sidecar, or reported by a service.",
		}, []string{"team", "how"}),
		ambiguous: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "weir_consumer_ambiguous_fetches_total", Help: "Fetches of a watched topic that were left alone because several groups share the client ID.",
		}),
	}
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(descs chan<- *prometheus.Desc) {
	m.alerts.Describe(descs)
	m.letters.Describe(descs)
	m.ambiguous.Describe(descs)
	descs <- stuckDesc
}

// Collect implements prometheus.Collector.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	m.alerts.Collect(out)
	m.letters.Collect(out)
	m.ambiguous.Collect(out)

	m.watcher.mu.Lock()
	groups := slices.Collect(maps.Values(m.watcher.groups))
	m.watcher.mu.Unlock()
	stuck := map[[3]string]float64{}
	for _, g := range groups {
		g.mu.Lock()
		for _, p := range g.partitions {
			labels := [3]string{strings.ToValidUTF8(g.name, "\ufffd"), p.Topic, p.Alert}
			if p.Alert != "" && time.Since(p.asked) < membershipLife && (len(stuck) < maxStuckSeries || stuck[labels] > 0) {
				stuck[labels]++
			}
		}
		g.mu.Unlock()
	}
	for labels, n := range stuck {
		out <- prometheus.MustNewConstMetric(stuckDesc, prometheus.GaugeValue, n, labels[:]...)
	}
}
