package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// durability is what the primary was last seen to promise, and how to wait for it.
type durability struct {
	// risk, if set, is why nothing new is taken into custody.
	risk error
	// advice is a weakness that is put up with.
	advice   string
	waitAOF  bool
	replicas int
	uptime   time.Duration
	run      string // differs for each server, and each start of one
}

var errLoading = errors.New("it is still loading its data")

// inspect reads the primary's settings. They can change with a failover or CONFIG SET, so it runs with each renewal.
func (s *Store) inspect(ctx context.Context) error {
	return s.server.exchange(ctx, s.keys[0], s.timeout, func(ctx context.Context, primary *goredis.Client) error {
		text, err := primary.Info(ctx).Result()
		if err != nil {
			return err
		}
		info := map[string]string{}
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			info[name] = value
		}
		if info["loading"] == "1" { // until it has read its log, a server reports that it keeps none
			return errLoading
		}
		old := s.durability.Load()
		uptime, _ := strconv.Atoi(info["uptime_in_seconds"])
		// Managed services withhold CONFIG, which leaves this unknown.
		maps.Copy(info, primary.ConfigGet(ctx, "*appendfsync*").Val())

		d := s.judge(info)
		d.uptime, d.run = time.Duration(uptime)*time.Second, info["run_id"]
		s.durability.Store(&d)
		if old != nil && old.run != d.run {
			s.signalMove() // it may lack the last commits, and then gives out positions that outboxes have read past
		}
		if d.advice != "" && (old == nil || old.advice != d.advice) {
			s.log.Warn("redis is not set up as well as it could be", "advice", d.advice)
		}
		if d.risk != nil && old != nil && old.risk == nil {
			s.log.Error("redis is no longer safe, so nothing new is taken into custody", "error", d.risk)
		}
		return nil
	})
}

func (s *Store) judge(info map[string]string) (d durability) {
	var major, minor int
	_, _ = fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor) // an unknown version counts as an old one
	logged := info["aof_enabled"] == "1"
	d.waitAOF = logged && (major > 7 || major == 7 && minor >= 2)

	online := 0
	for name, value := range info {
		if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
			online++
		}
	}
	if d.replicas = min(s.cfg.Redis.Replicas, online); s.cfg.Redis.Replicas < 0 {
		d.replicas = min(online, 1)
	}

	switch policy := info["maxmemory_policy"]; {
	case policy != "noeviction":
		d.risk = fmt.Errorf("redis at %s %w: its maxmemory-policy is %q, so it may evict acknowledged records; set maxmemory-policy noeviction",
			s.server.name, ErrUnsuitable, policy)
	case !logged && !s.cfg.Redis.AllowVolatile:
		d.risk = fmt.Errorf("redis at %s %w: it has appendonly no, so a restart would lose acknowledged records; "+
			"set appendonly yes, or accept that with store.redis.allow_volatile: true", s.server.name, ErrUnsuitable)
	case online < s.cfg.Redis.Replicas:
		d.risk = fmt.Errorf("redis at %s has %d replicas online, and store.redis.replicas is %d", s.server.name, online, s.cfg.Redis.Replicas)
	}

	switch fsync := info["appendfsync"]; {
	case !logged:
		d.advice = "without appendonly yes, records in custody last only as long as a server keeps them in memory"
	case fsync == "always" && info["no-appendfsync-on-rewrite"] == "yes":
		d.advice = "it syncs nothing while it rewrites its log or saves, so commits then wait, or are lost if its machine crashes; set no-appendfsync-on-rewrite no"
	case fsync == "always":
	case fsync == "no":
		d.waitAOF = false // it would never return
		d.advice = "with appendfsync no, a crash of Redis's machine loses acknowledged records; set appendfsync always"
	case d.waitAOF:
		d.advice = "each commit waits for the next fsync, up to a second; appendfsync always is much quicker"
	default:
		d.advice = "this version has no WAITAOF, so a crash of its machine can lose the last second; set appendfsync always"
	}
	return d
}

// queueWaits adds the commands that return once the connection's last write is as safe as d says, and returns their check.
func (d *durability) queueWaits(ctx context.Context, pipe goredis.Pipeliner, timeout time.Duration) (check func() error) {
	var synced, copied *goredis.Cmd
	if d.waitAOF {
		synced = pipe.Do(ctx, "waitaof", 1, 0, timeout.Milliseconds())
	}
	if d.replicas > 0 {
		copied = pipe.Do(ctx, "wait", d.replicas, timeout.Milliseconds())
	}
	return func() error {
		if synced != nil {
			if counts, err := synced.Int64Slice(); err != nil || len(counts) == 0 || counts[0] < 1 {
				return fmt.Errorf("the write was not synced in time (WAITAOF: %v); look at Redis's disk, and set appendfsync always", describe(counts, err))
			}
		}
		if copied != nil {
			if count, err := copied.Int(); err != nil || count < d.replicas {
				return fmt.Errorf("the write did not reach %d replicas in time (WAIT: %v)", d.replicas, describe(count, err))
			}
		}
		return nil
	}
}

// describe keeps err out of the chain: an error from a wait must not pass for a refusal of the write.
func describe[T any](value T, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(value)
}

// Weaknesses returns what was last seen of the primary: a weakness that is put up with, and a reason to store nothing new.
func (s *Store) Weaknesses() (advice string, risk error) {
	if d := s.durability.Load(); d != nil {
		return d.advice, d.risk
	}
	return "", nil
}
