package redis

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	ca, addr := authtest.NewCA(t), harness.FreeAddr(t)
	server, client := ca.Issue("redis"), ca.Issue("sidecar")
	harness.StartRedis(t, "--tls-port", port(addr), "--tls-cert-file", server.CertFile, "--tls-key-file", server.KeyFile,
		"--tls-ca-cert-file", ca.File, "--requirepass", "other",
		// The permissions that docs/run/redis.md lists.
		"--user", "weir", "on", ">p@ss/word", "~weir:*", "+@hash", "+@sortedset", "+@connection", "+eval", "+evalsha", "+time", "+info", "+config|get")
	passwordFile := harness.WriteFile(t, filepath.Join(t.TempDir(), "password"), "p@ss/word\n")

	for name, c := range map[string]struct{ credentials, passwordFile, caFile, serverName, want string }{
		"password in the URL": {credentials: "weir:p%40ss%2Fword@", caFile: ca.File},
		"password in a file":  {credentials: "weir:@", passwordFile: passwordFile, caFile: ca.File},
		"wrong password":      {credentials: "weir:hunter2@", caFile: ca.File, want: "check the user and password"},
		"no password":         {caFile: ca.File, want: "check the user and password"},
		"unknown authority":   {caFile: authtest.NewCA(t).File, want: "check the certificates"},
		"wrong name":          {caFile: ca.File, serverName: "other.example.com", want: "check the certificates"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := settings(t, "rediss://"+c.credentials+addr+"/2")
			r := cfg.Redis
			r.PasswordFile, r.CAFile, r.ServerName, r.CertFile, r.KeyFile = c.passwordFile, c.caFile, c.serverName, client.CertFile, client.KeyFile
			if cfg.Namespace = harness.UniqueName(t); c.want == "" {
				s := open(t, cfg, t.TempDir())
				spool(t, s, "a")
				waitOutbox(t, s, "a")
				return
			}
			_, err := Open(t.Context(), cfg, Options{Dir: t.TempDir()})
			if !errors.Is(err, ErrUnsuitable) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestSentinelFailoverLosesNothing(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	replica := harness.StartRedis(t, "--replicaof", "127.0.0.1", port(primary.Addr))
	harness.Eventually(t, "the replica is online", func() bool {
		return strings.Contains(control(t, primary.Addr).Info(t.Context(), "replication").Val(), "state=online")
	})
	addr, dir := harness.FreeAddr(t), t.TempDir()
	conf := harness.WriteFile(t, filepath.Join(dir, "sentinel.conf"), fmt.Sprintf(
		"bind 127.0.0.1\nport %s\nrequirepass watcher\nsentinel monitor main 127.0.0.1 %s 1\nsentinel down-after-milliseconds main 600000\nsentinel failover-timeout main 5000\n",
		port(addr), port(primary.Addr)))
	harness.Start(t, harness.Command{Path: harness.Need(t, "redis-server"), Args: []string{conf, "--sentinel"}, Dir: dir})
	sentinel := goredis.NewSentinelClient(&goredis.Options{Addr: addr, Password: "watcher"})
	defer sentinel.Close()
	harness.Eventually(t, "the sentinel knows the replica", func() bool {
		known := sentinel.Replicas(t.Context(), "main").Val()
		return len(known) == 1 && known[0]["master-link-status"] == "ok"
	})

	cfg := settings(t, "redis+sentinel://"+addr+"/main")
	cfg.Redis.SentinelPasswordFile = harness.WriteFile(t, filepath.Join(dir, "password"), "watcher\n")
	s := open(t, cfg, t.TempDir())
	harness.Eventually(t, "commits wait for the replica", func() bool { return s.Leased() && s.durability.Load().waits.replicas == 1 })
	spool(t, s, "a", "b")
	if n := control(t, replica.Addr).HLen(t.Context(), s.keys[1]).Val(); n != 2 {
		t.Fatalf("the replica has %d entries when the commit returns", n)
	}
	primary.Kill()
	// Only now, so that a primary that is merely slow is not replaced.
	must(t, sentinel.Set(t.Context(), "main", "down-after-milliseconds", "2000").Err())
	harness.Eventually(t, "the new primary takes nothing without a replica", func() bool { return strings.Contains(fmt.Sprint(s.Refusal()), "0 of the 1 replicas") })
	waitOutbox(t, s, "a", "b")
	harness.StartRedis(t, "--replicaof", "127.0.0.1", port(replica.Addr))
	harness.Retry(t, "commits reach the new primary", func() error { return s.Commit(t.Context(), spooled("c")) })
	waitOutbox(t, s, "a", "b", "c")
}

func TestAReplicaThatSentinelHidesIsNeededAndStandsInForNoOther(t *testing.T) {
	t.Parallel()
	for lost, name := range []string{"shown", "hidden"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := harness.StartRedis(t)
			replicas := []*harness.Redis{primary.StartReplica(), primary.StartReplica("--replica-announced", "no")}
			addr, dir := harness.FreeAddr(t), t.TempDir()
			conf := harness.WriteFile(t, filepath.Join(dir, "sentinel.conf"), fmt.Sprintf(
				"bind 127.0.0.1\nport %s\nsentinel monitor main 127.0.0.1 %s 1\nsentinel down-after-milliseconds main 600000\n", port(addr), port(primary.Addr)))
			harness.Start(t, harness.Command{Path: harness.Need(t, "redis-server"), Args: []string{conf, "--sentinel"}, Dir: dir})
			sentinel := goredis.NewSentinelClient(&goredis.Options{Addr: addr})
			defer sentinel.Close()
			harness.Eventually(t, "the sentinel shows one replica", func() bool {
				known := sentinel.Replicas(t.Context(), "main").Val()
				return len(known) == 1 && known[0]["master-link-status"] == "ok"
			})
			s := open(t, settings(t, "redis+sentinel://"+addr+"/main"), t.TempDir())
			harness.Eventually(t, "the store has heard of it", func() bool { return s.server.watched.Load() != nil })
			harness.Retry(t, "commits work", func() error { return s.Commit(t.Context(), spooled("a")) })

			replicas[lost].Kill()
			harness.Eventually(t, "the loss is seen", func() bool { return s.durability.Load().replicas.online == 1 })
			if s.Commit(t.Context(), spooled("b")) == nil {
				t.Error("a commit was acknowledged that a replica which could be promoted lacks")
			}
		})
	}
}

