//go:build chaos && linux

package chaos

import (
	"slices"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/test/harness"
)

// redisPair is a primary and its replica under a sentinel.
type redisPair struct {
	t                          *testing.T
	primary, replica, sentinel *harness.Redis
}

func startRedis(t *testing.T) *redisPair {
	r := &redisPair{t: t, primary: harness.StartRedis(t)}
	r.replica = r.primary.StartReplica()
	r.sentinel = r.primary.StartSentinel()
	r.primary.Name, r.replica.Name = "redis 1", "redis 2"
	return r
}

func (r *redisPair) waitWhole() {
	r.primary.WaitReady()
	r.replica.WaitReady()
	harness.Eventually(r.t, "Redis's replica to have the data", func() bool {
		info := r.replica.Do("info")
		return strings.Contains(r.primary.Do("info", "replication"), "state=online") && strings.Contains(info, "master_link_status:up") &&
			strings.Contains(info, "aof_rewrite_in_progress:0") && strings.Contains(info, "aof_rewrite_scheduled:0")
	})
}

// failOver kills the primary, has the sentinel promote the replica, and leaves the former primary to be started as a replica.
func (r *redisPair) failOver() {
	sentinel := goredis.NewSentinelClient(&goredis.Options{Addr: r.sentinel.Addr})
	defer sentinel.Close()
	r.primary.Kill()
	harness.Retry(r.t, "the sentinel to begin a failover", func() error { return sentinel.Failover(r.t.Context(), "main").Err() })
	harness.Eventually(r.t, "the sentinel to end its failover", func() bool {
		master := sentinel.Master(r.t.Context(), "main").Val()
		return master["ip"]+":"+master["port"] == r.replica.Addr
	})
	r.primary, r.replica = r.replica, r.primary
	at := slices.Index(r.primary.Args, "--replicaof")
	r.primary.Args = r.primary.Args[:at]
	host, port, _ := strings.Cut(r.primary.Addr, ":")
	r.replica.Args = append(r.replica.Args, "--replicaof", host, port)
}
