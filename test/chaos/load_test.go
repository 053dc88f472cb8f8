//go:build chaos && linux

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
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

const (
	// pace is the pause between a client's rounds.
	pace = 100 * time.Millisecond
	// steadyPace is that of a steady producer, on average. Each of its rounds sends what has fallen due.
	steadyPace = 250 * time.Millisecond
	// longestBacklog bounds what a steady producer makes up for after a stall.
	longestBacklog = 10 * time.Second
	// ownPartitions is how many partitions of each topic a steady producer writes to.
	ownPartitions = 4
)

// load is the clients.
type load struct {
	*system
	producers, consumers *crew
	tally                tally
	actors               []*actor            // only the test's goroutine uses the list
	steady               map[*sidecar]*actor // one at each
	// silent is the producer with acks=0, whose success is that a record of its is read.
	silent *actor
	unread unread
	// reporting is held during a report of a failure, and for good once the producers have stopped.
	reporting sync.Mutex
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
	number    int // makes its values unique
	sent      int
	succeeded atomic.Int64
	login     harness.Login
}

func (l *load) actor(name string) *actor {
	a := &actor{load: l, name: name, number: len(l.actors) + 1, login: login(clientUsers[len(l.actors)/2%len(clientUsers)])}
	l.actors = append(l.actors, a)
	return a
}

func (a *actor) via(sidecar int) harness.Endpoint {
	return harness.Secured{Endpoint: a.sidecars[sidecar], Login: a.login}
}

// startLoad starts the clients that the first release serves too.
func startLoad(s *system) *load {
	l := &load{system: s, producers: newCrew(s.t, pace), consumers: newCrew(s.t, pace), steady: map[*sidecar]*actor{}}
	kinds := []harness.Client{harness.FranzIdempotent, harness.Sarama, harness.Franz}
	for i := range s.steadyProducers() {
		client, sidecar := kinds[i/len(s.sidecars)%len(kinds)], i%len(s.sidecars)
		a := l.actor(fmt.Sprintf("%s-%d@%d", client, i, sidecar+1))
		l.steady[s.sidecars[sidecar]] = cmp.Or(l.steady[s.sidecars[sidecar]], a)
		a.produceSteadily(client, sidecar)
	}
	for sidecar := range 2 {
		l.actor(fmt.Sprintf("%s@%d", harness.SaramaIdempotent, sidecar+1)).produceSingly(harness.SaramaIdempotent, sidecar)
	}
	l.silent = l.actor("acks=0@1,3")
	l.silent.produceSilently(0, 2)
	l.actor("repeater@1").produceRepeats(0)
	l.actor("repeater@2,3").produceRepeats(1, 2)
	l.actor("visitor").visit(2)
	l.actor("franz-go-txn").transactWithFranz(0)
	l.actor("sarama-txn").transactWithSarama(1)
	l.actor("franz-go-reader-1").consumeWithFranz(franzGroup, 0, nil)
	l.actor("franz-go-reader-2").consumeWithFranz(franzGroup, 1, nil)
	l.actor("sarama-reader-1").consumeWithSarama(0)
	l.actor("sarama-reader-3").consumeWithSarama(2)
	return l
}

// awaitProgress demands that every client gets something done once the faults are over.
func (l *load) awaitProgress() { l.await(l.actors) }

// awaitDelivery waits until these sidecars have delivered records while their clients waited.
func (l *load) awaitDelivery(sidecars ...*sidecar) {
	var actors []*actor
	for _, own := range sidecars {
		actors = append(actors, l.steady[own])
	}
	l.await(actors)
}

func (l *load) await(actors []*actor) {
	began, before := time.Now(), map[*actor]int64{}
	for _, a := range actors {
		before[a] = a.succeeded.Load()
	}
	var last []string
	harness.Retry(l.t, "clients to make progress", func() error {
		var stuck []string
		for _, a := range actors {
			if a.succeeded.Load() == before[a] {
				stuck = append(stuck, a.name)
			}
		}
		if len(stuck) == 0 {
			return nil
		}
		last = stuck
		return fmt.Errorf("%v make none", stuck)
	})
	if took := time.Since(began); took > 3*time.Second {
		l.t.Logf("%v went on after %v", last, took.Round(100*time.Millisecond))
	}
}

// record completes and notes a Send. Its value is short, since the brokers keep every one until the end.
func (a *actor) record(send history.Event) *kgo.Record {
	a.sent++
	send.Kind, send.Actor, send.Value = history.Send, a.name, fmt.Sprintf("%d-%d", a.number, a.sent)
	a.history.Add(send)
	r := &kgo.Record{Topic: send.Topic, Partition: send.Partition, Value: []byte(send.Value), Timestamp: time.Now()}
	if send.Key != "" {
		r.Key = []byte(send.Key)
	}
	if send.MessageID != "" {
		r.Headers = []kgo.RecordHeader{{Key: idHeader, Value: []byte(send.MessageID)}}
	}
	return r
}

func (a *actor) anyRecord(topic, txn string) *kgo.Record {
	return a.record(history.Event{Topic: topic, Partition: rand.Int32N(a.partitions(topic)), Txn: txn})
}

func (a *actor) note(kind history.Kind, r *kgo.Record) {
	a.history.Add(history.Event{Kind: kind, Actor: a.name, Topic: r.Topic, Partition: r.Partition, Value: text(r.Value)})
}

func (a *actor) acknowledge(r *kgo.Record, offset int64) {
	a.history.Add(history.Event{Kind: history.Ack, Topic: r.Topic, Partition: r.Partition, Offset: offset, Value: text(r.Value)})
	a.tally.add(a.history.Elapsed(), time.Since(r.Timestamp), offset < 0)
}

