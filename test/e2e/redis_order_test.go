package e2e

import (
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// spooledScene leaves a sidecar with a spool, and the cluster out of its reach. A second sidecar goes around the relay.
func spooledScene(t *testing.T, config string) *redisScene {
	t.Helper()
	s := newRedisScene(t).start(config)
	s.relay.Down()
	for range 3 {
		s.mustPay()
	}
	return s
}

// replace starts another sidecar, which can reach the cluster, and returns the former one.
func (s *redisScene) replace(rule, config string) *harness.Sidecar {
	former := s.sidecar
	s.sidecar = harness.StartSidecar(s.t, s.cluster, harness.SidecarOptions{Rule: rule, Config: config})
	return former
}

func TestRedisReplacementQueuesBehindADeadPodsSpool(t *testing.T) {
	t.Parallel()
	for _, action := range []string{"spool", "retry_later", "dead_letter", "drop"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			config := redisConfig(harness.StartRedis(t).URL, "lease: 2s")
			s := spooledScene(t, config)
			s.sidecar.Kill()
			s.replace("on_exhausted: "+action+"\nretry: {deadline: 500ms}", config)
			s.mustPay()
			s.mustPay()
			s.drain()
		})
	}
}

func TestRedisDrainTellsOfADeadPodsSpool(t *testing.T) {
	t.Parallel()
	config := redisConfig(harness.StartRedis(t).URL, "lease: 1m")
	s := spooledScene(t, config)
	s.sidecar.Kill()
	s.replace("on_exhausted: spool", config)
	dlqRun(t, 0, dlqArgs(s.sidecar.Admin, "drain"), "still holds 3 records in outboxes")
	dlqRun(t, 0, dlqArgs(s.sidecar.Admin, "drain --json"), `"dead_letters":0`, `"in_other_outboxes":3`)
}

func TestRedisRollingUpdateKeepsOrder(t *testing.T) {
	t.Parallel()
	config := redisConfig(harness.StartRedis(t).URL, "lease: 1m") + "\nshutdown_grace: 200ms"
	s := spooledScene(t, config)
	old := s.replace("retry: {deadline: 100ms}", config)
	s.mustPay()
	s.waitMetric("weir_redis_behind", 1)
	old.Signal(syscall.SIGTERM)
	s.mustPay()
	old.Wait()
	s.mustPay()
	s.drain()
}

func TestRedisSidecarThatStartsWaitsForALiveOnesSpool(t *testing.T) {
	t.Parallel()
	config := redisConfig(harness.StartRedis(t).URL, "lease: 1m")
	s := spooledScene(t, config)
	s.replace("retry: {deadline: 100ms}", config)
	s.mustPay()
	other := harness.CreateTopic(t, s.cluster, 1)
	if ack := harness.MustSend(t, harness.Franz.Producer(t, s.sidecar, harness.ProducerOptions{}), other, "elsewhere")[0]; ack.Offset != 0 && !ack.InCustody() {
		t.Errorf("a write to another partition got %+v", ack)
	}
	harness.WaitRecords(t, s.cluster, other, 1)
	s.drain()
	s.waitMetric("weir_redis_behind", 0)
}

func TestRedisSidecarThatIsStuckHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	config := redisConfig(harness.StartRedis(t).URL, "lease: 2s")
	s := spooledScene(t, config)
	s.replace("on_exhausted: retry_later", config)
	s.mustPay()
	s.relay.Up()
	harness.CheckOnce(t, harness.WaitRecords(t, s.cluster, s.topic, len(s.acked)), s.acked)
}

func TestRedisAwayAtARestartLetsNothingOvertakeTheSpool(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	s := spooledScene(t, redisConfig(server.URL, "lease: 2s"))
	s.sidecar.Kill()
	server.Kill()
	s.relay.Up()
	s.sidecar.WriteRule("on_exhausted: retry_later\nretry: {deadline: 200ms}")
	s.sidecar.Restart()

	request := harness.ProduceRequest(s.topic, 0, -1, harness.PlainBatch("too early"))
	request.TimeoutMillis = 1000
	if response := harness.Call[*kmsg.ProduceResponse](harness.Dial(t, s.sidecar.Addr), request); response.Topics[0].Partitions[0].ErrorCode == 0 {
		t.Error("a write overtook the spool")
	}
	other := harness.CreateTopic(t, s.cluster, 1)
	harness.MustSend(t, harness.Franz.Producer(t, s.sidecar, harness.ProducerOptions{}), other, "without redis")
	server.Restart()
	s.mustPay()
	s.drain()
}
