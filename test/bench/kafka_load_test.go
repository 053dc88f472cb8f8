//go:build bench

package bench

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	loadPartitions  = 6
	loadRecordBytes = 1000
	// A flood ends after this time or so many records, whose three copies Linux does not yet write back.
	floodFor     = 1500 * time.Millisecond
	floodRecords = 400_000
	// loadTick is how often records fall due at a fixed rate.
	loadTick = time.Millisecond
)

// loadCost is what moving a round's records took.
type loadCost struct {
	records               int
	took, brokers, client time.Duration
}

func (c loadCost) recordsPerSecond() float64 { return float64(c.records) / c.took.Seconds() }

func (c loadCost) perGigabyte(cpu time.Duration) float64 {
	return cpu.Seconds() * 1e9 / float64(c.records*loadRecordBytes)
}

// load is one round's topic, with a producer and a consumer that are connected to each leader.
type load struct {
	t                  *testing.T
	cluster            *harness.Cluster
	topic              string
	producer, consumer *kgo.Client
	value              []byte
}

func newLoad(t *testing.T, cluster *harness.Cluster, batchBytes int32) *load {
	l := &load{t: t, cluster: cluster, topic: harness.CreateTopic(t, cluster, loadPartitions), value: make([]byte, loadRecordBytes)}
	_, _ = rand.Read(l.value) // it never fails
	l.producer = harness.NewClient(t, cluster, kgo.DefaultProduceTopic(l.topic), kgo.ProducerBatchMaxBytes(batchBytes),
		kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	// A first record in each partition shows that its followers have begun to fetch.
	opener := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	defer opener.Close()
	writeToEach(t, opener, l.topic, loadPartitions)
	storageMust(t, l.producer.ProduceSync(harness.Context(t), &kgo.Record{}).FirstErr())
	l.consumer = harness.NewClient(t, cluster, kgo.ConsumeTopics(l.topic), kgo.FetchMaxWait(100*time.Millisecond))
	for read := 0; read < loadPartitions+1; {
		fetches := l.consumer.PollFetches(harness.Context(t))
		storageMust(t, fetches.Err())
		read += fetches.NumRecords()
	}
	return l
}

// close gives the topic's pages back, so that every round finds the page cache as the one before did.
func (l *load) close() {
	l.consumer.Close()
	l.producer.Close()
	admin := harness.NewAdmin(l.t, l.cluster)
	defer admin.Close()
	_, err := admin.DeleteTopic(harness.Context(l.t), l.topic)
	storageMust(l.t, err)
	for _, b := range l.cluster.Brokers {
		harness.Eventually(l.t, "the topic's files to go", func() bool {
			left, err := filepath.Glob(filepath.Join(b.DataDir, l.topic+"*"))
			return err == nil && len(left) == 0
		})
	}
}

// touchPages fills as much of the page cache as a round can, and frees it. A virtual machine may give free memory
// back to its host, and the first write to such a page then costs more than all that a broker does with it.
func touchPages(t *testing.T) {
	file, err := os.CreateTemp("", "weir-bench-")
	storageMust(t, err)
	defer func() { storageMust(t, errors.Join(os.Remove(file.Name()), file.Close())) }()
	chunk := make([]byte, 2<<20)
	for range 3 * floodRecords * loadRecordBytes / len(chunk) {
		_, err := file.Write(chunk)
		storageMust(t, err)
	}
}

func (l *load) cost(work func() (records int, err error)) loadCost {
	brokers, client, began := clusterCPU(l.cluster), clientCPU(l.t), time.Now()
	records, err := work()
	storageMust(l.t, err)
	return loadCost{records, time.Since(began), clusterCPU(l.cluster) - brokers, clientCPU(l.t) - client}
}

// flood writes as fast as the cluster acknowledges, and then reads everything back.
func (l *load) flood() (produce, consume loadCost) {
	l.consumer.PauseFetchTopics(l.topic)
	var over atomic.Bool
	defer time.AfterFunc(floodFor, func() { over.Store(true) }).Stop()
	produce = l.cost(func() (int, error) {
		return l.send(func(i int) bool { return i < floodRecords && !over.Load() })
	})
	consume = l.cost(func() (int, error) {
		l.consumer.ResumeFetchTopics(l.topic)
		return produce.records, l.receive(produce.records, func(int, time.Time) {})
	})
	return produce, consume
}

// offer writes at a fixed rate, and returns how long after it was due each record reached the consumer.
func (l *load) offer(perSecond float64, lasting time.Duration) (delays []time.Duration) {
	delays = make([]time.Duration, int(perSecond*lasting.Seconds()))
	began := time.Now()
	due := func(i int) time.Time {
		return began.Add(time.Duration(float64(i) / perSecond * float64(time.Second)).Truncate(loadTick))
	}
	received := make(chan error, 1)
	go func() {
		received <- l.receive(len(delays), func(i int, now time.Time) { delays[i] = now.Sub(due(i)) })
	}()
	_, err := l.send(func(i int) bool {
		time.Sleep(time.Until(due(i)))
		return i < len(delays)
	})
	storageMust(l.t, errors.Join(err, <-received))
	return delays
}

// send writes records, whose values begin with their numbers, for as long as next lets it.
func (l *load) send(next func(i int) bool) (sent int, err error) {
	ctx := harness.Context(l.t)
	var failure atomic.Pointer[error]
	// Values are used again, since making one for each record would cost the client more than sending it.
	free := make(chan *kgo.Record, l.producer.OptValue(kgo.MaxBufferedRecords).(int64)+1)
	done := func(r *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
		select {
		case free <- r:
		default:
		}
	}
	for ; next(sent); sent++ {
		var r *kgo.Record
		select {
		case r = <-free:
			*r = kgo.Record{Value: r.Value}
		default:
			r = &kgo.Record{Value: append([]byte(nil), l.value...)}
		}
		binary.BigEndian.PutUint64(r.Value, uint64(sent))
		l.producer.Produce(ctx, r, done)
	}
	if err := l.producer.Flush(ctx); err != nil || failure.Load() == nil {
		return sent, err
	}
	return sent, *failure.Load()
}

// receive reads the records numbered below n, and fails unless each comes once.
func (l *load) receive(n int, arrived func(i int, now time.Time)) error {
	ctx, seen := harness.Context(l.t), make([]bool, n)
	for read := 0; read < n; {
		fetches := l.consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d records: %w", read, n, err)
		}
		now := time.Now()
		for r := range fetches.RecordsAll() {
			i := int(binary.BigEndian.Uint64(r.Value))
			if len(r.Value) != loadRecordBytes || i >= n || seen[i] {
				return fmt.Errorf("record %d, of %d bytes, came twice or was never sent", i, len(r.Value))
			}
			seen[i] = true
			read++
			arrived(i, now)
		}
	}
	return nil
}

// writeToEach writes one record to each partition, through a client with the manual partitioner.
func writeToEach(t *testing.T, client *kgo.Client, topic string, partitions int32) {
	t.Helper()
	var records []*kgo.Record
	for partition := range partitions {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("payment")})
	}
	storageMust(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
}

func clusterCPU(cluster *harness.Cluster) (total time.Duration) {
	for _, b := range cluster.Brokers {
		total += b.Usage().CPU
	}
	return total
}

func clientCPU(t *testing.T) time.Duration {
	var usage syscall.Rusage
	storageMust(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