// sender writes without retries of the client's own unless it is idempotent, since those would be its duplicates and not Weir's.
func (a *actor) sender(client harness.Client, sidecar int, options harness.ProducerOptions) func(...*kgo.Record) {
	options.ClientID, options.Login, options.NoRetries = "chaos", a.login, !client.Idempotent
	producer := client.Producer(a.t, a.sidecars[sidecar], options)
	return func(records ...*kgo.Record) {
		for i, ack := range producer.Send(records...) {
			if ack.Err != nil && client == harness.FranzIdempotent && !a.t.Failed() {
				a.t.Errorf("%s, which retries whatever can be retried, failed to write %q to %s: %v", a.name, text(records[i].Value), records[i].Topic, ack.Err)
			}
			a.heard(records[i], ack, sidecar > 0)
		}
	}
}

// produceSteadily keeps to its share of the rate. Each round goes to two of its partitions.
func (a *actor) produceSteadily(client harness.Client, sidecar int) {
	options := harness.ProducerOptions{Linger: 2 * time.Millisecond}
	if client.Idempotent && a.number%2 == 0 {
		options.MaxBytes = 512 // so that several batches are in flight for a partition
	}
	send := a.sender(client, sidecar, options)
	interval := time.Second * time.Duration(a.steadyProducers()) / time.Duration(a.rate)
	due := time.Now()
	a.producers.repeat(func() {
		time.Sleep(rand.N(2 * (steadyPace - pace)))
		if oldest := time.Now().Add(-longestBacklog); due.Before(oldest) {
			due = oldest
		}
		var records []*kgo.Record
		targets := [2]int{rand.IntN(2 * ownPartitions), rand.IntN(2 * ownPartitions)}
		for now := time.Now(); due.Before(now); due = due.Add(interval) {
			target := targets[rand.IntN(len(targets))]
			topic := topics[target%2]
			records = append(records, a.record(history.Event{Topic: topic, Partition: int32(a.number+target/2) % a.partitions(topic)}))
		}
		send(records...)
	})
}

// produceSingly is for idempotent Sarama, which may regroup several records when it resends, and so repeats them by itself.
func (a *actor) produceSingly(client harness.Client, sidecar int) {
	send := a.sender(client, sidecar, harness.ProducerOptions{})
	a.producers.repeat(func() { send(a.record(history.Event{Topic: topics[rand.IntN(2)], Partition: rand.Int32N(3)})) })
}

// produceSilently has acks=0. Its records may be lost with a sidecar, but never doubled.
func (a *actor) produceSilently(sidecars ...int) {
	var producers []harness.Producer
	for _, sidecar := range sidecars {
		producers = append(producers, harness.Franz.Producer(a.t, a.sidecars[sidecar], harness.ProducerOptions{Acks: "0", Login: a.login, NoRetries: true}))
	}
	a.producers.repeat(func() {
		for _, producer := range producers {
			producer.Send(a.anyRecord(spoolTopic, ""), a.anyRecord(lettersTopic, ""))
		}
	})
}

// produceRepeats sends most message IDs several times, to any partition, through sidecars that share a store.
func (a *actor) produceRepeats(sidecars ...int) {
	var senders []func(...*kgo.Record)
	for _, sidecar := range sidecars {
		senders = append(senders, a.sender(harness.Franz, sidecar, harness.ProducerOptions{}))
	}
	a.producers.repeat(func() {
		records := make([]*kgo.Record, 1+rand.IntN(8))
		for i := range records {
			id := fmt.Sprintf("%d:%d", a.number, a.sent/2+rand.IntN(20))
			records[i] = a.record(history.Event{Topic: dedupeTopic, Partition: rand.Int32N(a.partitions(dedupeTopic)), MessageID: id})
		}
		senders[rand.IntN(len(senders))](records...)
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
		a.note(history.Buried, r)
	}
}

// newClient is for clients that come and go, which the harness would keep until the end.
func (a *actor) newClient(sidecar int, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(slices.Concat(options, a.login.Options()),
		kgo.SeedBrokers(a.sidecars[sidecar].Addr), kgo.MetadataMinAge(200*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
}

// visit is a new idempotent client for each record, so that whatever a connection or a producer leaks adds up.
func (a *actor) visit(sidecar int) {
	a.producers.repeat(func() {
		client, err := a.newClient(sidecar)
		if err != nil {
			a.t.Error(err)
			return
		}
		defer client.Close()
		r := a.anyRecord(topics[rand.IntN(2)], "")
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
	if begin() != nil {
		return false
	}
	txn := fmt.Sprintf("%s-from-%d", a.name, a.sent) // unique, since each sends a record
	var err error
	for i := 0; i < 3 && err == nil; i++ {
		var offset int64
		r := a.anyRecord(txnTopic, txn)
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

func (a *actor) transactWithFranz(sidecar int) {
	a.producers.repeat(func() {
		client, err := a.newClient(sidecar, kgo.TransactionalID(a.name), kgo.TransactionTimeout(10*time.Second))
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

func (a *actor) saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version, config.ClientID = sarama.V3_6_0_0, a.name
	a.login.Configure(config)
	config.Net.DialTimeout, config.Net.ReadTimeout = 3*time.Second, 15*time.Second
	return config
}

func (a *actor) transactWithSarama(sidecar int) {
	config := a.saramaConfig()
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent, config.Producer.RequiredAcks, config.Producer.Return.Successes = true, sarama.WaitForAll, true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Transaction.ID, config.Producer.Transaction.Timeout = a.name, 10*time.Second
	a.producers.repeat(func() {
		producer, err := sarama.NewSyncProducer(a.sidecars[sidecar].Bootstrap(), config)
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
