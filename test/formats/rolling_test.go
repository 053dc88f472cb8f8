package formats

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// service writes numbered records through one sidecar for as long as it runs. Its client resends what a restart cuts off.
type service struct {
	topic    string
	acked    atomic.Int64
	stopping atomic.Bool
	running  sync.WaitGroup
}

func startService(t *testing.T, cluster *harness.Cluster, sidecar *harness.Sidecar, prefix string) *service {
	s := &service{topic: prefix + harness.UniqueName(t)}
	harness.CreateNamedTopic(t, cluster, s.topic, 1, 1)
	client := harness.NewClient(t, sidecar, kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.MetadataMinAge(50*time.Millisecond))
	s.running.Go(func() {
		for !s.stopping.Load() {
			value := fmt.Appendf(nil, "payment-%d", s.acked.Load())
			record := &kgo.Record{Topic: s.topic, Value: value, Headers: []kgo.RecordHeader{{Key: "message-id", Value: value}}}
			if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
				t.Errorf("%s: %v", value, err)
				return
			}
			s.acked.Add(1)
			time.Sleep(5 * time.Millisecond) // a steady load, which leaves the machine to the sidecars
		}
	})
	t.Cleanup(func() {
		client.Close() // a record that is in flight outlives its context
		s.stop()
	})
	return s
}

func (s *service) stop() {
	s.stopping.Store(true)
	s.running.Wait()
}

func (s *service) want() (values []string) {
	for n := range s.acked.Load() {
		values = append(values, fmt.Sprint("payment-", n))
	}
	return values
}

func TestRollingUpgradeOnRedisUnderLoadAndThroughAnOutage(t *testing.T) {
	t.Parallel()
	released, cluster, redis := harness.ReleasedBinary(t), harness.StartBrokers(t, 1, harness.BrokerOptions{}), harness.StartRedis(t)
	relay := harness.StartRelay(t, cluster)
	pod := func(binary string) *harness.Sidecar {
		sidecar := harness.NewSidecar(t, relay, harness.SidecarOptions{
			Config: "shutdown_grace: 0s\nstore: {namespace: checkout, redis: {url: '" + redis.URL + "', lease: 2s}}",
			Policies: map[string]string{"payments.yaml": `
team: payments
rules:
  - {topics: ['spool.*'], on_exhausted: spool, retry: {backoff: 10ms, max_backoff: 100ms, deadline: 500ms}}
  - {topics: ['dedupe.*'], on_exhausted: spool, retry: {backoff: 10ms, max_backoff: 100ms, deadline: 500ms}, dedupe: {header: message-id}}
`}})
		sidecar.Path = binary
		sidecar.Restart()
		return sidecar
	}
	pods := []*harness.Sidecar{pod(released), pod(released), pod(released)}
	var services []*service
	for _, sidecar := range pods {
		services = append(services, startService(t, cluster, sidecar, "spool."), startService(t, cluster, sidecar, "dedupe."))
	}
	start := time.Now()
	goOn := func(when string, services []*service) {
		t.Helper()
		for _, s := range services {
			from := s.acked.Load()
			harness.Eventually(t, s.topic+" is written "+when, func() bool { return s.acked.Load() >= from+10 })
		}
		t.Logf("%v: written %s", time.Since(start).Round(time.Millisecond), when)
	}
	upgrade := func() harness.Result { return harness.Weir(t, "store", "upgrade", "--yes", "--admin", pods[0].Admin) }
	goOn("before the upgrade", services)

	// The outage begins with batches in doubt.
	relay.OnProduce(func(harness.Request) harness.Fault { return harness.LoseResponse })
	goOn("while responses are lost", services)
	relay.Down()
	relay.OnProduce(nil)

	// The first pod is killed and comes back with its folder, and then with the first release again, and then for good.
	for _, binary := range []string{harness.Binary(t), released, harness.Binary(t)} {
		pods[0].Kill()
		pods[0].Path = binary
		pods[0].Restart()
		goOn("after a change of release", services)
	}
	if refused := upgrade(); refused.Code != 1 || !strings.Contains(refused.Stderr, "older release") {
		t.Fatalf("with two older sidecars, the upgrade got status %d: %s", refused.Code, refused.Stderr)
	}
	if shown := harness.MustWeir(t, "store", "format", "--admin", pods[0].Admin).Stdout; !strings.Contains(shown, "format 1") {
		t.Errorf("after a refused upgrade: %s", shown)
	}

	// The second loses its folder. Whoever adopts its spool, of either release, has to deliver it.
	pods[1].Kill()
	must(t, os.RemoveAll(pods[1].DataDir))
	pods[1].Path = harness.Binary(t)
	pods[1].Restart()
	goOn("after a pod was replaced", services)

	// Both releases drain side by side, and the outage returns.
	relay.Up()
	for _, s := range services {
		harness.WaitRecords(t, cluster, s.topic, int(s.acked.Load()))
	}
	relay.Down()
	goOn("in the second outage", services)

	// The last is stopped as an orchestrator does it, and the format rises while every spool is full.
	stop(t, pods[2].Process)
	pods[2].Path = harness.Binary(t)
	pods[2].Restart()
	harness.Eventually(t, "the namespace is upgraded", func() bool { return strings.Contains(upgrade().Stdout, "format 2") })
	goOn("after the upgrade", services)
	relay.Up()
	goOn("after the outage", services)

	for _, s := range services {
		s.stop()
	}
	harness.Eventually(t, "nothing is pending", func() bool { return pods[0].Pending() == 0 })
	for i, s := range services {
		check := harness.CheckInOrder
		if i/2 == 1 { // the first release does not keep order across an adoption
			check = harness.CheckOnce
		}
		check(t, harness.ReadTopic(t, cluster, s.topic), s.want())
	}
	stop(t, pods[2].Process)
	pods[2].Path = released
	checkRefused(t, pods[2].Command, pods[2].DataDir, "has format 2")
}
