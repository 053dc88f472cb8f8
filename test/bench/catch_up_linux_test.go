//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/weirmq/weir/test/harness"
)

// TestCatchUp writes to a topic at a steady rate, alone and while consumers read its backlog from the disk. Each
// consumer reads another part, so that none finds another's pages in memory.
func TestCatchUp(t *testing.T) {
	const rounds, consumers, backlog = 3, 4, 300_000
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	l := newLoad(t, cluster, smallBatches.bytes)
	l.consumer.Close()
	_, err := l.send(func(i int) bool { return i < backlog })
	storageMust(t, err)
	ends, err := harness.NewAdmin(t, cluster).ListEndOffsets(harness.Context(t), l.topic)
	storageMust(t, err)
	writer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	writeToEach(t, writer, l.topic, loadPartitions)

	var medians, tails [2][]float64
	var rates []float64
	timeWrites := func(path int, more func() bool) {
		var took []time.Duration
		for more() {
			began := time.Now()
			writeToEach(t, writer, l.topic, loadPartitions)
			took = append(took, time.Since(began))
			time.Sleep(loadTick)
		}
		medians[path] = append(medians[path], quantile(took, 0.5).Seconds()*1e3)
		tails[path] = append(tails[path], quantile(took, 0.99).Seconds()*1e3)
	}
	for range rounds {
		evictLogs(t, cluster, l.topic)
		began := time.Now()
		timeWrites(0, func() bool { return time.Since(began) < time.Second })

		var reading errgroup.Group
		var running atomic.Int32
		began = time.Now()
		for part := range int64(consumers) {
			from, to := map[int32]kgo.Offset{}, map[int32]int64{}
			for partition, end := range ends[l.topic] {
				from[partition], to[partition] = kgo.NewOffset().At(end.Offset*part/consumers), end.Offset*(part+1)/consumers
			}
			consumer := harness.NewClient(t, cluster, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{l.topic: from}), kgo.FetchMaxPartitionBytes(256<<10))
			running.Add(1)
			reading.Go(func() error {
				defer running.Add(-1)
				return readUpTo(t, consumer, to)
			})
		}
		timeWrites(1, func() bool { return running.Load() > 0 })
		storageMust(t, reading.Wait())
		rates = append(rates, megabytesPerSecond(backlog*loadRecordBytes, time.Since(began)))
	}
	const name = "a write to six partitions, "
	compare(t, name+"median", "ms", "", series{"alone", medians[0]}, series{"while four consumers catch up", medians[1]})
	compare(t, name+"99th percentile", "ms", "", series{"alone", tails[0]}, series{"while four consumers catch up", tails[1]})
	report(t, "the consumers read from the disk", spread(rates, "MB/s"), "")
}

// readUpTo fails at a gap or a repeat in any partition.
func readUpTo(t *testing.T, consumer *kgo.Client, ends map[int32]int64) error {
	defer consumer.Close()
	next := map[int32]int64{}
	for ctx := harness.Context(t); len(ends) > 0; {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			if want, begun := next[r.Partition]; begun && r.Offset != want {
				return fmt.Errorf("partition %d gave offset %d in place of %d", r.Partition, r.Offset, want)
			}
			next[r.Partition] = r.Offset + 1
			if end, open := ends[r.Partition]; open && r.Offset+1 >= end {
				delete(ends, r.Partition)
				consumer.PauseFetchPartitions(map[string][]int32{r.Topic: {r.Partition}})
			}
		}
	}
	return nil
}

// evictLogs takes a topic's segments and indexes out of the page cache.
func evictLogs(t *testing.T, cluster *harness.Cluster, topic string) {
	for _, b := range cluster.Brokers {
		paths, err := filepath.Glob(filepath.Join(b.DataDir, topic+"-*", "0*"))
		storageMust(t, err)
		for _, path := range paths {
			file, err := os.Open(path)
			if errors.Is(err, os.ErrNotExist) { // a snapshot that was replaced
				continue
			}
			storageMust(t, err)
			storageMust(t, errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED), file.Close()))
		}
	}
}
