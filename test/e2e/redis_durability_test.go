package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// redisScene is a sidecar with Redis, in front of a cluster that can be taken away.
type redisScene struct {
	t       *testing.T
	cluster *harness.Cluster
	relay   *harness.Relay
	topic   string
	sidecar *harness.Sidecar
	sent    int
	acked   []string
}

func newRedisScene(t *testing.T) *redisScene {
	t.Helper()
	cluster := harness.SharedBroker(t)
	return &redisScene{t: t, cluster: cluster, relay: harness.StartRelay(t, cluster), topic: harness.CreateTopic(t, cluster, 1)}
}

func redisConfig(url, more string) string {
	return "store: {namespace: checkout, redis: {url: '" + url + "', " + more + "}}"
}

// start replaces the sidecar by one with a new data folder, which writes a record while the cluster is there.
func (s *redisScene) start(config string) *redisScene {
	s.t.Helper()
	s.sidecar = harness.StartSidecar(s.t, s.relay, harness.SidecarOptions{Rule: custodySpoolRule, Config: config})
	s.mustPay()
	return s
}

// pay writes one record, and reports whether it was acknowledged. The only other result is an error that clients retry.
func (s *redisScene) pay() bool {
	s.t.Helper()
	s.sent++
	value := fmt.Sprint("payment ", s.sent)
	code := harness.Dial(s.t, s.sidecar.Addr).Produce(s.topic, 0, harness.PlainBatch(value)).ErrorCode
	if code == 0 {
		s.acked = append(s.acked, value)
	} else if err := kerr.ErrorForCode(code); !kerr.IsRetriable(err) {
		s.t.Fatalf("%s failed for good: %v", value, err)
	}
	return code == 0
}

func (s *redisScene) mustPay() {
	s.t.Helper()
	harness.Eventually(s.t, "a payment is acknowledged", s.pay)
}

// mustRefuse waits until the status, the metric and the log give a reason, and then expects no custody.
func (s *redisScene) mustRefuse(reason string) {
	s.t.Helper()
	harness.Eventually(s.t, "the status says: "+reason, func() bool {
		_, status := harness.Get(s.t, "http://"+s.sidecar.Admin+"/api/v1/status")
		return strings.Contains(status, reason) && s.sidecar.Metrics().Sum("weir_redis_unsafe") == 1
	})
	s.sidecar.WaitLog("nothing new is taken into custody", reason)
	if s.pay() {
		s.t.Fatalf("a record was taken into custody although: %s", reason)
	}
}

func (s *redisScene) waitMetric(name string, want float64) {
	s.t.Helper()
	harness.Eventually(s.t, fmt.Sprint(name, " is ", want), func() bool { return s.sidecar.Metrics().Sum(name) == want })
}

// drain ends the outage, and expects exactly the acknowledged records, in order.
func (s *redisScene) drain() {
	s.t.Helper()
	s.relay.Up()
	harness.WaitRecords(s.t, s.cluster, s.topic, len(s.acked))
	harness.Eventually(s.t, "the store is empty", func() bool {
		listed := harness.Weir(s.t, "dlq", "list", "--json", "--admin", s.sidecar.Admin) // it may fail until the store's breaker has closed
		return listed.Code == 0 && listed.Stdout == ""
	})
	harness.CheckInOrder(s.t, harness.ReadTopic(s.t, s.cluster, s.topic), s.acked)
}

// cutOff leaves a replica running with the data that it has, as a partition would.
func cutOff(replica *harness.Redis) { replica.Do("replicaof", "no", "one") }

func TestRedisReplicaThatWasAwayTakesOver(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	replica, name := primary.StartReplica(), harness.StartRedisName(t, primary)
	s := newRedisScene(t).start(redisConfig(name.URL, "lease: 2s"))
	s.relay.Down()
	s.mustPay()
	cutOff(replica)
	s.mustRefuse("shows 0 of the 1 replicas")

	// A sidecar that has never seen the replica knows of it from the one that took over.
	s.sidecar.Kill()
	primary.Kill()
	name.PointAt(replica)
	s.relay.Up()
	s.start(redisConfig(name.URL, "lease: 2s"))
	s.drain()
	s.relay.Down()
	s.mustRefuse("store.redis.replicas")

	replica.StartReplica() // under another address
	s.mustPay()
	s.drain()
}

