package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/encrypted"
	"github.com/weirmq/weir/internal/store/redis"
)

func embeddedStoreDir(cfg *config.Config) string { return filepath.Join(cfg.DataDir, "store") }

// openStore opens the configured store until the end. Unless it is for a tool on Redis, the caller has locked the data folder.
// No change of the store's settings strands a record: it moves, or the start is refused.
func (s *Sidecar) openStore(ctx context.Context, open storeOpener) error {
	keys, err := encrypted.LoadKeys(s.cfg.Store.KeyFile)
	if err == nil {
		s.store, err = open(ctx, s.cfg, encrypted.Options{Keys: keys, Logger: s.log}, s.registry)
	}
	if errors.Is(err, redis.ErrUnsuitable) || errors.Is(err, encrypted.ErrKey) {
		return &ConfigError{err}
	}
	if err != nil {
		return err
	}
	s.atEnd(func() {
		if err := s.store.Close(); err != nil {
			s.log.Error("closing the store", "error", err)
		}
	})
	return nil
}

type storeOpener func(context.Context, *config.Config, encrypted.Options, prometheus.Registerer) (*encrypted.Store, error)

// asOwner opens the store of the data folder's own sidecar.
func asOwner(ctx context.Context, cfg *config.Config, options encrypted.Options, metrics prometheus.Registerer) (*encrypted.Store, error) {
	if cfg.Store.Redis != nil {
		return openRedis(ctx, cfg, options, metrics)
	}
	embedded, err := openEmbedded(cfg, options.Logger)
	if err != nil {
		return nil, err
	}
	return encrypt(ctx, embedded, options)
}

// asRedisTool takes no lease and adopts nothing, so sidecars may be running.
func asRedisTool(ctx context.Context, cfg *config.Config, options encrypted.Options, _ prometheus.Registerer) (*encrypted.Store, error) {
	shared, err := redis.Open(ctx, RedisSettings(cfg.Store), redis.Options{Logger: options.Logger})
	if err != nil {
		return nil, err
	}
	return encrypt(ctx, shared, options)
}

// encrypt closes the back end if the keys do not fit it.
func encrypt(ctx context.Context, backend store.Store, options encrypted.Options) (*encrypted.Store, error) {
	layered, err := encrypted.Open(ctx, backend, options)
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return layered, nil
}

func openEmbedded(cfg *config.Config, log *slog.Logger) (store.Store, error) {
	usedRedis, err := redis.CheckLeaving(cfg.DataDir)
	if err != nil {
		return nil, err
	}
	dir := embeddedStoreDir(cfg)
	if _, err := os.Stat(dir); usedRedis && err != nil {
		log.Warn("store.redis has been removed; dead letters, message IDs and lane records stay in redis, where 'weir dlq --config' with the former settings finds them")
	}
	return bolt.Open(dir, bolt.Options{MaxBytes: cfg.Store.MaxBytes, Logger: log})
}

// RedisSettings are what the Redis store needs of a configuration that has store.redis.
func RedisSettings(cfg config.Store) redis.Settings {
	r := cfg.Redis
	return redis.Settings{Namespace: cfg.Namespace, MaxBytes: cfg.MaxBytes, Redis: &redis.Server{
		Addrs: r.Addrs, SentinelMaster: r.SentinelMaster, Cluster: r.Cluster, TLS: r.TLS, DB: r.DB,
		Username: r.Username, Password: string(r.Password), PasswordFile: r.PasswordFile, SentinelPasswordFile: r.SentinelPasswordFile,
		CAFile: r.CAFile, CertFile: r.CertFile, KeyFile: r.KeyFile, ServerName: r.ServerName,
		Lease: r.Lease, Replicas: r.Replicas, AllowVolatile: r.AllowVolatile,
	}}
}

func openRedis(ctx context.Context, cfg *config.Config, options encrypted.Options, metrics prometheus.Registerer) (*encrypted.Store, error) {
	log := options.Logger
	backend, err := redis.Open(ctx, RedisSettings(cfg.Store), redis.Options{Dir: cfg.DataDir, Logger: log, Metrics: metrics})
	if err != nil {
		return nil, err
	}
	shared, err := encrypt(ctx, backend, encrypted.Options{Keys: options.Keys, Logger: log, Unreached: !backend.Leased()})
	if err != nil {
		return nil, err
	}
	if cfg.Store.Namespace == config.Default().Store.Namespace {
		log.Warn("store.namespace is not set; all sidecars on this redis without one share their dead letters, message IDs and limit, and deliver each other's records with their own credentials")
	}
	if err := moveEmbeddedStore(ctx, cfg, shared, options); err != nil {
		return nil, errors.Join(err, shared.Close())
	}
	return shared, nil
}

// requireFormat2 refuses settings that the store's format cannot serve. If Redis is away, its commits will say so.
func (s *Sidecar) requireFormat2(ctx context.Context, settings, meanwhile string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if format, err := s.store.Format(ctx); err == nil && format < store.Format2 {
		return &ConfigError{fmt.Errorf("%s: %w\nuntil then, %s", settings, store.ErrNeedsFormat2, meanwhile)}
	}
	return nil
}

// custodyRefusal says why the store takes no new records although it works, or is "".
func (s *Sidecar) custodyRefusal() string {
	if err := s.store.Refusal(); err != nil {
		return err.Error()
	}
	return ""
}

// CheckStoreKeys reads store.key_file, and returns the error with which a start would refuse it. It changes nothing.
// shared is the sidecar's Redis, or nil. An embedded store that a sidecar has open is not looked at.
func CheckStoreKeys(ctx context.Context, cfg *config.Config, shared store.Store) error {
	keys, err := encrypted.LoadKeys(cfg.Store.KeyFile)
	if err == nil && shared != nil {
		err = encrypted.Check(ctx, shared, keys)
	}
	dir := embeddedStoreDir(cfg)
	if _, absent := os.Stat(dir); err != nil || absent != nil || fsutil.Locked(cfg.DataDir) {
		return err
	}
	return bolt.Inspect(dir, func(embedded store.Store) error { return encrypted.Check(ctx, embedded, keys) })
}
