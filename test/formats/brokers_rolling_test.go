package formats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// pipeline writes numbered records to one topic, idempotently and with acks=all, while a member of a group copies them
// to another in transactions, of which it aborts some.
type pipeline struct {
	from, to      string
	acked, copied atomic.Int64
	stopWriting   func()
}

func startPipeline(t *testing.T, cluster *harness.Cluster) *pipeline {
	p := &pipeline{from: harness.CreateTopic(t, cluster, 3), to: harness.CreateTopic(t, cluster, 3)}
	writer := harness.NewClient(t, cluster, kgo.DefaultProduceTopic(p.from), kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerLinger(0))
	var stopping atomic.Bool
	var writing, copying sync.WaitGroup
	writing.Go(func() {
		for !stopping.Load() {
			if err := writer.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint("payment-", p.acked.Load()))).FirstErr(); err != nil {
				t.Errorf("record %d: %v", p.acked.Load(), err)
				return
			}
			p.acked.Add(1)
			time.Sleep(10 * time.Millisecond) // a steady load, which leaves the machine to the brokers
		}
	})
	copying.Go(func() {
		for t.Context().Err() == nil {
			t.Logf("the copier starts again: %v", p.copy(t.Context(), cluster))
		}
	})
	p.stopWriting = func() {
		stopping.Store(true)
		writing.Wait()
	}
	t.Cleanup(func() {
		writer.Close()
		p.stopWriting()
		copying.Wait()
	})
	return p
}

// copy returns at the first error, after which a transactional client has to start again.
func (p *pipeline) copy(ctx context.Context, cluster *harness.Cluster) error {
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(cluster.Bootstrap()...), kgo.WithContext(ctx),
		kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
		kgo.TransactionalID("copier"), kgo.ConsumerGroup("copiers"), kgo.InstanceID("copier"), kgo.ConsumeTopics(p.from),
		kgo.DefaultProduceTopic(p.to), kgo.FetchMaxWait(100*time.Millisecond), kgo.DisableClientMetrics())
	if err != nil {
		return err
	}
	defer session.Close()
	for round := 1; ; round++ {
		fetches := session.PollFetches(ctx)
		if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
			return err
		}
		var copies []*kgo.Record
		for record := range fetches.RecordsAll() {
			copies = append(copies, kgo.SliceRecord(record.Value))
		}
		written := session.ProduceSync(ctx, copies...).FirstErr() == nil
		committed, err := session.End(ctx, kgo.TransactionEndTry(written && round%4 != 0))
		if err != nil {
			return err
		}
		if committed {
			p.copied.Add(1)
		}
		time.Sleep(30 * time.Millisecond)
	}
}

func (p *pipeline) awaitProgress(t *testing.T) {
	t.Helper()
	acked, copied := p.acked.Load(), p.copied.Load()
	harness.Eventually(t, "records are written and copied", func() bool { return p.acked.Load() >= acked+6 && p.copied.Load() >= copied+2 })
}

func (p *pipeline) check(t *testing.T, cluster *harness.Cluster) {
	t.Helper()
	p.stopWriting()
	want := harness.Numbered("payment", int(p.acked.Load()))
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, p.from), want)
	harness.Eventually(t, "the last record is copied", func() bool {
		copies := harness.Values(harness.ReadCommitted(t, cluster, p.to))
		return !slices.ContainsFunc(want[len(want)-3:], func(last string) bool { return !slices.Contains(copies, last) })
	})
	harness.CheckOnce(t, harness.ReadCommitted(t, cluster, p.to), want)
}

func TestRollingUpgradeOfBrokersUnderLoad(t *testing.T) {
	t.Parallel()
	released, current := harness.ReleasedBinary(t), harness.Binary(t)
	cluster := harness.NewBrokers(t, 3, harness.BrokerOptions{Set: []string{
		"group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1",
	}})
	for _, b := range cluster.Brokers {
		b.Path = released
	}
	cluster.Start()
	load := startPipeline(t, cluster)
	weir := func(line string) harness.Result {
		return harness.Weir(t, append(strings.Fields(line), "--bootstrap", strings.Join(cluster.Bootstrap(), ","), "--timeout", harness.Patience.String())...)
	}
	refused := func(line, cause string) {
		t.Helper()
		if result := weir(line); result.Code != 1 || !strings.Contains(result.Stderr, cause) {
			t.Fatalf("%s: status %d, and no word of %q in: %s", line, result.Code, cause, result.Stderr)
		}
	}
	var status struct {
		Controller, Format int32
		Brokers            []struct{ Version string }
	}
	settle := func() {
		t.Helper()
		status.Format, status.Brokers = 0, nil
		must(t, json.Unmarshal([]byte(weir("cluster status --wait --json").Stdout), &status))
		load.awaitProgress(t)
	}
	start := func(b *harness.Broker, binary string) {
		t.Helper()
		b.Path = binary
		b.Restart()
		settle()
	}
	settle()

	// The first two register with a controller of the first release, which drops what they say of theirs.
	last := cluster.Broker(status.Controller)
	first, second := cluster.Broker(last.ID%3+1), cluster.Broker((last.ID+1)%3+1)
	stop(t, first.Process)
	start(first, current)
	if upgraded, old := status.Brokers[first.ID-1].Version, status.Brokers[last.ID-1].Version; status.Format != 1 || old != "first" || upgraded == "" || upgraded == old {
		t.Errorf("with one broker upgraded, the status is %+v", status)
	}
	second.Kill()
	start(second, current)
	refused("cluster upgrade --yes", fmt.Sprintf("broker %d must first run", last.ID))
	last.Kill()
	start(last, current)
	checkShareGroups(t, cluster, load.from, false)

	// Until the format rises a broker can go back, even one that has been the controller.
	back, lone := cluster.Broker(status.Controller), "lone"
	for _, line := range []string{"topic create lone --replicas 1", fmt.Sprint("topic move lone --partition 0 --to ", back.ID)} {
		if result := weir(line); result.Code != 0 {
			t.Fatalf("%s: %s", line, result.Stderr)
		}
	}
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), lone, "the only copy")
	stop(t, back.Process)
	refused("cluster upgrade --yes", fmt.Sprintf("broker %d must first run", back.ID))
	start(back, released)
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, lone), []string{"the only copy"})
	if _, err := harness.NewAdmin(t, cluster).DeleteTopic(harness.Context(t), lone); err != nil { // its broker is wiped below
		t.Fatal(err)
	}
	stop(t, back.Process)
	start(back, current)

	const newlyLive = "cluster config max.connections=5000"
	refused(newlyLive, "then 'weir cluster upgrade'")
	if result := weir("cluster upgrade --yes"); !strings.Contains(result.Stdout, "has format 2.") {
		t.Fatalf("the upgrade says: %s%s", result.Stdout, result.Stderr)
	}
	if result := weir(newlyLive); result.Code != 0 {
		t.Errorf("after the upgrade: %s", result.Stderr)
	}
	load.awaitProgress(t)
	stop(t, back.Process)
	back.Path = released
	checkRefused(t, back.Command, back.DataDir, "format 2")
	must(t, os.RemoveAll(back.DataDir))
	if joined := harness.Run(t, back.Command); joined.Code != 1 || !saysNewer.MatchString(joined.Stderr) {
		t.Errorf("the first release with an empty folder got status %d: %s", joined.Code, joined.Stderr)
	}
	start(back, current)
	if status.Format != 2 {
		t.Errorf("after the upgrade, the status is %+v", status)
	}
	checkShareGroups(t, cluster, load.from, true)
	load.check(t, cluster)
}