func TestRedisNeedsEveryReplicaThatCouldBePromoted(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	first, second, name := primary.StartReplica(), primary.StartReplica(), harness.StartRedisName(t, primary)
	s := newRedisScene(t).start(redisConfig(name.URL, "lease: 5s"))
	s.waitMetric("weir_redis_replicas_needed", 2)
	s.relay.Down()
	s.mustPay()
	second.Kill()
	s.mustRefuse("shows 1 of the 2 replicas")
	second.Restart()
	s.mustPay()

	// After a failover there is one replica fewer to wait for.
	primary.Kill()
	first.Do("replicaof", "no", "one")
	host, port, _ := strings.Cut(first.Addr, ":")
	second.Do("replicaof", host, port)
	name.PointAt(first)
	s.waitMetric("weir_redis_replicas_needed", 1)
	s.mustPay()
	s.drain()
}

func TestRedisStaleReplicaBringsNoDeliveredRecordBack(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	replica, name := primary.StartReplica(), harness.StartRedisName(t, primary)
	s := newRedisScene(t).start(redisConfig(name.URL, "lease: 5s"))
	s.relay.Down()
	for range 5 {
		s.mustPay()
	}
	cutOff(replica)
	s.mustRefuse("shows 0 of the 1 replicas")
	s.drain()
	s.mustPay()

	primary.Kill()
	name.PointAt(replica)
	s.sidecar.WaitLog("redis lacks the latest commits")
	s.drain()
}

func TestRedisCommitThatNoReplicaConfirmsWaitsForItsDelivery(t *testing.T) {
	t.Parallel()
	harness.Eventually(t, "the record's commit is the first that goes unconfirmed", func() bool { return redisHoldsACommit(t) })
}

// redisHoldsACommit returns false if a write in the background found the fault first, so that the record was refused unstored.
func redisHoldsACommit(t *testing.T) bool {
	primary := harness.StartRedis(t)
	primary.StartReplica()
	// The replica looks healthy, and so the commit is applied. Only then does it turn out that WAIT confirms nothing.
	s := newRedisScene(t).start(redisConfig(primary.URL, "lease: 5s"))
	s.relay.Down()
	s.mustPay()
	conn, request := harness.Dial(t, s.sidecar.Addr), harness.ProduceRequest(s.topic, 0, -1, harness.PlainBatch("held"))
	primary.Do("acl", "setuser", "default", "-wait")
	var code int16
	written := make(chan int, 1)
	go func() {
		defer close(written)
		if response, err := conn.Try(request); err == nil {
			code = response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode
			written <- len(harness.ReadTopic(t, s.cluster, s.topic))
		}
	}()
	s.sidecar.WaitLog("nothing new is taken into custody", "did not reach 1 replicas")
	s.relay.Up()
	n := <-written
	if code != 0 {
		s.drain() // finds no trace of it
		return false
	}
	s.acked = append(s.acked, "held")
	s.drain()
	if n != len(s.acked) {
		t.Errorf("when its client got a response, the topic had %d of %d records", n, len(s.acked))
	}
	s.mustPay()
	return true
}

func TestRedisUnderSentinelIgnoresAReplicaOfPriorityZero(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	promotable, barred := primary.StartReplica(), primary.StartReplica("--replica-priority", "0")
	sentinel := primary.StartSentinel()
	harness.Eventually(t, "the sentinel has read both replicas", func() bool {
		replicas := sentinel.Do("sentinel", "replicas", "main")
		return strings.Count(replicas, "master-link-status:ok")+strings.Count(replicas, "master-link-status ok") == 2
	})
	s := newRedisScene(t).start(redisConfig(sentinel.URL, "lease: 2s"))
	s.relay.Down()
	promotable.Kill()
	s.mustRefuse("shows 0 of the 1 replicas")
	barred.Kill()
	harness.Eventually(t, "the primary has no replica", func() bool { return strings.Contains(primary.Do("info"), "connected_slaves:0") })
	promotable.Restart()
	s.mustPay()
	s.drain()
}

func TestRedisWithZeroReplicasWaitsForNone(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	replica := primary.StartReplica()
	s := newRedisScene(t).start(redisConfig(primary.URL, "replicas: 0"))
	replica.Kill()
	s.relay.Down()
	s.mustPay()
	s.drain()
}

func TestRedisThatStopsSyncingGetsNoCustody(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ setting, unsafe, safe string }{
		{"appendfsync", "no", "always"},
		{"appendfsync", "everysec", "always"},
		{"no-appendfsync-on-rewrite", "yes", "no"},
	} {
		t.Run(c.setting+" "+c.unsafe, func(t *testing.T) {
			t.Parallel()
			server := harness.StartRedis(t, "--"+c.setting, c.unsafe)
			s, remedy := newRedisScene(t).start(redisConfig(server.URL, "lease: 2s")), "set "+c.setting+" "+c.safe
			s.relay.Down()
			if c.unsafe == "everysec" && strings.Contains(server.Do("command", "info", "waitaof"), "waitaof") {
				s.mustPay()
				s.drain()
				return
			}
			s.mustRefuse(remedy)
			server.Do("config", "set", c.setting, c.safe)
			s.mustPay()
			server.Do("config", "set", c.setting, c.unsafe)
			s.mustRefuse(remedy)
			s.drain()

			s.start(redisConfig(server.URL, "allow_volatile: true"))
			s.relay.Down()
			s.mustPay()
			s.drain()
		})
	}
}

