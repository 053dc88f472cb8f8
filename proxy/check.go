package proxy

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/admin"
)

// These are checks of a start that can be made without one.

// CheckDurability refuses to acknowledge records into a store that dies with the pod.
func CheckDurability(cfg *config.Config, set *policy.Set) error {
	rule := set.FirstRule((*policy.Rule).TakesCustody)
	if rule == nil || storeLasts(cfg) {
		return nil
	}
	return fmt.Errorf("%s: this rule stores records, which would be lost with this Kubernetes pod; "+
		"set store.redis, or put data_dir on a volume that outlives the pod and set store.persistent: true", rule.Source())
}

func storeLasts(cfg *config.Config) bool {
	return !inKubernetes() || cfg.Store.Redis != nil || cfg.Store.Persistent
}

// CheckAdminAccess reads the admin API's tokens and certificates.
func CheckAdminAccess(cfg *config.Config) error { return admin.CheckAccess(cfg.AdminAccess) }

// CheckCredentials reads the credentials for clients and for the cluster, and returns how to reach the cluster.
func CheckCredentials(cfg *config.Config) (upstream.Options, error) {
	s, err := loadSecurity(cfg, slog.New(slog.DiscardHandler))
	return s.reaching(upstream.Options{Seeds: cfg.Upstream.Brokers}), err
}

// CheckClusterID returns the cluster ID that the sidecar remembers, or "". values are those of its Redis, if it has one.
func CheckClusterID(ctx context.Context, cfg *config.Config, values store.Values) (string, error) {
	id, _, err := upstream.Remembered(ctx, rememberingOptions(cfg, values))
	return id, err
}
