package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
)

// rememberingOptions says which cluster a sidecar has, and where it remembers that. values is used only with Redis.
func rememberingOptions(cfg *config.Config, values store.Values) upstream.Options {
	options := upstream.Options{Seeds: cfg.Upstream.Brokers, ClusterID: cfg.Upstream.ClusterID, DataDir: cfg.DataDir}
	switch {
	case cfg.Store.Redis == nil:
		options.StoredID = storedFile(filepath.Join(embeddedStoreDir(cfg), "cluster-id.json"))
	case values != nil:
		options.StoredID, options.Shared = storedValue{values, "cluster_id"}, storedValue{values, "cluster"}
	}
	return options
}

// openCluster needs the store open.
func (s *Sidecar) openCluster(ctx context.Context) (*upstream.Cluster, error) {
	options := rememberingOptions(s.cfg, s.store)
	if err := checkNotInUseFor(ctx, s.replacedBrokers, options); err != nil {
		return nil, err
	}
	options = s.security.reaching(options)
	options.Logger, options.Metrics = s.log, s.registry
	options.FollowsSettings = func(topic string) bool { return s.reloader.Policies().Load().Covers(topic) }
	cluster, err := upstream.New(options)
	if errors.Is(err, upstream.ErrStoreOfOtherCluster) {
		return nil, &ConfigError{err}
	}
	return cluster, err
}

// useDevBrokers makes the brokers of weir dev the sidecar's cluster, also if they were made again.
func (s *Sidecar) useDevBrokers(ctx context.Context, addrs []string) error {
	cluster, err := upstream.New(upstream.Options{Seeds: addrs[:1]})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if _, err := cluster.Metadata(ctx, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}); err != nil {
		return fmt.Errorf("asking the brokers for their cluster ID: %w", err)
	}
	s.replacedBrokers = s.cfg.Upstream.Brokers
	checkedByCluster := s.cfg.Upstream.AsClient()
	s.cfg.Upstream = config.Upstream{Brokers: addrs, ClusterID: cluster.ID()}
	if err := s.cfg.CheckExposure(); err != nil && checkedByCluster { // these brokers check nobody
		return &ConfigError{err}
	}
	return nil
}

// checkNotInUseFor keeps weir dev, given a real sidecar's configuration, from taking that sidecar's records.
func checkNotInUseFor(ctx context.Context, brokers []string, dev upstream.Options) error {
	if len(brokers) == 0 {
		return nil
	}
	id, seeds, err := upstream.Remembered(ctx, dev)
	if err != nil {
		return err
	}
	if id != dev.ClusterID && slices.ContainsFunc(brokers, func(addr string) bool { return slices.Contains(seeds, addr) }) {
		return &ConfigError{fmt.Errorf("this data_dir or store.namespace belongs to the sidecar of cluster %q, whose records must not go to "+
			"the brokers of weir dev: choose another --data-dir and, with Redis, another store.namespace", id)}
	}
	return nil
}

// storedValue is a value of the namespace, where its other sidecars find it.
type storedValue struct {
	values store.Values
	name   string
}

func (v storedValue) Load(ctx context.Context) ([]byte, error) { return v.values.Get(ctx, v.name) }

func (v storedValue) Save(ctx context.Context, data []byte) error {
	return v.values.Put(ctx, v.name, data)
}

// storedFile lies in the embedded store's folder. Unlike the store's index, it can be read beside a running sidecar.
type storedFile string

func (f storedFile) Load(context.Context) ([]byte, error) {
	data, err := os.ReadFile(string(f))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (f storedFile) Save(_ context.Context, data []byte) error {
	return fsutil.WriteFile(string(f), data)
}

// checkClusterFormats refuses a newer release's memory of the cluster. It changes nothing.
func checkClusterFormats(ctx context.Context, cfg *config.Config) error {
	return cmp.Or(upstream.CheckFormat(cfg.DataDir), upstream.CheckStoredIDFormat(ctx, rememberingOptions(cfg, nil).StoredID))
}
