package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

var storageQuickUpkeep = harness.BrokerOptions{Set: append([]string{"log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50"}, replicationSteady...)}

func storageSegments(t *testing.T, broker *harness.Broker, topic string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(broker.DataDir, topic+"-0", "*.log"))
	txnMust(t, err)
	return paths
}

func storageEdit(t *testing.T, path string, edit func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	txnMust(t, err)
	txnMust(t, os.WriteFile(path, edit(data), 0o600))
}

func TestStorageCutsATornTailAndReportsOtherDamage(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
	want := harness.Numbered("payment", 10)
	harness.MustSend(t, harness.Sarama.Producer(t, cluster, harness.ProducerOptions{}), topic, want[:9]...)
	segment, size := storageSegments(t, broker, topic)[0], len(harness.PlainBatch(want[0]))

	broker.Kill()
	storageEdit(t, segment, func(data []byte) []byte { return append(data, harness.PlainBatch("torn")[:40]...) })
	broker.Restart()
	broker.WaitLog("torn tail", segment, fmt.Sprint("position=", 9*size))
	harness.MustSend(t, harness.Franz.Producer(t, cluster, harness.ProducerOptions{}), topic, want[9])
	harness.CheckInOrder(t, harness.WaitRecords(t, cluster, topic, 10), want)

	broker.Kill()
	var damaged []byte
	storageEdit(t, segment, func(data []byte) []byte {
		damaged = bytes.Replace(data, []byte(want[4]), []byte("payment-X"), 1)
		return damaged
	})
	broker.Launch()
	if code := broker.Wait(); code != 1 {
		t.Errorf("the broker ended with status %d", code)
	}
	broker.WaitLog(segment, fmt.Sprint("is damaged at position ", 4*size))

	// The manual's remedy for a partition without another replica.
	storageEdit(t, segment, func(data []byte) []byte {
		if !bytes.Equal(data, damaged) {
			t.Error("the damaged file was changed")
		}
		return data[:4*size]
	})
	broker.Restart()
	harness.CheckInOrder(t, harness.WaitRecords(t, cluster, topic, 4), want[:4])
}

func TestStorageRetentionCompactionAndFlushOnEveryReplica(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, storageQuickUpkeep)
	admin := harness.NewAdmin(t, cluster)
	padded := harness.Numbered(strings.Repeat("x", 400), 30)
	start := func(topic string) int64 {
		listed, _ := admin.ListStartOffsets(harness.Context(t), topic)
		first, _ := listed.Lookup(topic, 0)
		return first.Offset
	}
	onEveryReplica := func(what, topic string, holds func(data []byte) bool) {
		t.Helper()
		for _, broker := range cluster.Brokers {
			harness.Eventually(t, fmt.Sprint(what, " on broker ", broker.ID), func() bool {
				var all []byte
				for _, path := range storageSegments(t, broker, topic) {
					data, _ := os.ReadFile(path) // it may just have been removed
					all = append(all, data...)
				}
				return holds(all)
			})
		}
	}
	producer := harness.SaramaIdempotent.Producer(t, cluster, harness.ProducerOptions{})

	bySize := harness.CreateTopic(t, cluster, 1, "segment.bytes=1024", "retention.bytes=3000")
	byTime := harness.CreateTopic(t, cluster, 1, "segment.bytes=1024", "retention.ms=200")
	deleted := harness.CreateTopic(t, cluster, 1, "segment.bytes=1024")
	flushed := harness.CreateTopic(t, cluster, 1, "flush.messages=1")
	for _, topic := range []string{bySize, byTime, deleted, flushed} {
		harness.MustSend(t, producer, topic, padded...)
	}
	var upTo kadm.Offsets
	upTo.AddOffset(deleted, 0, 21, -1)
	answers, err := admin.DeleteRecords(harness.Context(t), upTo)
	txnMust(t, err)
	txnMust(t, answers.Error())

	compacted := harness.CreateTopic(t, cluster, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0", "delete.retention.ms=100")
	keyed := func(key string, value []byte) *kgo.Record {
		return &kgo.Record{Topic: compacted, Key: []byte(key), Value: value}
	}
	for _, r := range []*kgo.Record{
		keyed("kept", []byte("outdated")), keyed("doomed", []byte("outdated")), keyed("doomed", nil), keyed("kept", []byte("latest")),
	} {
		txnMust(t, producer.Send(r)[0].Err)
	}

	onEveryReplica("retention by size", bySize, func(data []byte) bool {
		return len(data) >= 3000 && len(data) < 3000+1024 && bytes.Contains(data, []byte(padded[29]))
	})
	onEveryReplica("retention by time", byTime, func(data []byte) bool { return len(data) == 0 })
	onEveryReplica("deleted records", deleted, func(data []byte) bool { return len(data) < 6*1024 })
	onEveryReplica("compaction", compacted, func(data []byte) bool {
		return bytes.Contains(data, []byte("latest")) && !bytes.Contains(data, []byte("outdated")) && !bytes.Contains(data, []byte("doomed"))
	})

	cluster.Kill()
	cluster.Start()
	harness.CheckInOrder(t, harness.WaitRecords(t, cluster, flushed, 30), padded)
	harness.CheckInOrder(t, harness.WaitRecords(t, cluster, deleted, 9), padded[21:])
	harness.Eventually(t, "an emptied log that keeps its offsets", func() bool { return start(byTime) == 30 })
	harness.Eventually(t, "the newest records", func() bool {
		values := harness.Values(harness.ReadTopic(t, cluster, bySize))
		return len(values) > 0 && slices.Equal(values, padded[30-len(values):])
	})
	if left := harness.WaitRecords(t, cluster, compacted, 1); len(left) != 1 || left[0].Offset != 3 {
		t.Errorf("compaction left %v", harness.Values(left))
	}
}
