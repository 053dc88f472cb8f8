package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// txnLoop is examples/exactly-once between two topics, with a read_committed consumer watching its output live.
type txnLoop struct {
	t              *testing.T
	from, to, name string
	entry          harness.Endpoint
	worker         *harness.Process
	feeder         *kgo.Client
	want           []string

	mu   sync.Mutex
	seen []string
}

func txnDescribe(r *kgo.Record) string {
	text := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("%q", b)
	}
	parts := []string{text(r.Key), text(r.Value)}
	for _, h := range r.Headers {
		parts = append(parts, h.Key+"="+text(h.Value))
	}
	return strings.Join(parts, " ")
}

func startTxnLoop(t *testing.T, cluster *harness.Cluster, entry harness.Endpoint) *txnLoop {
	l := &txnLoop{t: t, entry: entry, name: harness.UniqueName(t), from: harness.CreateTopic(t, cluster, 2), to: harness.CreateTopic(t, cluster, 3)}
	l.feeder = harness.NewClient(t, entry, kgo.TransactionalID(l.name+"-feeder"), kgo.DefaultProduceTopic(l.from))
	watcher := harness.NewClient(t, entry, kgo.ConsumeTopics(l.to), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ctx, stop := context.WithCancel(context.Background())
	var watching sync.WaitGroup
	watching.Go(func() {
		for ctx.Err() == nil {
			fetches := watcher.PollFetches(ctx)
			l.mu.Lock()
			fetches.EachRecord(func(r *kgo.Record) { l.seen = append(l.seen, txnDescribe(r)) })
			l.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		stop()
		watching.Wait()
	})
	return l
}

// feed writes orders in a transaction. Each is told apart by a header, since keys and values may be null.
func (l *txnLoop) feed(n int, commit bool) {
	orders := make([]*kgo.Record, n)
	for i := range orders {
		number := fmt.Sprint(len(l.want))
		order := &kgo.Record{
			Key:     [][]byte{nil, {}, []byte("customer " + number)}[i%3],
			Value:   [][]byte{nil, {}, []byte(number), []byte(strings.Repeat("compressible ", 30))}[i%4],
			Headers: []kgo.RecordHeader{{Key: "number", Value: []byte(number)}, {Key: "note"}, {Key: "note", Value: []byte(fmt.Sprint(commit))}},
		}
		if orders[i] = order; commit {
			invoice := *order
			if order.Value != nil {
				invoice.Value = append([]byte("invoice for "), order.Value...)
			}
			l.want = append(l.want, txnDescribe(&invoice))
		}
	}
	txnRun(l.t, l.feeder, commit, orders...)
}

// launch starts a worker, which takes the place of any other.
func (l *txnLoop) launch(codec, work string) {
	l.worker = harness.Start(l.t, harness.Command{Path: harness.Build(l.t, "./examples/exactly-once"), Args: []string{
		"-bootstrap", strings.Join(l.entry.Bootstrap(), ","), "-from", l.from, "-to", l.to, "-group", l.name, "-instance", l.name,
		"-compression", codec, "-batch", "8", "-work", work,
	}})
}

// supervise starts a worker again that has given up, until done holds.
func (l *txnLoop) supervise(what string, done func() bool) {
	l.t.Helper()
	harness.Eventually(l.t, what, func() bool {
		if !l.worker.Running() {
			l.worker.Launch()
		}
		return done()
	})
}

func (l *txnLoop) count(word string) int { return strings.Count(l.worker.Stdout(), word) }

func (l *txnLoop) watched() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.seen)
}

// finish lets the worker catch up and demands each invoice once, for the watcher and for a late reader.
func (l *txnLoop) finish() {
	l.t.Helper()
	// The last orders come after all that a crash could make the worker repeat.
	l.supervise("every invoice", func() bool { return len(l.watched()) >= len(l.want) })
	l.feed(6, true)
	l.supervise("the last invoices", func() bool { return len(l.watched()) >= len(l.want) })
	var late []string
	for _, r := range harness.ReadCommitted(l.t, l.entry, l.to) {
		late = append(late, txnDescribe(r))
	}
	slices.Sort(l.want)
	for reader, got := range map[string][]string{"the watcher": l.watched(), "a late reader": late} {
		if slices.Sort(got); !slices.Equal(got, l.want) {
			l.t.Errorf("%s saw %d invoices that are not the %d ordered:\n%s", reader, len(got), len(l.want), strings.Join(got, "\n"))
		}
	}
}

func TestExampleExactlyOnceByTransaction(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	loop := startTxnLoop(t, cluster, cluster)
	loop.feed(20, true)

	loop.launch("none", "1h")
	loop.worker.WaitStdout("wrote", 1)
	loop.worker.Kill()

	// The next run does not die but stalls, and wakes up after its successor has begun.
	loop.launch("none", "500ms")
	zombie := loop.worker
	zombie.WaitStdout("wrote", 1)
	zombie.Pause()
	loop.feed(4, true) // on a slow machine it may have finished the others
	loop.launch("none", "0")
	loop.worker.WaitStdout("committed", 1)
	zombie.Resume()
	if code := zombie.Wait(); code != 1 {
		t.Errorf("the fenced process ended with status %d:\n%s", code, zombie.Log())
	}

	loop.finish()
	if all := harness.ReadTopic(t, cluster, loop.to); len(all) <= len(loop.want) {
		t.Errorf("the topic holds %d records in all, so no crash came within a transaction", len(all))
	}
}

func TestTransactionLoopKilledAlongWithBrokers(t *testing.T) {
	t.Parallel()
	// With three partitions of each internal topic, every broker coordinates something.
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: []string{"transaction.state.log.num.partitions=3", "offsets.topic.num.partitions=3"}})
	loops := []*txnLoop{startTxnLoop(t, cluster, cluster), startTxnLoop(t, cluster, harness.StartSidecar(t, cluster, harness.SidecarOptions{}))}
	codecs := []string{"gzip", "snappy", "lz4", "zstd"}
	for _, loop := range loops {
		for range codecs {
			loop.feed(60, true)
			loop.feed(5, false)
		}
	}
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	rng := rand.New(rand.NewPCG(seed, 0))
	victims := rng.Perm(len(codecs))
	for round, codec := range codecs {
		for _, loop := range loops {
			loop.launch(codec, fmt.Sprint(20+rng.IntN(30), "ms"))
		}
		progress := func(word string) {
			for _, loop := range loops {
				goal := loop.count(word) + 1
				loop.supervise("a worker's progress", func() bool { return loop.count(word) >= goal || len(loop.watched()) >= len(loop.want) })
			}
		}
		progress("committed")
		if victim := victims[round]; victim < len(cluster.Brokers) {
			cluster.Brokers[victim].Kill()
		} else {
			cluster.Kill()
		}
		cluster.Start()
		progress([]string{"wrote", "committed"}[rng.IntN(2)])
		for _, loop := range loops {
			loop.worker.Kill()
			loop.feed(40, true)
		}
	}
	for _, loop := range loops {
		loop.launch("none", "0")
	}
	for _, loop := range loops {
		loop.finish()
	}
}
