package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// groupCommitter commits and fetches partition 0's offset for a group without members.
type groupCommitter struct {
	group  string
	commit func(offset int64) error
	fetch  func() (int64, error)
}

func franzGroupCommitter(t *testing.T, to harness.Endpoint, topic string) groupCommitter {
	admin, group := harness.NewAdmin(t, to), harness.UniqueName(t)
	return groupCommitter{
		group: group,
		commit: func(offset int64) error {
			var offsets kadm.Offsets
			offsets.AddOffset(topic, 0, offset, -1)
			return admin.CommitAllOffsets(harness.Context(t), group, offsets)
		},
		fetch: func() (int64, error) {
			fresh := harness.NewAdmin(t, to) // for this request franz-go never forgets a coordinator that is down
			defer fresh.Close()
			offsets, err := fresh.FetchOffsets(harness.Context(t), group)
			return offsets[topic][0].At, err
		},
	}
}

func saramaGroupCommitter(t *testing.T, to harness.Endpoint, topic string) groupCommitter {
	group := harness.UniqueName(t)
	withCoordinator := func(use func(*sarama.Broker) (sarama.KError, error)) error {
		client, err := sarama.NewClient(to.Bootstrap(), groupSaramaConfig("committer"))
		if err != nil {
			return err
		}
		defer client.Close()
		coordinator, err := client.Coordinator(group)
		if err != nil {
			return err
		}
		refusal, err := use(coordinator)
		if err == nil && refusal != sarama.ErrNoError {
			return refusal
		}
		return err
	}
	return groupCommitter{
		group: group,
		commit: func(offset int64) error {
			return withCoordinator(func(coordinator *sarama.Broker) (sarama.KError, error) {
				req := &sarama.OffsetCommitRequest{Version: 2, ConsumerGroup: group, ConsumerGroupGeneration: -1, RetentionTime: -1}
				req.AddBlock(topic, 0, offset, 0, "")
				resp, err := coordinator.CommitOffset(req)
				if err != nil {
					return 0, err
				}
				return resp.Errors[topic][0], nil
			})
		},
		fetch: func() (offset int64, err error) {
			err = withCoordinator(func(coordinator *sarama.Broker) (sarama.KError, error) {
				req := &sarama.OffsetFetchRequest{Version: 1, ConsumerGroup: group}
				req.AddPartition(topic, 0)
				resp, err := coordinator.FetchOffset(req)
				if err != nil {
					return 0, err
				}
				offset = resp.GetBlock(topic, 0).Offset
				return resp.GetBlock(topic, 0).Err, nil
			})
			return offset, err
		},
	}
}

func TestGroupOffsetsOutliveKills(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: []string{"offsets.topic.num.partitions=1"}})
	topic := harness.CreateTopic(t, cluster, 1)
	var committers []groupCommitter
	for _, to := range []harness.Endpoint{cluster, harness.StartSidecar(t, cluster, harness.SidecarOptions{})} {
		committers = append(committers, franzGroupCommitter(t, to, topic), saramaGroupCommitter(t, to, topic))
	}
	// The first answer that is not an error must be the right one: no older offset may show in between.
	survive := func(offset int64, kill func()) {
		for _, c := range committers {
			harness.Retry(t, "a commit", func() error { return c.commit(offset) })
		}
		kill()
		for _, c := range committers {
			var got int64
			harness.Retry(t, "a fetch", func() (err error) { got, err = c.fetch(); return err })
			if got != offset {
				t.Fatalf("group %s is at offset %d, and had committed %d", c.group, got, offset)
			}
		}
	}
	survive(7, func() { cluster.Broker(harness.Leader(t, cluster, "__consumer_offsets", 0)).Kill() })
	survive(8, func() {
		cluster.Kill()
		cluster.Start()
	})
}

// groupHistory is what the members of one group have seen.
type groupHistory struct {
	mu     sync.Mutex
	owners map[[2]int32]int // by generation and partition
	read   map[string]bool
	readBy map[int]int
}

func (h *groupHistory) spec(t *testing.T, base groupSpec, member int) groupSpec {
	base.owns = func(generation int32, partitions []int32) {
		h.mu.Lock()
		defer h.mu.Unlock()
		for _, partition := range partitions {
			key := [2]int32{generation, partition}
			if other, taken := h.owners[key]; taken && other != member {
				t.Errorf("members %d and %d both own partition %d in generation %d", other, member, partition, generation)
			}
			h.owners[key] = member
		}
	}
	base.handle = func(value string) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.read[value] = true
		h.readBy[member]++
		return true
	}
	return base
}

func (h *groupHistory) wait(t *testing.T, what string, holds func() bool) {
	t.Helper()
	harness.Eventually(t, what, func() bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		return holds()
	})
}

