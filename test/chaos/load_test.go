//go:build chaos && linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// pace is the pause between a client's rounds, which keeps the load within what the checker's memory can hold.
const pace = 100 * time.Millisecond

// load is the clients.
type load struct {
	*system
	producers, consumers *crew
	successes            map[string]*atomic.Int64 // by actor; not written to once the clients run
}

// crew is loops that stop together.
type crew struct {
	pause   time.Duration // between rounds
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newCrew(t *testing.T, pause time.Duration) *crew {
	c := &crew{pause: pause}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

func (c *crew) repeat(round func()) {
	c.running.Go(func() {
		for c.ctx.Err() == nil {
			round()
			time.Sleep(c.pause)
		}
	})
}

func (c *crew) stop() {
	c.cancel()
	c.running.Wait()
}

// actor is one client's part of the history.
type actor struct {
	*load
	name      string
	sent      int
	succeeded *atomic.Int64
}

func (l *load) actor(name string) *actor {
	l.successes[name] = new(atomic.Int64)
	return &actor{load: l, name: name, succeeded: l.successes[name]}
}

func startLoad(s *system) *load {
	l := &load{system: s, producers: newCrew(s.t, pace), consumers: newCrew(s.t, pace), successes: map[string]*atomic.Int64{}}
	for i, sidecar := range s.sidecars {
		for j, client := range []harness.Client{harness.FranzIdempotent, harness.Sarama, harness.SaramaIdempotent, harness.Franz} {
			if i < 2 || j < 2 {
				l.actor(fmt.Sprintf("%s@%d", client, i+1)).produce(client, sidecar, i > 0)
			}
		}
	}
	l.actor("visitor").visit(s.sidecars[2])
	l.actor("franz-go-txn").transactWithFranz(s.sidecars[0])
	l.actor("sarama-txn").transactWithSarama(s.sidecars[1])
	l.actor("franz-go-reader@1").consumeWithFranz(s.sidecars[0])
	l.actor("franz-go-reader").consumeWithFranz(s)
	l.actor("sarama-reader@3").consumeWithSarama(s.sidecars[2])
	l.actor("sarama-reader").consumeWithSarama(s)
	return l
}

// awaitProgress demands that every client gets something done once the faults are over.
func (l *load) awaitProgress() {
	for name, successes := range l.successes {
		before := successes.Load()
		harness.Eventually(l.t, name+" to make progress", func() bool { return successes.Load() > before })
	}
}

func (a *actor) record(topic, txn string) *kgo.Record {
	a.sent++
	r := &kgo.Record{Topic: topic, Partition: rand.Int32N(partitions), Value: fmt.Appendf(nil, "%s-%d", a.name, a.sent)}
	a.history.Add(history.Event{Kind: history.Send, Actor: a.name, Txn: txn, Topic: topic, Partition: r.Partition, Value: string(r.Value)})
	return r
}

func (a *actor) acknowledge(r *kgo.Record, offset int64) {
	a.history.Add(history.Event{Kind: history.Ack, Actor: a.name, Topic: r.Topic, Partition: r.Partition, Offset: offset, Value: string(r.Value)})
}

// produce writes without retries of the client's own unless it is idempotent, since those would be its duplicates and not Weir's.
func (a *actor) produce(client harness.Client, sidecar *harness.Sidecar, adoptable bool) {
	producer := client.Producer(a.t, sidecar, harness.ProducerOptions{ClientID: "chaos", NoRetries: !client.Idempotent})
	a.producers.repeat(func() {
		records := make([]*kgo.Record, 1+rand.IntN(5))
		if client == harness.SaramaIdempotent {
			records = records[:1] // it may regroup several when it resends, and so repeats records by itself
		}
		for i := range records {
			records[i] = a.record(topics[rand.IntN(2)], "")
		}
		for i, ack := range producer.Send(records...) {
			a.heard(records[i], ack, adoptable)
		}
	})
}

func (a *actor) heard(r *kgo.Record, ack harness.Ack, adoptable bool) {
	if ack.Err != nil {
		return
	}
	a.acknowledge(r, ack.Offset)
	if !ack.InCustody() {
		a.succeeded.Add(1)
	} else if r.Topic == lettersTopic || adoptable { // a replay, or an adopted spool, comes later
		a.history.Add(history.Event{Kind: history.Buried, Value: string(r.Value)})
	}
}

// visit is a new idempotent client for each record, so that whatever a connection or a producer leaks adds up.
func (a *actor) visit(via harness.Endpoint) {
	a.producers.repeat(func() {
		client, err := kgo.NewClient(kgo.SeedBrokers(via.Bootstrap()...), kgo.MetadataMinAge(200*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		if err != nil {
			a.t.Error(err)
			return
		}
		defer client.Close()
		r := a.record(topics[rand.IntN(2)], "")
		err = client.ProduceSync(a.t.Context(), r).FirstErr()
		a.heard(r, harness.Ack{Offset: r.Offset, Err: err}, true)

		// Only a request that is relayed makes a connection to a broker. Its answer does not matter.
		ctx, cancel := context.WithTimeout(a.t.Context(), pace)
		defer cancel()
		_, _ = kadm.NewClient(client).ListEndOffsets(ctx, r.Topic)
		time.Sleep(pace)
	})
}

// transact runs one transaction, and reports whether the producer is fit for another.
func (a *actor) transact(begin func() error, send func(*kgo.Record) (int64, error), end func(commit bool) error) bool {
	txn := fmt.Sprintf("%s-from-%d", a.name, a.sent)
	err := begin()
	for i := 0; i < 3 && err == nil; i++ {
		var offset int64
		r := a.record(txnTopic, txn)
		if offset, err = send(r); err == nil {
			a.acknowledge(r, offset)
		}
	}
	if err != nil || rand.IntN(4) == 0 {
		a.history.Add(history.Event{Kind: history.Abort, Txn: txn})
		return end(false) == nil && err == nil
	}
	if end(true) != nil {
		return false
	}
	a.history.Add(history.Event{Kind: history.Commit, Txn: txn})
	a.succeeded.Add(1)
	return true
}

func (a *actor) transactWithFranz(via harness.Endpoint) {
	a.producers.repeat(func() {
		client, err := kgo.NewClient(kgo.SeedBrokers(via.Bootstrap()...), kgo.MetadataMinAge(200*time.Millisecond),
			kgo.TransactionalID(a.name), kgo.TransactionTimeout(10*time.Second), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		if err != nil {
			a.t.Error(err)
			return
		}
		defer client.Close()
		ctx := context.Background()
		send := func(r *kgo.Record) (int64, error) {
			err := client.ProduceSync(ctx, r).FirstErr()
			return r.Offset, err
		}
		end := func(commit bool) error { return client.EndTransaction(ctx, kgo.TransactionEndTry(commit)) }
		for a.producers.ctx.Err() == nil && a.transact(client.BeginTransaction, send, end) {
			time.Sleep(pace)
		}
	})
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.V3_6_0_0
	config.Net.DialTimeout, config.Net.ReadTimeout = 3*time.Second, 15*time.Second
	return config
}

func (a *actor) transactWithSarama(via harness.Endpoint) {
	config := saramaConfig()
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent, config.Producer.RequiredAcks, config.Producer.Return.Successes = true, sarama.WaitForAll, true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Transaction.ID, config.Producer.Transaction.Timeout = a.name, 10*time.Second
	a.producers.repeat(func() {
		producer, err := sarama.NewSyncProducer(via.Bootstrap(), config)
		if err != nil {
			return
		}
		defer producer.Close()
		send := func(r *kgo.Record) (int64, error) {
			_, offset, err := producer.SendMessage(&sarama.ProducerMessage{Topic: r.Topic, Partition: r.Partition, Value: sarama.ByteEncoder(r.Value)})
			return offset, err
		}
		end := func(commit bool) error {
			if commit {
				return producer.CommitTxn()
			}
			return producer.AbortTxn()
		}
		for a.producers.ctx.Err() == nil && a.transact(producer.BeginTxn, send, end) {
			time.Sleep(pace)
		}
	})
}
