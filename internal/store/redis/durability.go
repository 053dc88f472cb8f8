package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// durability is what the primary was last seen to promise, and how to wait for it.
type durability struct {
	// risk, if set, is why nothing new is taken into custody. One that wraps ErrUnsuitable also stops a start.
	risk error
	// advice is a weakness that is put up with.
	advice string
	waits  waits
	// replicas is how the primary's replicas compare with those that a commit needs.
	replicas replicaCount
	uptime   time.Duration
	run      string // differs for each server, and each start of one
	capped   bool   // the server has a maxmemory, and nothing that it could evict to stay below it
}

// serverInfo holds the fields of INFO, and the settings that CONFIG GET showed. A server may withhold either.
type serverInfo map[string]string

var (
	errLoading = errors.New("it is still loading its data")
	errReplica = errors.New("it is a replica, and store.redis must lead to the primary")
)

// inspect reads the primary's settings. They can change with a failover or CONFIG SET, so it runs with each renewal.
func (s *Store) inspect(ctx context.Context) error {
	return s.server.exchange(ctx, s.keys[0], s.renewalTimeout(), func(ctx context.Context, primary *goredis.Client) error {
		info, err := readInfo(ctx, primary)
		if err != nil {
			return err
		}
		replicas, err := s.countReplicas(ctx, primary, info)
		if err != nil {
			return err
		}
		d := s.durabilityOf(info, replicas)
		old := s.durability.Swap(&d)
		if old != nil && old.run != d.run {
			s.signalMove() // it may lack the last commits, and then gives out positions that outboxes have read past
		}
		if d.advice != "" && (old == nil || old.advice != d.advice) {
			s.log.Warn("redis is not set up as well as it could be", "advice", d.advice)
		}
		return nil
	})
}

func readInfo(ctx context.Context, primary *goredis.Client) (serverInfo, error) {
	text, err := primary.Info(ctx).Result()
	if err != nil && !withheld(err) {
		return nil, err
	}
	info := serverInfo{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[name] = value
	}
	switch {
	case info["loading"] == "1": // until it has read its log, a server reports that it keeps none
		return nil, errLoading
	case info["role"] == "slave":
		return nil, errReplica
	}
	settings, err := primary.ConfigGet(ctx, "*appendfsync*").Result()
	if err != nil && !isRedisError(err) {
		return nil, err
	}
	maps.Copy(info, settings)
	return info, nil
}

// withheld reports whether the server refuses the command itself, as an ACL or a managed service may.
func withheld(err error) bool {
	return goredis.IsPermissionError(err) || goredis.HasErrorPrefix(err, "unknown command")
}

func (info serverInfo) hasWaitAOF() bool {
	var major, minor int
	_, _ = fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor) // an unknown version counts as an old one
	return major > 7 || major == 7 && minor >= 2
}

func (info serverInfo) capped() bool {
	if limit := info["maxmemory"]; limit == "" || limit == "0" {
		return false
	}
	for name, keys := range info {
		if strings.HasPrefix(name, "db") && strings.HasPrefix(keys, "keys=") && !strings.Contains(keys, ",expires=0,") {
			return info["maxmemory_policy"] == "noeviction"
		}
	}
	return true
}

// volatility says how a crash could lose a commit that the server has confirmed, and the remedy. It is "" if none could.
func (info serverInfo) volatility() string {
	switch fsync := info["appendfsync"]; {
	case info["aof_enabled"] == "":
		return "it does not show in INFO whether it keeps a log; allow this user +info"
	case info["aof_enabled"] != "1":
		return "it has appendonly no, so a restart would lose acknowledged records; set appendonly yes"
	case fsync == "no":
		return "it has appendfsync no, so a crash of its machine would lose acknowledged records; set appendfsync always"
	case info["no-appendfsync-on-rewrite"] == "yes":
		return "it syncs nothing while it rewrites its log or saves; set no-appendfsync-on-rewrite no"
	case fsync == "always" || info.hasWaitAOF():
		return ""
	case fsync == "":
		return "it shows no appendfsync, and before 7.2 cannot confirm a sync; allow this user +config|get, or upgrade Redis"
	}
	return "it has appendfsync everysec, and before 7.2 cannot confirm a sync; set appendfsync always"
}

func (s *Store) durabilityOf(info serverInfo, replicas replicaCount) durability {
	d := durability{replicas: replicas, run: info["run_id"], uptime: math.MaxInt64, capped: info.capped()}
	if seconds, err := strconv.Atoi(info["uptime_in_seconds"]); err == nil {
		d.uptime = time.Duration(seconds) * time.Second
	}
	volatility := info.volatility()
	d.waits = waits{sync: volatility == "" && info.hasWaitAOF(), replicas: replicas.awaited}
	d.risk = cmp.Or(s.settingsRisk(info), s.replicasRisk(replicas))
	switch {
	case volatility != "" && s.cfg.Redis.AllowVolatile:
		d.advice = volatility
	case d.waits.sync && info["appendfsync"] == "everysec":
		d.advice = "each commit waits for the next fsync, up to a second; appendfsync always is much quicker"
	}
	return d
}

func (s *Store) settingsRisk(info serverInfo) error {
	const orAccept = "or accept the risk with store.redis.allow_volatile: true"
	policy, volatility := info["maxmemory_policy"], info.volatility()
	switch {
	// The volatile policies evict only keys that have an expiry, and no key of a namespace has one.
	case policy != "" && policy != "noeviction" && !strings.HasPrefix(policy, "volatile-"):
		return fmt.Errorf("redis at %s %w: its maxmemory-policy is %q, so it may evict acknowledged records; set maxmemory-policy noeviction",
			s.server.name, ErrUnsuitable, policy)
	case s.cfg.Redis.AllowVolatile:
		return nil
	case info["aof_enabled"] == "0":
		return fmt.Errorf("redis at %s %w: %s, %s", s.server.name, ErrUnsuitable, volatility, orAccept)
	case volatility != "":
		return fmt.Errorf("redis at %s is not safe: %s, %s", s.server.name, volatility, orAccept)
	case policy == "":
		return fmt.Errorf("redis at %s does not show in INFO whether it evicts keys; use one that does, %s", s.server.name, orAccept)
	}
	return nil
}

// Refusal says why nothing new is taken into custody, and the remedy. It is nil if Redis was safe when last seen. It does no I/O.
func (s *Store) Refusal() error {
	if d := s.durability.Load(); d != nil && d.risk != nil {
		return d.risk
	}
	if failure := s.unconfirmed.failure.Load(); failure != nil {
		return fmt.Errorf("redis at %s: %w", s.server.name, *failure)
	}
	return nil
}

// logRefusal logs each change of Refusal. It belongs to whoever renews the lease.
func (s *Store) logRefusal() {
	reason := ""
	if err := s.Refusal(); err != nil {
		reason = err.Error()
	}
	switch reason {
	case s.lease.refusal:
	case "":
		s.log.Info("redis is safe again, and takes records into custody")
	default:
		s.log.Error("redis could lose records, so nothing new is taken into custody; other writes and draining go on", "error", reason)
	}
	s.lease.refusal = reason
}

// Weaknesses returns what was last seen of the primary: a weakness that is put up with, and a reason to store nothing new.
func (s *Store) Weaknesses() (advice string, risk error) {
	if d := s.durability.Load(); d != nil {
		advice = d.advice
	}
	return advice, s.Refusal()
}
