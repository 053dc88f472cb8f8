//go:build bench

package bench

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// groupShares tracks how many partitions each member has been given.
type groupShares struct {
	mu      sync.Mutex
	held    []int
	changed time.Time
}

func (s *groupShares) join(t *testing.T, cluster *harness.Cluster, group, topic string, protocol kgo.Opt) *kgo.Client {
	s.mu.Lock()
	member := len(s.held)
	s.held = append(s.held, 0)
	s.mu.Unlock()
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			s.mu.Lock()
			defer s.mu.Unlock()
			if len(moved[topic]) > 0 {
				s.held[member] += sign * len(moved[topic])
				s.changed = time.Now()
			}
		}
	}
	client, err := kgo.NewClient(protocol, kgo.SeedBrokers(cluster.Bootstrap()...), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.OnPartitionsAssigned(count(+1)), kgo.OnPartitionsRevoked(count(-1)), kgo.OnPartitionsLost(count(-1)))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// settled waits until every partition has an owner and the shares are even, and returns when that came about.
func (s *groupShares) settled(t *testing.T, partitions int) (at time.Time) {
	harness.Eventually(t, "an even assignment", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		total := 0
		for _, held := range s.held {
			if even := partitions / len(s.held); held < even || held > even+1 {
				return false
			}
			total += held
		}
		at = s.changed
		return total == partitions
	})
	return at
}

// Brokers and clients have their default settings. The time runs from the start of the last member's client.
func TestGroupSettles(t *testing.T) {
	const members, partitions = 50, 500
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=500"}})
	topic := harness.CreateTopic(t, cluster, partitions)
	if err := harness.NewAdmin(t, cluster).FindGroupCoordinators(harness.Context(t), "any").Error(); err != nil {
		t.Fatal(err)
	}
	for _, protocol := range []struct {
		name   string
		option kgo.Opt
	}{
		{"classic, eager", kgo.Balancers(kgo.RangeBalancer())},
		{"classic, cooperative", kgo.Balancers(kgo.CooperativeStickyBalancer())},
		{"consumer protocol", kgo.ServerSideBalancer()},
	} {
		var shares groupShares
		var clients []*kgo.Client
		group := harness.UniqueName(t)
		for _, wave := range []struct {
			what string
			size int
		}{{"50 members start together", members}, {"one more joins them", 1}} {
			var last time.Time
			for range wave.size {
				last = time.Now()
				clients = append(clients, shares.join(t, cluster, group, topic, protocol.option))
			}
			took := shares.settled(t, partitions).Sub(last)
			report(t, fmt.Sprintf("500 partitions, %s: %s", protocol.name, wave.what), took.Round(time.Millisecond).String(), "2 s")
		}
		var closing sync.WaitGroup
		for _, client := range clients {
			closing.Go(client.Close)
		}
		closing.Wait()
	}
}

// One partition of the offsets topic holds 10,000 live offsets, which are committed again and again. The broker is
// killed the moment the last commit is answered, so compaction gets no time of its own.
func TestGroupLoad(t *testing.T) {
	const groups, partitions = 100, 100
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set:  []string{"offsets.topic.num.partitions=1"},
		Args: func(int32) []string { return []string{"--metrics", metrics} },
	})
	topic := harness.CreateTopic(t, cluster, partitions)
	admin, broker, round := harness.NewAdmin(t, cluster), cluster.Broker(1), int64(0)
	for _, rounds := range []int64{10, 100, 1000} {
		for ; round < rounds; round++ {
			var offsets kadm.Offsets
			for partition := range int32(partitions) {
				offsets.AddOffset(topic, partition, round, -1)
			}
			for group := range groups {
				if err := admin.CommitAllOffsets(t.Context(), fmt.Sprint("group-", group), offsets); err != nil {
					t.Fatal(err)
				}
			}
		}
		broker.Restart()
		var fetched kadm.OffsetResponses
		harness.Retry(t, "the offsets", func() (err error) { fetched, err = admin.FetchOffsets(t.Context(), "group-0"); return err })
		if got := fetched[topic][0].At; got != round-1 {
			t.Fatalf("the offset is %d, want %d", got, round-1)
		}
		load := harness.Scrape(t, metrics)["weir_broker_group_load_seconds"].GetMetric()[0].GetHistogram().GetSampleSum()
		report(t, fmt.Sprintf("10,000 live offsets after %d commits", rounds*groups*partitions),
			fmt.Sprintf("loads in %.0f ms, broker %s", load*1000, mebibytes(broker.Usage().Resident)), "follows live offsets")
	}
}
