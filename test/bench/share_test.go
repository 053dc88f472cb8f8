//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

const (
	// A round ends when its time is up, or once half of the backlog is accepted: the last partitions would leave members idle.
	shareBacklog = 400_000
	shareMembers = 4
	// shareFetchWait is short because franz-go sends no acknowledgement while a fetch waits, and the backlog needs no wait.
	shareFetchWait = 10 * time.Millisecond
)

// shareSubject is one way to consume. A fetch may pass its number of records to end with a whole batch.
type shareSubject struct {
	name    string
	options []kgo.Opt
}

var shareSubjects = []shareSubject{
	{"500 records a fetch", []kgo.Opt{kgo.ShareMaxRecords(500)}}, // the Java client's default
	{"10 records a fetch", []kgo.Opt{kgo.ShareMaxRecords(10), kgo.ShareMaxRecordsStrict()}},
}

// TestShareGroups has four members accept a backlog of 16 kB batches in six partitions, from three brokers of Weir
// and of Apache Kafka, with their default settings. A record counts once its acknowledgement is confirmed, and each
// member waits for that before it polls again. So the rates follow a cluster's latency, and are not the most that it can move.
func TestShareGroups(t *testing.T) {
	contenders := []*contender{weirContender()}
	_, noJava := exec.LookPath("java")
	if _, noJars := os.Stat(harness.Path(t, ".tools", "kafka", ".installed")); noJava == nil && noJars == nil {
		kafka := kafkaContender(t)
		kafka.warmUp = kafka.warmUp * 2 / 5 // there is one path to compile, where TestBrokers has several
		kafka.start = func(t *testing.T, brokers int) *harness.Cluster {
			// These only make it assign partitions sooner, so that the warm-up goes into consuming.
			set := []string{"group.share.heartbeat.interval.ms=500", "group.share.min.heartbeat.interval.ms=500", "group.share.assignment.interval.ms=0"}
			return harness.StartKafka(t, harness.KafkaOptions{Brokers: brokers, FullSpeed: true, Set: set})
		}
		contenders = []*contender{kafka, contenders[0]}
	}
	var measured []*contender
	for _, c := range contenders {
		t.Run(c.name, func(t *testing.T) {
			c.measureShareGroups(t)
			measured = append(measured, c)
		})
	}
	if t.Failed() || len(measured) == 0 {
		return
	}
	for _, m := range measured[0].measures {
		var paths []series
		for _, c := range measured {
			paths = append(paths, series{c.name, c.rounds[m]})
		}
		compare(t, m.name, m.unit, m.target, paths[0], paths[1:]...)
	}
}

func (c *contender) measureShareGroups(t *testing.T) {
	l := newLoad(t, c.start(t, 3), smallBatches.bytes)
	l.consumer.PauseFetchTopics(l.topic)
	_, err := l.send(func(i int) bool { return i < shareBacklog })
	storageMust(t, err)
	groups := 0
	round := func(subject shareSubject, d time.Duration) loadCost {
		groups++
		return l.consumeShared(fmt.Sprintf("%s-%d", l.topic, groups), subject, d)
	}
	// Few, long rounds, so that the warm-up does not go into joining.
	for began := time.Now(); groups == 0 || time.Since(began) < c.warmUp; {
		for _, subject := range shareSubjects {
			t.Logf("warming up, %s: %.0f records/s", subject.name, round(subject, max(c.warmUp/5, floodFor)).recordsPerSecond())
		}
	}
	compiling, working := compilerCPU(t, l.cluster), clusterCPU(l.cluster)
	for range kafkaRounds {
		for _, subject := range shareSubjects {
			cost, name := round(subject, floodFor), "share group, "+subject.name
			c.note(brokerMeasure{name, "records/s", "at least 1 times"}, cost.recordsPerSecond())
			c.note(brokerMeasure{name + ", CPU of the brokers", "s/GB", ""}, cost.perGigabyte(cost.brokers))
		}
	}
	if l.cluster.Kind == harness.KindKafka {
		share := (compilerCPU(t, l.cluster) - compiling).Seconds() / (clusterCPU(l.cluster) - working).Seconds()
		report(t, "the JIT compiler's share of Kafka's CPU, with share groups", fmt.Sprintf("%.0f%%", 100*share), "")
	}
}

// consumeShared starts the clock once every member has had records, since Kafka takes some heartbeats to assign them.
func (l *load) consumeShared(group string, subject shareSubject, d time.Duration) loadCost {
	l.startAtEarliest(group)
	ctx, stop := context.WithCancel(l.t.Context())
	var (
		members, assigned sync.WaitGroup
		accepted          atomic.Int64
	)
	begin, enough := make(chan struct{}), make(chan struct{})
	finish := sync.OnceFunc(func() { close(enough) })
	assigned.Add(shareMembers)
	for range shareMembers {
		client := harness.NewClient(l.t, l.cluster, append(subject.options, kgo.ShareGroup(group), kgo.ConsumeTopics(l.topic),
			kgo.FetchMaxWait(shareFetchWait), kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) {
				if err := results.Error(); err != nil && ctx.Err() == nil {
					l.t.Errorf("an acknowledgement failed: %v", err)
				}
			}))...)
		members.Go(func() {
			defer client.Close()
			ready := sync.OnceFunc(func() { assigned.Done(); <-begin })
			defer ready()
			for ctx.Err() == nil {
				polled := client.PollFetches(ctx).NumRecords()
				ready()
				client.MarkAcks(kgo.AckAccept)
				if client.FlushAcks(ctx) == nil && accepted.Add(int64(polled)) >= shareBacklog/2 {
					finish()
				}
			}
		})
	}
	defer members.Wait()
	defer stop()
	assigned.Wait()
	return l.cost(func() (int, error) {
		close(begin)
		select {
		case <-enough:
		case <-time.After(d):
		}
		return int(accepted.Load()), nil
	})
}

func (l *load) startAtEarliest(group string) {
	const setting = "share.auto.offset.reset"
	change := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: new("earliest")}},
	}}}
	changed, err := change.RequestWith(harness.Context(l.t), l.producer)
	storageMust(l.t, err)
	storageMust(l.t, kerr.ErrorForCode(changed.Resources[0].ErrorCode))
	for _, b := range l.cluster.Brokers {
		conn := harness.Dial(l.t, b.Addr)
		harness.Eventually(l.t, "the setting", func() bool {
			described := harness.Call[*kmsg.DescribeConfigsResponse](conn, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{
				ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group, ConfigNames: []string{setting},
			}}})
			return *described.Resources[0].Configs[0].Value == "earliest"
		})
	}
}
