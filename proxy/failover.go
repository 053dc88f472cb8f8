package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/failover"
	"github.com/weirmq/weir/proxy/internal/position"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// noticeRetry is the pause before a notice is offered again to a store that may have been lost with the primary.
const noticeRetry = 5 * time.Second

// newFailover returns nil without a standby.
func (s *Sidecar) newFailover(ctx context.Context, records *manager.Manager) *failover.Service {
	if s.standby == nil {
		return nil
	}
	service := failover.New(failover.Options{
		Switch: s.standby, Target: s.failoverTarget, Held: s.heldConsumers, Release: s.server.Release, Checking: s.server.ChecksPositions,
		InDoubt: s.inDoubt.Load, OnBoth: s.server.OnBoth, Logger: s.log,
	})
	s.registry.MustRegister(service)
	s.work(ctx, func(ctx context.Context) { s.announceDecisions(ctx, records) })
	return service
}

func (s *Sidecar) heldConsumers() (held []httpapi.HeldConsumer) {
	for _, h := range s.server.Held() {
		held = append(held, httpapi.HeldConsumer{
			Group: h.Group, Client: h.ClientID, Topic: h.Topic, Partition: h.Partition, Since: h.Since.UTC(), Reason: string(h.Reason), Mend: h.Remedy(),
		})
	}
	return held
}

// announceHeld tells the webhooks of the topic's rules, or all of them of a group whose topics are not known.
func (s *Sidecar) announceHeld(h position.Held) {
	event := announce.Event{Kind: announce.KindConsumerHeld, Time: time.Now().UTC(), Topic: h.Topic, Group: h.Group, Reason: string(h.Reason), Error: h.Remedy()}
	if h.Topic != "" {
		event.Partition, event.Offset = &h.Partition, &h.Offset
	}
	notes := announce.NotesForTeams(s.reloader.Policies().Load(), event)
	if len(notes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.store.Commit(ctx, &store.Tx{Notes: notes}) // the log and the alert tell of it too
}

func (s *security) reachingSide(cfg *config.Config, side standby.Side, clusterID string) upstream.Options {
	options := s.reaching(upstream.Options{Seeds: cfg.Upstream.Brokers, ClusterID: cfg.Upstream.ClusterID})
	if side == standby.Standby {
		options = s.reachingStandby(cfg.Upstream.Standby)
	}
	options.ClusterID = cmp.Or(options.ClusterID, clusterID)
	return options
}

func (s *Sidecar) failoverTarget(to standby.Side) failover.Target {
	source := s.standby.Cluster(to.Other())
	target := failover.Target{
		Side: to, SameOffsets: s.standby.SameOffsets(), Policies: s.reloader.Policies().Load(),
		Remembered: source.Topics(), SourceLost: source.Health() != nil,
		Reach: func(side standby.Side) upstream.Options {
			cluster := s.standby.Cluster(side)
			options := s.security.reachingSide(s.cfg, side, cluster.ID())
			if cluster.ID() != "" { // the sidecar may know a way that its seeds no longer show
				options.Seeds = slices.Clone(options.Seeds)
				for _, broker := range cluster.Brokers() {
					options.Seeds = append(options.Seeds, broker.Addr())
				}
			}
			return options
		},
	}
	if !s.cfg.Upstream.PerPrincipal() {
		return target
	}
	traffic, _ := s.server.Traffic()
	written := map[string][]string{}
	for _, t := range traffic {
		// A client that has only tried to write loses nothing by a switch, and must not stand in its way.
		err := s.principals.On(to.Other(), t.Principal).MayHold(t.Topic)
		if !errors.Is(err, upstream.ErrWriteDenied) && !errors.Is(err, upstream.ErrWriteUnknown) {
			written[t.Principal] = append(written[t.Principal], t.Topic)
		}
	}
	for name, topics := range written {
		if cluster := s.principals.On(to, name); cluster.MissingCredential() == nil {
			target.Writers = append(target.Writers, failover.Writer{Principal: name, Target: cluster, Topics: slices.Compact(slices.Sorted(slices.Values(topics)))})
		}
	}
	return target
}

// announceDecisions tells the audit log and the webhooks of each decision that this sidecar follows, also of one that it
// has found at its start. One that comes while the store is away replaces the one before.
func (s *Sidecar) announceDecisions(ctx context.Context, records *manager.Manager) {
	for announced := int64(0); ; {
		state := s.standby.State()
		var retry <-chan time.Time
		if state.Number != announced && state.Followed.After(s.began) {
			if err := s.announceDecision(ctx, records, state); err != nil {
				retry = time.After(noticeRetry)
			} else {
				announced = state.Number
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-state.Ended():
		case <-retry:
		}
	}
}

func (s *Sidecar) announceDecision(ctx context.Context, records *manager.Manager, state *standby.State) error {
	decision := failover.DecisionOf(state.Decision)
	event := announce.Event{Kind: announce.KindFailover, Time: state.Followed.UTC(), Decision: &decision, Sidecar: s.standby.Name()}
	outcome := s.standby.Name() + " has followed to the " + decision.Active
	if !state.Planned {
		event.Absent = failover.Absence(state.Active().Other())
		outcome += "; " + event.Absent
	}
	if notes := announce.NotesForTeams(s.reloader.Policies().Load(), event); len(notes) > 0 {
		if err := s.store.Commit(ctx, &store.Tx{Notes: notes}); err != nil {
			return err
		}
	}
	request := url.Values{"decision": {strconv.FormatInt(state.Number, 10)}, "planned": {strconv.FormatBool(state.Planned)}}
	return records.AuditDone(manager.WithActor(ctx, manager.Actor{Description: state.By}), "follow", request, outcome, nil)
}

// CheckFailover says what would stand in the way of a switch from the cluster that the sidecar last used.
// It needs upstream.standby, and writes nothing.
func CheckFailover(ctx context.Context, cfg *config.Config, set *policy.Set) []httpapi.Finding {
	credentials, err := loadSecurity(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil // CheckCredentials says so
	}
	last, _ := standby.Remembered(ctx, decisionFile(cfg)) // or else the primary
	return failover.Check(ctx, failover.Target{
		Side: last.Active().Other(), SameOffsets: cfg.Upstream.Standby.SameOffsets, Policies: set,
		Reach: func(side standby.Side) upstream.Options { return credentials.reachingSide(cfg, side, "") },
	})
}