func TestClusterFollowsTheNamespacesSlot(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var nodes [2]*harness.Redis
	var admins [2]*goredis.Client
	var bus [2]string
	for i := range nodes {
		bus[i] = port(harness.FreeAddr(t))
		nodes[i] = harness.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus[i], "--cluster-allow-replica-migration", "no",
			"--user", "weir", "on", ">secret", "~weir:*", "+@hash", "+@sortedset", "+@connection", "+eval", "+evalsha", "+time", "+info", "+config|get", "+cluster|slots")
		admins[i] = control(t, nodes[i].Addr)
	}
	must(t, admins[1].ClusterAddSlotsRange(ctx, 0, 16383).Err())
	must(t, admins[0].Do(ctx, "cluster", "meet", "127.0.0.1", port(nodes[1].Addr), bus[1]).Err())
	for _, admin := range admins {
		harness.Eventually(t, "the cluster forms", func() bool {
			return strings.Contains(admin.ClusterInfo(ctx).Val(), "cluster_state:ok") &&
				strings.Count(admin.ClusterNodes(ctx).Val(), "master") == 2
		})
	}

	_, err := Open(ctx, settings(t, "redis://weir:secret@"+nodes[0].Addr), Options{})
	if !strings.Contains(fmt.Sprint(err), "redis+cluster://") {
		t.Errorf("a node that is named as a single server gives: %v", err)
	}

	cfg := settings(t, "redis+cluster://weir:secret@"+nodes[0].Addr)
	if _, risk := open(t, cfg, "").Weaknesses(); !strings.Contains(fmt.Sprint(risk), "0 of the 1 replicas") {
		t.Fatalf("the risk of a Cluster without replicas is %v", risk)
	}
	cfg.Redis.Replicas = 0
	s := open(t, cfg, t.TempDir())
	spool(t, s, "a", "b")

	slot := admins[1].ClusterKeySlot(ctx, s.keys[0]).Val()
	to, from := admins[0].ClusterMyID(ctx).Val(), admins[1].ClusterMyID(ctx).Val()
	must(t, admins[0].Do(ctx, "cluster", "setslot", slot, "importing", from).Err())
	must(t, admins[1].Do(ctx, "cluster", "setslot", slot, "migrating", to).Err())
	for i, key := range admins[1].ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		must(t, admins[1].Do(ctx, "migrate", "127.0.0.1", port(nodes[0].Addr), key, 0, 60_000).Err())
		if i == 0 && s.Commit(ctx, spooled("halfway")) == nil {
			t.Fatal("a commit ran on half of the namespace")
		}
	}
	for _, admin := range admins {
		must(t, admin.Do(ctx, "cluster", "setslot", slot, "node", to).Err())
	}
	harness.Retry(t, "commits reach the slot's new node", func() error { return s.Commit(ctx, spooled("c")) })
	waitOutbox(t, s, "a", "b", "c")
}
