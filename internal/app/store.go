package app

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/redis"
)

// openStore opens the configured store for the owner of the data folder, who has locked it.
func openStore(ctx context.Context, cfg *config.Config, log *slog.Logger, metrics prometheus.Registerer) (store.Store, error) {
	if cfg.Store.Redis == nil {
		return bolt.Open(filepath.Join(cfg.DataDir, "store"), bolt.Options{MaxBytes: cfg.Store.MaxBytes, Logger: log})
	}
	shared, err := redis.Open(ctx, cfg.Store, redis.Options{Dir: cfg.DataDir, Logger: log, Metrics: metrics})
	if errors.Is(err, redis.ErrUnsuitable) {
		return nil, &ConfigError{err}
	}
	return shared, err
}