func TestRedisThatWithholdsItsSettingsIsNotTrusted(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t, "--rename-command", "info", "", "--rename-command", "config", "")
	s := newRedisScene(t).start(redisConfig(server.URL, ""))
	s.relay.Down()
	s.mustRefuse("allow this user +info")
	s.drain()

	s.start(redisConfig(server.URL, "allow_volatile: true, replicas: 0"))
	s.relay.Down()
	s.mustPay()
	s.drain()
}

func TestRedisThatEvictsOnlyExpiringKeysIsAccepted(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t, "--maxmemory-policy", "volatile-lru")
	s := newRedisScene(t).start(redisConfig(server.URL, ""))
	s.relay.Down()
	s.mustPay()
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, s.sidecar, harness.ProducerOptions{}), s.topic, "with a lane record")
	s.acked = append(s.acked, "with a lane record")
	if keys := server.Do("info", "keyspace"); !strings.Contains(keys, ",expires=0,") {
		t.Errorf("some keys expire: %s", keys)
	}
	server.Do("config", "set", "maxmemory", "1")
	if s.pay() {
		t.Error("a full Redis took a record")
	}
	s.drain()
}

func TestRedisFailoverByDNSKeepsTheLease(t *testing.T) {
	t.Parallel()
	for how, depose := range map[string]func(old, promoted *harness.Redis){
		"demoted": func(old, promoted *harness.Redis) {
			host, port, _ := strings.Cut(promoted.Addr, ":")
			old.Do("replicaof", host, port)
		},
		"frozen":  func(old, _ *harness.Redis) { old.Pause() },
		"unaware": func(_, _ *harness.Redis) {},
	} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			old := harness.StartRedis(t)
			promoted, name := old.StartReplica(), harness.StartRedisName(t, old)
			s := newRedisScene(t).start(redisConfig(name.URL, "lease: 15s"))
			s.relay.Down()
			s.mustPay()
			// Each of these readers needs a connection of its own, which fills the sidecar's pool.
			old.Do("client", "pause", 500)
			var readers sync.WaitGroup
			for range 16 {
				readers.Go(func() { harness.Get(t, "http://"+s.sidecar.Admin+"/metrics") })
			}
			readers.Wait()

			promoted.Do("replicaof", "no", "one")
			leaseEnd := func() float64 {
				const script = "return redis.call('zrange', KEYS[1], 0, 0, 'withscores')[2]"
				milliseconds, err := strconv.ParseFloat(promoted.Do("eval", script, 1, "weir:{checkout}:leases"), 64)
				if err != nil {
					t.Fatal(err)
				}
				return milliseconds
			}
			last := leaseEnd()
			name.PointAt(promoted)
			depose(old, promoted)
			harness.Eventually(t, "the lease is renewed", func() bool { return leaseEnd() != last })
			if gap := leaseEnd() - last; gap >= 15_000 {
				t.Errorf("a lease of 15 s was renewed after %.0f ms", gap)
			}
			s.drain()
		})
	}
}

// The sidecar cannot tell whether the replica had the first copy before it went.
func TestRedisResendOfASpooledBatchGetsNoSuccessWhileTheReplicaIsAway(t *testing.T) {
	t.Parallel()
	primary := harness.StartRedis(t)
	replica := primary.StartReplica()
	s := newRedisScene(t).start(redisConfig(primary.URL, "lease: 5s"))
	conn := harness.Dial(t, s.sidecar.Addr)
	id, epoch := conn.InitProducerID()
	s.mustPay()
	s.relay.Down()
	batch := harness.IdempotentBatch(id, epoch, 0, "resent")
	succeeds := func() bool { return conn.Produce(s.topic, 0, batch).ErrorCode == 0 }
	harness.Eventually(t, "the batch to be spooled", succeeds)

	replica.Kill()
	s.sidecar.WaitLog("nothing new is taken into custody")
	if succeeds() {
		t.Error("a resend succeeded on the primary's copy alone")
	}
	s.relay.Up()
	harness.Eventually(t, "the resend to succeed once its batch is in the topic", succeeds)
	harness.CheckInOrder(t, harness.ReadTopic(t, s.cluster, s.topic), append(s.acked, "resent"))
}
