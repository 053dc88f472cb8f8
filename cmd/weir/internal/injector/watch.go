package injector

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/weirmq/weir/cmd/weir/internal/inject"
	"github.com/weirmq/weir/internal/store/redis"
)

// This file reports what no sidecar can: that one is missing.

type metrics struct {
	passSuccessful, redisMemory prometheus.Gauge
	unattended                  *prometheus.GaugeVec
}

func newMetrics(registry prometheus.Registerer) metrics {
	with := promauto.With(registry)
	return metrics{
		passSuccessful: with.NewGauge(prometheus.GaugeOpts{Name: "weir_injector_last_pass_successful", Help: "1 if everything was in place."}),
		redisMemory:    with.NewGauge(prometheus.GaugeOpts{Name: "weir_injector_redis_memory_ratio", Help: "The used part of the maxmemory of the chart's Redis."}),
		unattended: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "weir_injector_unattended_records", Help: "Records that wait in a store that has no sidecar.",
		}, []string{"store"}),
	}
}

// watchRedis keeps its last figures while Redis is away.
func (in *injector) watchRedis(ctx context.Context, r *root) error {
	if !in.Redis {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, serverTimeout)
	defer cancel()
	server := in.dialRedis(r)
	defer server.Close()
	info := server.InfoMap(ctx, "server", "memory")
	if info.Err() != nil {
		return fmt.Errorf("looking at Redis: %w", info.Err())
	}
	in.redisRun = info.Item("Server", "run_id")
	used, _ := strconv.ParseFloat(info.Item("Memory", "used_memory"), 64) // Redis gives numbers
	limit, _ := strconv.ParseFloat(info.Item("Memory", "maxmemory"), 64)
	in.metrics.redisMemory.Set(used / limit)

	unattended, err := redis.Unattended(ctx, server)
	if unattended != nil {
		in.reportUnattended(unattended)
	}
	if err != nil {
		return fmt.Errorf("looking at Redis: %w", err)
	}
	return nil
}

func (in *injector) reportUnattended(records map[string]int64) {
	maps.DeleteFunc(records, func(_ string, count int64) bool { return count == 0 })
	for store := range in.unattended {
		if records[store] == 0 {
			in.metrics.unattended.DeleteLabelValues(store)
		}
	}
	for store, count := range records {
		gauge, err := in.metrics.unattended.GetMetricWithLabelValues(store)
		if err != nil { // not UTF-8, and so no sidecar's
			continue
		}
		gauge.Set(float64(count))
		if in.unattended[store] == 0 {
			in.Logger.Warn("acknowledged records wait in a store that has no sidecar; start a pod that uses it", "store", store, "records", count)
		}
	}
	in.unattended = records
}

// maxNamedPods keeps an error short.
const maxNamedPods = 10

// checkPods names the labelled pods that the webhook would have changed or refused, had it seen them.
func (c *Config) checkPods(pods []pod) error {
	var faults []string
	for _, p := range pods {
		name := p.Metadata.Namespace + "/" + p.Metadata.Name
		switch {
		case !p.HasSidecar():
			faults = append(faults, name+" has the label "+inject.Label+" and no sidecar, so make it again")
		case p.needsFiles() && c.checkNamespace(p.Metadata.Namespace) != nil:
			faults = append(faults, name+" gets no files, so add its namespace to injection.namespaces")
		}
	}
	if len(faults) == 0 {
		return nil
	}
	slices.Sort(faults)
	return fmt.Errorf("pods at fault: %d; %s", len(faults), strings.Join(faults[:min(len(faults), maxNamedPods)], "; "))
}
