//go:build bench

package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/harness"
)

const outageRoundTrip = 40 * time.Millisecond

var (
	outageRoundTrips = []time.Duration{2 * time.Millisecond, 10 * time.Millisecond, outageRoundTrip}
	outageDeadline   = policy.DefaultRule("").Retry.Deadline
)

// outageLink is a way to three fake brokers, which take thousands of partitions and leave the CPU to the sidecar.
type outageLink struct {
	*harness.Relay
	cluster *harness.Cluster
	topic   string

	mu    sync.Mutex
	dials map[string]int // by broker
	fault func(harness.Request) harness.Fault
}

func startOutageLink(t *testing.T, partitions int32, roundTrip time.Duration) *outageLink {
	l := &outageLink{cluster: harness.StartFake(t), dials: map[string]int{}}
	l.topic = harness.CreateTopic(t, l.cluster, partitions)
	l.Relay = harness.StartRelay(t, l.cluster)
	l.Delay(roundTrip)
	l.Intercept(func(r harness.Request) harness.Fault {
		l.mu.Lock()
		defer l.mu.Unlock()
		if r.Key == kmsg.ApiVersions { // with which every connection begins
			l.dials[r.Broker]++
		}
		if l.fault == nil {
			return harness.Pass
		}
		return l.fault(r)
	})
	return l
}

func (l *outageLink) inject(fault func(harness.Request) harness.Fault) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
}

// takeDials returns the new connections to the broker that has had most since the last call.
func (l *outageLink) takeDials() (most int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, dials := range l.dials {
		most = max(most, dials)
	}
	clear(l.dials)
	return most
}

func (l *outageLink) startSidecar(t *testing.T) *harness.Sidecar {
	return harness.StartSidecar(t, l, harness.SidecarOptions{})
}

func (l *outageLink) checkOnce(t *testing.T, want []string) {
	harness.CheckOnce(t, harness.WaitRecords(t, l.cluster, l.topic, len(want)), want)
}

// outageSender writes numbered records, one at a time.
type outageSender struct {
	client *kgo.Client
	topic  string
	sent   []string
}

func newOutageSender(t *testing.T, to harness.Endpoint, topic string) *outageSender {
	return &outageSender{client: harness.NewClient(t, to, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0)), topic: topic}
}

func (s *outageSender) send(t *testing.T, partition int32) time.Duration {
	value, start := fmt.Sprint("payment-", len(s.sent)), time.Now()
	growthMust(t, s.client.ProduceSync(harness.Context(t), &kgo.Record{Topic: s.topic, Partition: partition, Value: []byte(value)}).FirstErr())
	s.sent = append(s.sent, value)
	return time.Since(start)
}

// TestOutageOfASynchronousProducer writes to 12 partitions in turn. With no sidecar it would stand still throughout.
func TestOutageOfASynchronousProducer(t *testing.T) {
	const partitions, rounds = 12, 5
	for _, c := range []struct {
		name              string
		oneBroker, silent bool
	}{{"the cluster refuses", false, false}, {"the cluster is silent", false, true}, {"a broker refuses", true, false}, {"a broker is silent", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			link := startOutageLink(t, partitions, outageRoundTrip)
			brokers := link.cluster.Bootstrap()
			for p := range int32(partitions) {
				growthMust(t, link.cluster.Fake.MoveTopicPartition(link.topic, p, p%3))
			}
			sender := newOutageSender(t, link.startSidecar(t), link.topic)
			for p := range int32(partitions) {
				sender.send(t, p)
			}
			fault, back := harness.LoseRequest, make(chan struct{})
			if c.silent {
				fault = harness.HoldRequest(back)
			}
			link.inject(func(r harness.Request) harness.Fault {
				if c.oneBroker && r.Broker != brokers[0] {
					return harness.Pass
				}
				return fault
			})
			var waited time.Duration
			var later []time.Duration
			for i := range int32(rounds * partitions) {
				took := sender.send(t, i%partitions)
				switch {
				case c.oneBroker && i%3 != 0:
				case i < partitions:
					waited += took
				default:
					later = append(later, took)
				}
			}
			link.inject(nil)
			close(back)
			link.checkOnce(t, sender.sent)
			report(t, "deadlines waited, over the first send to each partition", fmt.Sprintf("%.2f", waited.Seconds()/outageDeadline.Seconds()), "1")
			report(t, "later sends: median, longest", fmt.Sprint(quantile(later, 0.5).Round(10*time.Microsecond), ", ", quantile(later, 1).Round(10*time.Microsecond)), "a sync")
		})
	}
}
