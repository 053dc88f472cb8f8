package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy/reload"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/server"
)

func (s *Sidecar) newDLQManager(user string) *manager.Manager {
	actor := manager.Actor{Description: "with --config", Claimed: user}
	options := manager.Options{Store: s.store, Retention: s.cfg.Store.ReplayedRetention, Actor: actor, Logger: s.log, Metrics: s.registry}
	options.Forget, options.Schemas = announce.ForgetErrors, s.schemas
	if s.replays != nil {
		options.Guard, options.Rules = s.replays, server.ReplayRules(s.reloader.Policies(), s.schemas)
	}
	if s.server != nil {
		options.Delivery = delivery{s.server, s.principals}
	}
	return manager.New(options)
}

// DLQUse says what a command needs beside the store of a sidecar that is not running.
type DLQUse int

const (
	// StoreOnly reaches no cluster.
	StoreOnly DLQUse = iota
	// Planning reads the policy and the cluster, for a dry run of a replay, and sends no record.
	Planning
	// Delivering stands in for the sidecar: it empties the outboxes as the sidecar would, but opens no port.
	Delivering
)

// DLQOptions say how to open the store of a sidecar that is not running. All are optional.
type DLQOptions struct {
	Use DLQUse
	// Name stands for the store in errors. The default is its data folder.
	Name string
	// Actor is who acts, as the audit log is to say that they claim.
	Actor  string
	Logger *slog.Logger
}

// OpenDLQ returns a client for the store of a sidecar that is not running. Closing the client closes the store.
func OpenDLQ(ctx context.Context, cfg *config.Config, options DLQOptions) (*dlq.Client, error) {
	s := newSidecar(cfg, cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))
	err := s.openWithoutPorts(ctx, options.Use == Delivering)
	if err == nil && options.Use != Delivering {
		err = s.openSchemas(false)
	}
	if err == nil && options.Use == Planning {
		err = s.openForPlanning(ctx)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return dlq.NewLocalClient(cmp.Or(options.Name, cfg.DataDir), s.newDLQManager(options.Actor), s.close), nil
}

func (s *Sidecar) openWithoutPorts(ctx context.Context, deliver bool) error {
	if s.cfg.Store.Redis != nil && !deliver {
		return s.openStore(ctx, asRedisTool)
	}
	if err := checkDataDir(s.cfg); err != nil {
		return err
	}
	lock, err := fsutil.LockDir(s.cfg.DataDir)
	if err != nil {
		return err
	}
	s.closeAtEnd(lock)
	if deliver {
		return s.startServer(ctx)
	}
	return s.openStore(ctx, asOwner)
}

// openForPlanning reads only the sidecar's own cluster. It saves nothing of that, since with Redis the sidecar may be running.
func (s *Sidecar) openForPlanning(ctx context.Context) (err error) {
	s.security, err = loadSecurity(s.cfg, s.log)
	if err != nil {
		return &ConfigError{err}
	}
	s.reloader, err = reload.New(reload.Options{Path: s.cfg.Policies, Team: s.cfg.Team, Logger: s.log, Metrics: s.registry})
	if err != nil {
		return &ConfigError{err}
	}
	remembered, _, err := upstream.Remembered(ctx, rememberingOptions(s.cfg, s.store))
	if err != nil {
		return err
	}
	s.cluster, err = upstream.New(s.security.reaching(upstream.Options{
		Seeds: s.cfg.Upstream.Brokers, ClusterID: cmp.Or(s.cfg.Upstream.ClusterID, remembered), Logger: s.log,
	}))
	if err != nil {
		return err
	}
	s.atEnd(s.cluster.Close)
	if err := s.openStandby(ctx, false); err != nil {
		return err
	}
	s.openPrincipals(false)
	return nil
}

// checkDataDir keeps a wrong path from looking like an empty store, and keeps
// another user, such as root, from leaving files that the sidecar cannot open.
func checkDataDir(cfg *config.Config) error {
	// The folder may be a volume of root's; the lock is always the sidecar's own.
	lock, err := os.Stat(filepath.Join(cfg.DataDir, ".lock"))
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(embeddedStoreDir(cfg)); err != nil && cfg.Store.Redis == nil {
			return fmt.Errorf("there is no store in %s; is data_dir right?", cfg.DataDir)
		}
		return nil
	} else if err != nil {
		return err
	}
	if owner := lock.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return fmt.Errorf("the files in %s belong to user %d; run this as that user, with: sudo -u '#%d'", cfg.DataDir, owner, owner)
	}
	return nil
}
