//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	failoverPartitions = 12
	failoverRoundTrip  = 40 * time.Millisecond
	// failoverOutage is long enough for clients' pauses between retries to reach their longest.
	failoverOutage = 10 * time.Second
)

// TestFailover loses the primary under a writer and a group that have franz-go's defaults, and decides at another sidecar than theirs.
func TestFailover(t *testing.T) {
	for _, silent := range []bool{false, true} {
		t.Run(map[bool]string{false: "the primary refuses", true: "the primary is silent"}[silent], func(t *testing.T) { measureFailover(t, silent) })
	}
}

func measureFailover(t *testing.T, silent bool) {
	primary, standby := harness.StartBrokers(t, 1, harness.BrokerOptions{}), harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, primary, failoverPartitions)
	mirror := harness.StartMirror(t, primary, standby, harness.MirrorOptions{Topics: []string{topic}, Shift: 100})
	toPrimary, toStandby := harness.StartRelay(t, primary), harness.StartRelay(t, standby)
	toStandby.Delay(failoverRoundTrip)
	options := harness.SidecarOptions{Upstream: harness.StandbyConfig(toStandby)}
	operators, services := harness.StartSidecar(t, toPrimary, options), harness.StartSidecar(t, toPrimary, options)

	client := func(options ...kgo.Opt) *kgo.Client {
		c, err := kgo.NewClient(append(options, kgo.SeedBrokers(services.Addr))...)
		growthMust(t, err)
		t.Cleanup(c.Close)
		return c
	}
	writer := client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var sent []string
	send := func(prefix string) {
		var records []*kgo.Record
		for p := range int32(failoverPartitions) {
			sent = append(sent, fmt.Sprint(prefix, len(sent)))
			records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte(sent[len(sent)-1])})
		}
		growthMust(t, writer.ProduceSync(harness.Context(t), records...).FirstErr())
	}
	group := client(kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics(topic))
	send("early-")
	for read := 0; read < len(sent); {
		fetches := group.PollFetches(harness.Context(t))
		growthMust(t, fetches.Err())
		read += fetches.NumRecords()
	}
	growthMust(t, group.CommitUncommittedOffsets(harness.Context(t)))
	mirror.CatchUp()

	if silent {
		toPrimary.Intercept(func(harness.Request) harness.Fault { return harness.HoldRequest(t.Context().Done()) })
	} else {
		toPrimary.Down()
	}
	for began := time.Now(); time.Since(began) < failoverOutage; time.Sleep(20 * time.Millisecond) {
		send("doubtful-")
	}
	send("late-")
	arrived := lastRecordsRead(t, harness.NewClient(t, standby, kgo.ConsumeTopics(topic)))
	resumed := lastRecordsRead(t, group)
	asked := time.Now()
	if result := operators.Failover("to", "standby", "--yes"); result.Code != 0 {
		t.Fatal(result.Stderr)
	}
	decided := operators.FailoverStatus().Decision.Time
	since := func(at time.Time) string { return at.Sub(decided).Round(10 * time.Millisecond).String() }
	report(t, "from the command to the decision", decided.Sub(asked).Round(10*time.Millisecond).String(), "")
	report(t, "from the decision until every partition's spool is in the standby", since(<-arrived), "2s")
	report(t, "from the decision until a group has read those records", since(<-resumed), "10s")

	// What was on its way when the primary went stays in doubt.
	values := harness.Values(harness.ReadTopic(t, standby, topic))
	if inDoubt := services.Pending(); len(values)+inDoubt != len(sent) || len(slices.Compact(slices.Sorted(slices.Values(values)))) != len(values) {
		t.Errorf("of %d records the standby has %d, and %d are in doubt", len(sent), len(values), inDoubt)
	}
}

// lastRecordsRead tells when a reader has had the last record of every partition.
func lastRecordsRead(t *testing.T, reader *kgo.Client) <-chan time.Time {
	done, ctx := make(chan time.Time, 1), harness.Context(t)
	go func() {
		seen := map[int32]bool{}
		for len(seen) < failoverPartitions && ctx.Err() == nil {
			for r := range reader.PollFetches(ctx).RecordsAll() {
				if strings.HasPrefix(string(r.Value), "late-") {
					seen[r.Partition] = true
				}
			}
		}
		if ctx.Err() != nil {
			t.Errorf("a reader has the last records of %d partitions", len(seen))
		}
		done <- time.Now()
	}()
	return done
}
