package app

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/redis"
)

// OpenDesk opens the store of a sidecar that is not running.
func OpenDesk(ctx context.Context, cfg *config.Config, _ bool, log *slog.Logger) (desk *dlq.Desk, closeDesk func(), err error) {
	var opened store.Store
	if cfg.Store.Redis != nil {
		opened, err = redis.Open(ctx, cfg.Store, redis.Options{Logger: log})
	} else {
		opened, err = bolt.Open(filepath.Join(cfg.DataDir, "store"), bolt.Options{MaxBytes: cfg.Store.MaxBytes, Logger: log})
	}
	if err != nil {
		return nil, nil, err
	}
	return dlq.NewDesk(dlq.DeskOptions{Store: opened, Logger: log}), func() { _ = opened.Close() }, nil
}