// Every group reads the same topic, so this also shows that each gets all of it.
func TestGroupMembersJoinLeaveAndDieUnderLoad(t *testing.T) {
	t.Parallel()
	const partitions = 6
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: groupBrokerSettings(groupShortSession)})
	topic := harness.CreateTopic(t, cluster, partitions)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})

	producer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.RoundRobinPartitioner()))
	producing, stopProducing := context.WithCancel(t.Context())
	defer stopProducing()
	produced := make(chan int, 1)
	go func() {
		n := 0
		for ; producing.Err() == nil; time.Sleep(20 * time.Millisecond) {
			var records []*kgo.Record
			for range partitions {
				records = append(records, &kgo.Record{Topic: topic, Value: fmt.Append(nil, n)})
				n++
			}
			_ = producer.ProduceSync(context.Background(), records...) // a record that fails is missed below
		}
		produced <- n
	}()

	// The groups go through their steps side by side.
	type run struct {
		groupHistory
		name    string
		start   func() *groupMember
		members []*groupMember
	}
	var runs []*run
	for name, library := range groupLibraries {
		for route, to := range map[string]harness.Endpoint{"direct": cluster, "sidecar": sidecar} {
			r := &run{name: name + "-" + route}
			r.owners, r.read, r.readBy = map[[2]int32]int{}, map[string]bool{}, map[int]int{}
			r.start = func() *groupMember {
				return startGroupMember(t, library, r.spec(t, groupSpec{to: to, group: r.name, topic: topic, clientID: r.name, session: groupShortSession}, len(r.members)))
			}
			runs = append(runs, r)
		}
	}
	join := func() {
		for _, r := range runs {
			r.members = append(r.members, r.start())
		}
		for _, r := range runs {
			r.wait(t, "a new member of "+r.name+" to read", func() bool { return r.readBy[len(r.members)-1] > 0 })
		}
	}
	join()
	join()
	join()
	for _, r := range runs {
		r.members[0].die() // the leader, if there is one
		r.members[1].leave()
	}
	join()

	stopProducing()
	total := <-produced
	for _, r := range runs {
		r.wait(t, r.name+" to read every record", func() bool { return len(r.read) == total })
		for _, m := range r.members {
			m.leave()
		}
	}
}

func TestGroupCommands(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: groupBrokerSettings(groupLongSession), Args: func(int32) []string { return []string{"--metrics", metrics} }})
	weir, topic := consoleTools{t, cluster}, harness.CreateTopic(t, cluster, 1)
	describe := func(group string) (described struct {
		Type, State string
		Lag         int
		Partitions  []struct{ Member string }
	}) {
		if err := json.Unmarshal([]byte(weir.run("", "group", "describe", group, "--json").Stdout), &described); err != nil {
			t.Fatal(err)
		}
		return described
	}
	weir.run("a\nb\nc\nd\ne\n", "produce", topic)

	weir.prints("b\nc\n", "consume", topic, "--group", "audit", "--from", "1", "--max", "2")
	if got := describe("audit"); got.State != "Empty" || got.Lag != 2 {
		t.Errorf("described as %+v", got)
	}
	harness.Eventually(t, "the lag metric to be 2", func() bool { // a scrape leaves out what it cannot learn in time
		return harness.Scrape(t, metrics).Sum("weir_broker_group_lag", "group=audit", "topic="+topic) == 2
	})
	weir.run("", "group", "reset", "audit", "--to", "latest", "--dry-run")
	weir.run("", "group", "reset", "audit", "--by", "-1")
	weir.prints("c\nd\ne\n", "consume", topic, "--group", "audit", "--exit")
	weir.run("", "group", "delete", "audit", "--topic", topic)
	weir.fails(1, "has no offsets", "", "group", "reset", "audit", "--to", "earliest")
	weir.run("", "group", "delete", "audit")
	weir.fails(1, "there is no group", "", "group", "describe", "audit")

	read := make(chan string, 100)
	startGroupMember(t, groupLibraries["franz-kip848"], groupSpec{to: cluster, group: "live\x1b", topic: topic, clientID: "live", session: groupLongSession, handle: func(value string) bool {
		read <- value
		return true
	}})
	<-read
	if got := describe("live\x1b"); got.Type != "consumer" || got.Partitions[0].Member == "" {
		t.Errorf("described as %+v", got)
	}
	if got := weir.run("", "group", "list").Lines(); len(got) != 2 || !strings.HasPrefix(got[1], `live\x1b  consumer`) {
		t.Errorf("listed as %q", got)
	}
	weir.fails(1, "stop its consumers", "", "group", "reset", "live\x1b", "--topic", topic, "--to", "earliest")
	weir.fails(1, "stop its consumers", "", "group", "delete", "live\x1b")
}
