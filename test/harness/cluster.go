package harness

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Kind names an implementation of the Kafka protocol.
type Kind string

// The clusters that a sidecar is tested against.
const (
	KindWeir  Kind = "weir"
	KindFake  Kind = "kfake"
	KindKafka Kind = "kafka"
)

// Cluster is a running cluster of any kind. All of them create topics on first use.
type Cluster struct {
	Kind    Kind
	Brokers []*Broker      // Brokers[i] has ID i+1; empty for kfake
	Fake    *kfake.Cluster // for kfake alone

	t       testing.TB
	options BrokerOptions
	peers   string
}

// Broker is one process of a cluster.
type Broker struct {
	*Process
	ID       int32
	Addr     string
	PeerAddr string // empty for a broker that stands alone
	DataDir  string
}

// Bootstrap returns this broker's address alone.
func (b *Broker) Bootstrap() []string { return []string{b.Addr} }

// Bootstrap returns every broker's address, running or not.
func (c *Cluster) Bootstrap() []string {
	if c.Fake != nil {
		return c.Fake.ListenAddrs()
	}
	addrs := make([]string, len(c.Brokers))
	for i, broker := range c.Brokers {
		addrs[i] = broker.Addr
	}
	return addrs
}

// Broker returns the broker with this ID.
func (c *Cluster) Broker(id int32) *Broker { return c.Brokers[id-1] }

// Kill ends every broker at once, as kill -9 does.
func (c *Cluster) Kill() {
	// Freezing them first keeps the last from reacting to the death of the first.
	for _, broker := range c.Brokers {
		if broker.Running() {
			broker.Pause()
		}
	}
	for _, broker := range c.Brokers {
		broker.Kill()
	}
}

// Start starts the brokers that are not running, and waits until each lists all.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, broker := range c.Brokers {
		if !broker.Running() {
			broker.Launch()
		}
	}
	for _, broker := range c.Brokers {
		broker.retryWhileRunning("list every broker", func() error {
			return listsBrokers(broker.Addr, len(c.Brokers), c.options.ClientOptions)
		})
	}
}

func listsBrokers(addr string, want int, options []kgo.Opt) error {
	client, err := kgo.NewClient(append(slices.Clone(options), kgo.SeedBrokers(addr), kgo.RequestRetries(0))...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	metadata, err := request.RequestWith(ctx, client.SeedBrokers()[0])
	if err == nil && len(metadata.Brokers) < want {
		err = fmt.Errorf("it lists %d of %d", len(metadata.Brokers), want)
	}
	return err
}

// StartFake starts franz-go's in-process fake, with three brokers unless options say otherwise.
func StartFake(t testing.TB, options ...kfake.Opt) *Cluster {
	t.Helper()
	defaults := []kfake.Opt{kfake.AllowAutoTopicCreation(), kfake.DefaultNumPartitions(1)}
	fake, err := kfake.NewCluster(append(defaults, options...)...)
	must(t, err)
	t.Cleanup(fake.Close)
	return &Cluster{Kind: KindFake, Fake: fake, t: t}
}

var sharedBroker, sharedKafka Shared

// SharedBroker returns one `weir broker` that all of a package's tests share.
// They use topics and groups of their own, and leave its process and settings alone.
func SharedBroker(t testing.TB) *Cluster {
	t.Helper()
	return sharedBroker.Get(t, func(t testing.TB) *Cluster {
		return StartBrokers(t, 1, BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}})
	})
}

// EachUpstream runs test, in parallel, against each kind of cluster that
// WEIR_TEST_UPSTREAM lists: "kfake,weir" by default, and "kafka" for Apache
// Kafka. The cluster may be shared, so faults go through a [Relay].
func EachUpstream(t *testing.T, test func(t *testing.T, cluster *Cluster)) {
	t.Helper()
	for kind := range strings.SplitSeq(cmp.Or(os.Getenv("WEIR_TEST_UPSTREAM"), "kfake,weir"), ",") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			switch Kind(kind) {
			case KindFake:
				test(t, StartFake(t))
			case KindWeir:
				test(t, SharedBroker(t))
			case KindKafka:
				needKafka(t)
				test(t, sharedKafka.Get(t, func(t testing.TB) *Cluster { return StartKafka(t, KafkaOptions{}) }))
			default:
				t.Fatalf("WEIR_TEST_UPSTREAM names %q; use kfake, weir or kafka", kind)
			}
		})
	}
}
