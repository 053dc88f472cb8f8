package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/store"
)

const (
	ownerSize = 16
	// toolOwner holds what tools put into outboxes. No sidecar can have this name.
	toolOwner = "----------------"
	ownerFile = "redis-owner"
)

// grant is one tenure of a sidecar's name. Redis refuses a commit whose token is not the name's present one.
type grant struct {
	owner, token string
	// until is when the lease must be taken to have run out, unless it is renewed.
	until atomic.Pointer[time.Time]
}

type lease struct {
	grant atomic.Pointer[grant]

	// The rest belongs to whoever renews: Open, then keepLease.
	dir      string
	next     *grant    // to be taken; nil while grant is believed to be held
	down     bool      // the latest renewal failed
	contact  time.Time // when renewals last began to succeed after a failure
	refusal  string    // as last logged
	redialed time.Time // for want of replicas
	handover handover
}

func (g *grant) suspend() { g.until.Store(nil) }

// Leased implements store.Custody.
func (s *Store) Leased() bool {
	until := s.lease.grant.Load().until.Load()
	// The monotonic clock stands still while a machine is suspended, and the wall clock can be set back.
	now := time.Now()
	return until != nil && now.Before(*until) && now.Round(0).Before(until.Round(0))
}

// Moves implements store.Custody. It also signals when Redis responds again after it did not, when another
// server has become the primary, and when entries have been changed by a commit whose caller had given up.
func (s *Store) Moves() <-chan struct{} { return s.moves }

func (s *Store) signalMove() {
	select {
	case s.moves <- struct{}{}:
	default:
	}
}

func (s *Store) keepLease() {
	ticker := time.NewTicker(min(s.cfg.Redis.Lease/5, time.Second))
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-s.ctx.Done():
			return
		}
		err := s.inspect(s.ctx)
		if err == nil {
			err = s.renewLease(s.ctx)
			s.redialIfDeserted()
		}
		if s.ctx.Err() == nil {
			s.recordContact(err)
			s.logRefusal()
		}
	}
}

// renewalTimeout leaves time for a second try, on new connections, before the lease runs out.
func (s *Store) renewalTimeout() time.Duration {
	return min(s.timeout, max(s.cfg.Redis.Lease/4, dialTimeout))
}

// redialIfDeserted looks the server's name up again while replicas are missing. One of them may have been promoted,
// and the former primary may never learn of it.
func (s *Store) redialIfDeserted() {
	replicas := s.durability.Load().replicas
	if replicas.online < replicas.needed && time.Since(s.lease.redialed) > s.renewalTimeout() {
		s.lease.redialed = time.Now()
		s.server.redial(s.server.current())
	}
}

func (s *Store) recordContact(err error) {
	l := &s.lease
	switch {
	case err != nil && !l.down:
		s.log.Error("redis is unavailable; writes that need the store fail until it is back", "error", err)
	case err == nil && l.down:
		s.log.Info("redis is available again")
		l.contact = time.Now()
		s.signalMove() // an adoption's response may have been lost
	}
	l.down = err != nil
	if l.down {
		s.metrics.up.Set(0)
	} else {
		s.metrics.up.Set(1)
	}
}

// renewLease renews the lease, or takes a new one if it was lost.
func (s *Store) renewLease(ctx context.Context) error {
	l, lifetime := &s.lease, s.cfg.Redis.Lease
	action, g := "renew", l.grant.Load()
	if l.next != nil {
		action, g = "take", l.next
	}
	// When Redis or the way to it was down, every lease has run out though every sidecar lives. They get time to come back.
	wasLeased := s.Leased()
	othersHadTime := !l.down && time.Since(l.contact) > lifetime && s.durability.Load().uptime >= lifetime &&
		(wasLeased || l.grant.Load().token == "")

	asked := time.Now()
	reply, err := s.runLease(ctx, action, g, othersHadTime)
	if err != nil {
		return err
	}
	if reply.state != "held" {
		return s.replaceLease(ctx, g, reply.state == "taken")
	}
	// Counted from before the request, with a margin for clocks that run at different speeds.
	g.until.Store(new(asked.Add(lifetime * 9 / 10)))
	if !wasLeased && l.grant.Load().token != "" {
		l.contact = asked
	}
	l.grant.Store(g)
	l.next = nil
	l.handover.learn(asked, reply.owned, reply.parked)
	s.recordRenewal(reply)
	moved := reply.adopted > 0 || reply.changed > 0 || !wasLeased
	if moved {
		s.signalMove()
	}
	if moved || len(s.spools.partitions()) > 0 {
		s.refreshSpools(ctx)
	}
	return nil
}

