package httpapi

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Build names the program that responds.
type Build struct {
	Release string `json:"release"` // such as v1.2.0, or devel
	Commit  string `json:"commit"`
}

// Register shows the build as a metric.
func (b Build) Register(metrics prometheus.Registerer) {
	promauto.With(metrics).NewGauge(prometheus.GaugeOpts{
		Name: "weir_build_info", Help: "Always 1. The labels name the release.",
		ConstLabels: prometheus.Labels{"release": b.Release, "commit": b.Commit},
	}).Set(1)
}
