package proxy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// fleetPatience is how long a sidecar without a standby waits at its start to hear whether its cluster has been left.
const fleetPatience = time.Second

// active returns the cluster that clients reach now, under the sidecar's own credential.
func (s *Sidecar) active() *upstream.Cluster { return s.principals.For("") }

// activeCluster is whichever cluster is active at each call.
type activeCluster struct{ sidecar *Sidecar }

func (c activeCluster) Topics() []*upstream.Topic { return c.sidecar.active().Topics() }

func (c activeCluster) TopicSettings(name string) (upstream.Settings, error) {
	return c.sidecar.active().TopicSettings(name)
}

func (c activeCluster) Metadata(ctx context.Context, req *kmsg.MetadataRequest) (*kmsg.MetadataResponse, error) {
	return c.sidecar.active().Metadata(ctx, req)
}

func (s *security) reachingStandby(cfg *config.Standby) upstream.Options {
	return upstream.Options{
		Section: "upstream.standby", Seeds: cfg.Brokers, ClusterID: cfg.ClusterID,
		TLS: s.standby.TLS, SASL: s.standby.Own, PerPrincipal: s.standby.PerPrincipal(),
	}
}

func decisionFile(cfg *config.Config) storedFile {
	return storedFile(filepath.Join(cfg.DataDir, "failover.json"))
}

// openStandby needs the store and the primary open. Unless remembering, it saves nothing and writes to no cluster.
func (s *Sidecar) openStandby(ctx context.Context, remembering bool) (err error) {
	options := standby.Options{Own: decisionFile(s.cfg), Logger: s.log}
	if s.cfg.Store.Redis != nil {
		options.Shared = storedValue{s.store, "failover"}
	}
	cfg := s.cfg.Upstream.Standby
	if cfg == nil {
		if err := s.checkNotOnStandby(ctx, options); err != nil || !remembering {
			return err
		}
		return s.checkFleetNotOnStandby(ctx)
	}
	// Format 1 cannot say which cluster a record's doubt is about.
	if err := s.requireFormat2(ctx, "upstream.standby", "run without it"); err != nil {
		return err
	}
	cluster, err := s.openStandbyCluster(remembering)
	if err != nil {
		return err
	}
	s.atEnd(cluster.Close)
	options.Clusters, options.SameOffsets = [2]*upstream.Cluster{s.cluster, cluster}, cfg.SameOffsets
	if remembering {
		host, _ := os.Hostname() // the address tells sidecars apart too
		options.Name, options.Shown = host, storedFile(filepath.Join(s.cfg.DataDir, "shown.json"))
	}
	if s.clients != nil {
		options.Name, options.Admin = options.Name+"/"+s.Addr(), s.AdminAddr()
	}
	s.standby, err = standby.Open(ctx, options)
	if err != nil {
		return err
	}
	s.atEnd(s.standby.Close)
	s.cluster.ShowHealthOf(func() *upstream.Cluster { return s.standby.Cluster(s.standby.State().Active()) })
	return nil
}

func (s *Sidecar) openStandbyCluster(remembering bool) (*upstream.Cluster, error) {
	options := s.security.reachingStandby(s.cfg.Upstream.Standby)
	options.Logger, options.CountWith = s.log.With("cluster", "standby"), s.cluster
	if remembering {
		options.DataDir = filepath.Join(s.cfg.DataDir, "standby")
		options.FollowsSettings = func(topic string) bool { return s.reloader.Policies().Load().Covers(topic) }
		if s.cfg.Store.Redis != nil {
			options.Shared = storedValue{s.store, "standby"}
		}
	}
	return upstream.New(options)
}

// checkNotOnStandby keeps a sidecar from going back to the primary only because its standby has left the configuration.
func (s *Sidecar) checkNotOnStandby(ctx context.Context, options standby.Options) error {
	last, _ := standby.Remembered(ctx, options.Own) // without a standby, nothing else depends on it
	chosenAnew := s.cfg.Upstream.ClusterID != "" && s.cfg.Upstream.ClusterID != last.PrimaryID
	if last.Active() == standby.Primary || chosenAnew || s.cluster.ID() == last.ClusterID {
		return nil
	}
	return &ConfigError{fmt.Errorf("decision %d moved this sidecar to the standby, cluster %q, and upstream.standby is gone: put it back; or, "+
		"to stay there, set upstream.brokers and upstream.cluster_id to that cluster's; or, to go back alone, remove failover.json from data_dir", last.Number, cmp.Or(last.ClusterID, "unknown"))}
}

// checkFleetNotOnStandby does the same for a new pod, which remembers nothing. Only the cluster can tell it, and one that
// does not is no reason to stay down. The sidecar may also never have been of that fleet, which cluster_id can say.
func (s *Sidecar) checkFleetNotOnStandby(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fleetPatience)
	defer cancel()
	last, err := standby.LastDecision(ctx, s.cluster)
	if err != nil || last.Active() == standby.Primary {
		return nil
	}
	left := fmt.Sprintf("decision %d moved this cluster's sidecars to their standby, cluster %q, and this one has no upstream.standby", last.Number, last.ClusterID)
	if s.cfg.Upstream.ClusterID == s.cluster.ID() {
		s.log.Error(left + "; it stays, since upstream.cluster_id names this cluster")
		return nil
	}
	return &ConfigError{fmt.Errorf("%s: put that back; or, to use this cluster all the same, set upstream.cluster_id to %q", left, s.cluster.ID())}
}

// startFailover has the sidecar tell the fleet how it is getting on. It needs the server started.
func (s *Sidecar) startFailover() {
	held := func() int64 { return int64(len(s.heldConsumers())) }
	s.standby.StartReports(standby.Custody{
		Settled: s.server.Settled, InDoubt: s.inDoubt.Load, Store: s.doubtStoreID, OnBoth: s.server.OnBoth, Held: held, Topics: s.writtenTopics,
		ResendsUntil: s.server.ResendsUntil,
	})
}

func (s *Sidecar) writtenTopics() (topics []string) {
	traffic, _ := s.server.Traffic()
	for _, t := range traffic { // sorted by topic
		topics = append(topics, t.Topic)
	}
	return slices.Compact(topics)
}
