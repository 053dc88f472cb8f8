//go:build interop

package interop

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

// staticMembers names the consumers that have a group.instance.id.
var staticMembers = []string{"franz-go.classic", "java.consumer", "confluent-kafka.classic"}

// follower is a group of one member, which reads its client's topic through the switches.
type follower struct {
	group, topic string
	keys         func() []string
}

// transactor is a transactional producer.
type transactor struct {
	topic string
	*harness.Process
	run func(lines ...string)
}

func startTransactor(t *testing.T, p program, to harness.Endpoint, topic string) transactor {
	input, feed, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	t.Cleanup(func() { feed.Close() })
	command := p(t, "transact", to.Bootstrap()[0], topic)
	command.Input = input
	process, sent := harness.Start(t, command), 0
	return transactor{topic, process, func(lines ...string) {
		t.Helper()
		fmt.Fprintln(feed, strings.Join(lines, "\n"))
		sent += len(lines)
		process.WaitStdout("done\n", sent)
	}}
}

// All clients run side by side. The primary's offsets are ahead of the standby's, and every consumer resets to the
// latest offset, so one that kept its position would skip. The primary is cut off before the first switch, so on the
// way back it still has the members that left it.
func TestClientsProduceAndConsumeThroughASwitchAndBack(t *testing.T) {
	t.Parallel()
	const shift, each = 7, 60
	options := harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}}
	primary, standby := harness.StartBrokers(t, 3, options), harness.StartBrokers(t, 1, options)
	relay := harness.StartRelay(t, primary)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Upstream: harness.StandbyConfig(standby)})

	var topics []string
	var senders []sender
	var followers []follower
	for _, client := range clients {
		harness.CreateNamedTopic(t, primary, client.name, partitions, -1)
		harness.ShiftOffsets(t, primary, client.name, shift)
		topics, senders = append(topics, client.name), append(senders, client.producer(t, sidecar, client.name))
		for _, protocol := range client.protocols {
			group, instance := client.name+"."+protocol, ""
			if slices.Contains(staticMembers, group) {
				instance = "static"
			}
			commitStarts(t, primary, group, client.name)
			followers = append(followers, follower{group, client.name, client.follow(t, sidecar, client.name, group, protocol, instance)})
		}
	}
	var transactors, idlers []transactor // a switch finds the idlers between two transactions
	for topic, p := range map[string]program{"java-transactions": javaClient, "confluent-transactions": pythonClient("with_confluent.py")} {
		harness.CreateNamedTopic(t, primary, topic, 1, -1)
		harness.CreateNamedTopic(t, standby, topic, 1, -1)
		transactors = append(transactors, startTransactor(t, p, sidecar, topic))
		harness.CreateNamedTopic(t, primary, topic+"-idle", 1, -1)
		harness.CreateNamedTopic(t, standby, topic+"-idle", 1, -1)
		idlers = append(idlers, startTransactor(t, p, sidecar, topic+"-idle"))
	}
	forth := harness.StartMirror(t, primary, standby, harness.MirrorOptions{Topics: topics})
	back := harness.StartMirror(t, standby, primary, harness.MirrorOptions{Topics: topics})

	var keys []string
	round := func(name string, active *harness.Cluster) {
		t.Helper()
		start, records := time.Now(), harness.Numbered(name, each)
		keys = append(keys, records...)
		for _, send := range senders {
			send("none", strings.Fields(strings.Join(records, ":value ")+":value"))
		}
		for _, p := range transactors {
			if name != "before" {
				p.run("commit") // of the one that the switch found open
			}
			p.run("begin", name, "commit", "begin", "open")
		}
		for _, p := range idlers {
			p.run("begin", name, "commit")
		}
		for _, f := range followers {
			harness.Retry(t, fmt.Sprintf("%s to read all %s the switch", f.group, name), func() error {
				read := f.keys()
				if i := slices.IndexFunc(keys, func(key string) bool { return !slices.Contains(read, key) }); i >= 0 {
					return fmt.Errorf("it lacks %s", keys[i])
				}
				return nil
			})
			t.Logf("%s: %s had read all within %v", name, f.group, time.Since(start).Round(100*time.Millisecond))
		}
		for _, f := range followers {
			awaitNoLag(t, active, f)
		}
	}
	decide := func(number int, to ...harness.Endpoint) {
		harness.Decide(t, number, to...)
		harness.Eventually(t, "the sidecar to follow", func() bool { return len(sidecar.LogLines("following a decision")) >= number })
	}

	round("before", primary)
	forth.CatchUp()
	relay.Down()
	decide(1, standby)
	round("after", standby)
	for _, f := range followers {
		if repeated := len(f.keys()) - len(keys); repeated >= each {
			t.Errorf("%s repeated %d records, so it did not go on from the mirror's offsets", f.group, repeated)
		}
	}
	back.CatchUp()
	relay.Up()
	decide(2, primary, standby)
	round("back-from", primary)

	for _, topic := range topics {
		var written []string
		for _, record := range slices.Concat(harness.ReadTopic(t, primary, topic), harness.ReadTopic(t, standby, topic)) {
			if !harness.IsCopy(record) {
				written = append(written, string(record.Key))
			}
		}
		harness.CheckOnce(t, harness.Records(topic, written...), keys)
	}
	for _, p := range transactors {
		p.run("commit")
		if aborted := strings.Count(p.Stdout(), "aborted"); aborted != 2 {
			t.Errorf("%s aborted %d times, want once for each switch", p.topic, aborted)
		}
		harness.Eventually(t, "the last commit", func() bool { return len(harness.ReadCommitted(t, primary, p.topic)) >= 3 })
		harness.CheckInOrder(t, harness.ReadCommitted(t, primary, p.topic), []string{"before", "back-from", "open"})
		harness.CheckInOrder(t, harness.ReadCommitted(t, standby, p.topic), []string{"after"})
	}
	for _, p := range idlers {
		if strings.Contains(p.Stdout(), "aborted") {
			t.Errorf("%s aborted, with no transaction open at a switch", p.topic)
		}
		harness.CheckInOrder(t, harness.ReadCommitted(t, primary, p.topic), []string{"before", "back-from"})
		harness.CheckInOrder(t, harness.ReadCommitted(t, standby, p.topic), []string{"after"})
	}
	if held := sidecar.LogLines("holding a consumer"); len(held) > 0 {
		t.Errorf("ordinary groups were reported as held: %q", held)
	}
}

func commitStarts(t *testing.T, in harness.Endpoint, group, topic string) {
	t.Helper()
	admin, ctx := harness.NewAdmin(t, in), harness.Context(t)
	harness.Retry(t, "the first offsets of "+group, func() error {
		starts, err := admin.ListStartOffsets(ctx, topic)
		if err != nil {
			return err
		}
		return admin.CommitAllOffsets(ctx, group, starts.Offsets())
	})
}

// awaitNoLag waits until a group's commits have reached the end of its topic on a cluster.
func awaitNoLag(t *testing.T, in harness.Endpoint, f follower) {
	t.Helper()
	admin, ctx := harness.NewAdmin(t, in), harness.Context(t)
	harness.Retry(t, "the commits of "+f.group, func() error {
		ends, err := admin.ListEndOffsets(ctx, f.topic)
		if err != nil {
			return err
		}
		committed, err := admin.FetchOffsets(ctx, f.group)
		ends.Each(func(end kadm.ListedOffset) {
			if at, _ := committed.Lookup(end.Topic, end.Partition); at.At != end.Offset {
				err = fmt.Errorf("partition %d is at %d of %d", end.Partition, at.At, end.Offset)
			}
		})
		return err
	})
}