func (s *Store) recordRenewal(reply leaseReply) {
	if reply.adopted > 0 {
		s.metrics.adopted.Add(float64(reply.adopted))
		s.log.Info("adopted the outboxes of a sidecar that has gone", "entries", reply.adopted)
	}
	waiting := reply.waits > 0
	switch waited := s.order.waiting.Swap(waiting); {
	case waiting && !waited:
		s.log.Info("other sidecars of the namespace have spools; writes to their partitions queue behind them")
	case waited && !waiting:
		s.log.Info("no write queues behind another sidecar's spool any longer")
	}
}

func (s *Store) replaceLease(ctx context.Context, lost *grant, nameTaken bool) error {
	lost.suspend()
	s.metrics.lost.Inc()
	s.lease.next = &grant{owner: lost.owner, token: newToken()}
	if !nameTaken {
		s.log.Warn("this sidecar lost its lease: another has adopted its outboxes, or redis has lost its data; taking a new lease")
		return s.renewLease(ctx)
	}
	// Taking the name back would start a duel.
	s.log.Warn("another sidecar runs from a copy of this data folder, and has taken over its outboxes; taking a new name")
	s.lease.next.owner = rand.Text()[:ownerSize]
	if err := saveOwner(s.lease.dir, s.lease.next.owner); err != nil {
		s.log.Warn("cannot save this sidecar's name; after a restart its outboxes wait for the lease to run out", "error", err)
	}
	return s.renewLease(ctx)
}

// leaseReply is what lease.lua returns.
type leaseReply struct {
	state                   string
	adopted, changed, waits int64
	owned, parked           []any
}

func (s *Store) runLease(ctx context.Context, action string, g *grant, adoptExpired bool) (reply leaseReply, err error) {
	var park, claim []byte
	if action == "renew" {
		park, claim = s.lease.handover.plan(time.Now(), s.cfg.Redis.Lease)
	}
	if len(park) > 0 {
		s.log.Warn("outboxes wait for their principals; the first sidecar that has one delivers its records", "outboxes", len(park)/hashSize)
	}
	err = s.server.exchange(ctx, s.keys[0], s.renewalTimeout(), func(ctx context.Context, primary *goredis.Client) error {
		parts, err := leaseScript.Run(ctx, primary, s.keys, action, g.owner, g.token, s.cfg.Redis.Lease.Milliseconds(),
			adoptExpired, store.LaneRetention.Milliseconds(), sessionRetention.Milliseconds(), s.lastFormat.Load(), park, claim).Slice()
		if err == nil {
			reply.state, _ = parts[0].(string)
			reply.adopted, _ = parts[1].(int64)
			reply.changed, _ = parts[2].(int64)
			reply.waits, _ = parts[3].(int64)
			reply.owned, _ = parts[5].([]any)
			reply.parked, _ = parts[6].([]any)
			format, _ := parts[4].(int64)
			s.lastFormat.Store(format)
		}
		return err
	})
	return reply, err
}

func (s *Store) releaseLease() {
	g := s.lease.grant.Load()
	if g.token == "" {
		return
	}
	g.suspend()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	s.refreshSpools(ctx)
	if _, err := s.runLease(ctx, "release", g, false); err != nil {
		s.log.Warn("cannot give up the lease; another sidecar adopts the outboxes when it runs out", "error", err)
	}
}

// loadOwner returns the sidecar's name, and makes one up the first time. The file is a format version, a space and the name.
func loadOwner(dir string) (string, error) {
	path := filepath.Join(dir, ownerFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		owner := rand.Text()[:ownerSize]
		return owner, saveOwner(dir, owner)
	}
	if err != nil {
		return "", err
	}
	var version int
	var owner string
	if _, err := fmt.Fscan(strings.NewReader(string(text)), &version, &owner); version > fileVersion {
		return "", fmt.Errorf("%s has format %d: it %w", path, version, store.ErrNewerFormat)
	} else if err != nil || len(owner) != ownerSize || owner == toolOwner {
		return "", fmt.Errorf("%s %w; remove it, and the outboxes are adopted when their lease runs out", path, store.ErrDamaged)
	}
	return owner, nil
}

func saveOwner(dir, owner string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return fsutil.WriteFile(filepath.Join(dir, ownerFile), fmt.Appendf(nil, "%d %s\n", fileVersion, owner))
}
