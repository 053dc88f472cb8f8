//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// drainStack is a sidecar with a rule's defaults, a round trip away from its cluster.
type drainStack struct {
	cluster   *harness.Cluster
	relay     *harness.Relay
	sidecar   *harness.Sidecar
	roundTrip time.Duration
}

func startDrainStack(t *testing.T, options harness.SidecarOptions) *drainStack {
	s := &drainStack{cluster: harness.StartBrokers(t, 1, harness.BrokerOptions{})}
	s.relay = harness.StartRelay(t, s.cluster)
	s.sidecar = harness.StartSidecar(t, s.relay, options)
	return s
}

// atEachRoundTrip runs a subject as one subtest for each distance.
func (s *drainStack) atEachRoundTrip(t *testing.T, subject func(t *testing.T)) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 10 * time.Millisecond, 40 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			s.roundTrip = roundTrip
			s.relay.Delay(roundTrip)
			subject(t)
		})
	}
}

// knownTopic makes a topic whose first partition has the record "first", which was written through the sidecar.
func (s *drainStack) knownTopic(t *testing.T, partitions int32) string {
	topic, conn := harness.CreateTopic(t, s.cluster, partitions), harness.Dial(t, s.sidecar.Addr)
	harness.Retry(t, "a write", func() error { return growthWrite(conn, topic, harness.PlainBatch("first")) })
	return topic
}

// drainCrowd is idempotent producers of one partition, each with a client ID of its own.
type drainCrowd struct {
	*drainStack
	topic string
	ids   []int64
	acked []string // in the order of their responses
}

// newCrowd gets producer IDs from issuer. Those that the sidecar has not issued are like those from before its restart.
func (s *drainStack) newCrowd(t *testing.T, producers int, issuer string) *drainCrowd {
	c := &drainCrowd{drainStack: s, topic: s.knownTopic(t, 1), ids: make([]int64, producers), acked: []string{"first"}}
	s.relay.Delay(0)
	defer s.relay.Delay(s.roundTrip)
	conn := harness.Dial(t, issuer)
	for i := range c.ids {
		c.ids[i], _ = conn.InitProducerID()
	}
	return c
}

// spool has each producer send one batch, all at once or each after the last one's response.
func (c *drainCrowd) spool(t *testing.T, atOnce bool) {
	conns := make([]*harness.Conn, min(len(c.ids), 1000)) // more producers share them, to stay within the sidecar's limit
	for i := range conns {
		conns[i] = harness.Dial(t, c.sidecar.Addr)
		defer conns[i].Close()
	}
	var waiting []func()
	for i, id := range c.ids {
		conn, value := conns[i%len(conns)], fmt.Sprintf("%0100d", i)
		conn.ClientID = fmt.Sprint("producer-", i)
		request := harness.ProduceRequest(c.topic, 0, -1, harness.IdempotentBatch(id, 0, 0, value))
		correlationID := conn.Send(request)
		await := func() {
			response, err := conn.Receive(request, correlationID)
			storeMust(t, err)
			if p := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]; p.ErrorCode != 0 || p.BaseOffset >= 0 {
				t.Fatalf("got %+v, want a batch in custody", p)
			}
			c.acked = append(c.acked, value)
		}
		if atOnce {
			waiting = append(waiting, await)
		} else {
			await()
		}
	}
	for _, await := range waiting {
		await()
	}
}

// drain ends the outage, and times the spool from the first write that reaches the cluster until the log has all of it.
func (c *drainCrowd) drain(t *testing.T, target string) {
	var began atomic.Pointer[time.Time]
	c.relay.OnProduce(func(harness.Request) harness.Fault {
		began.CompareAndSwap(nil, new(time.Now()))
		return harness.Pass
	})
	consumer := harness.NewClient(t, c.cluster, kgo.ConsumeTopics(c.topic))
	defer consumer.Close()
	c.relay.Up()
	for ctx, read := harness.Context(t), 0; read < len(c.acked); {
		fetches := consumer.PollFetches(ctx)
		storeMust(t, fetches.Err())
		read += fetches.NumRecords()
	}
	took := time.Since(*began.Load())
	result := fmt.Sprintf("%.1f round trips (%v)", float64(took)/float64(c.roundTrip), took.Round(time.Millisecond))
	report(t, fmt.Sprintf("drain one batch from each of %d producers", len(c.ids)), result, target)
}

func TestDrainOfManyProducers(t *testing.T) {
	const producers, target = 300, "20 round trips"
	t.Run("one after another", func(t *testing.T) {
		s := startDrainStack(t, harness.SidecarOptions{})
		s.atEachRoundTrip(t, func(t *testing.T) {
			c := s.newCrowd(t, producers, s.sidecar.Addr)
			s.relay.Down()
			c.spool(t, false)
			c.drain(t, target)
			harness.CheckInOrder(t, harness.ReadTopic(t, s.cluster, c.topic), c.acked)
		})
	})
	t.Run("at once, in doubt", func(t *testing.T) {
		s := startDrainStack(t, harness.SidecarOptions{})
		s.atEachRoundTrip(t, func(t *testing.T) {
			c := s.newCrowd(t, producers, s.cluster.Broker(1).Addr)
			s.relay.Down()
			c.spool(t, true)
			c.drain(t, target)
			harness.CheckOnce(t, harness.ReadTopic(t, s.cluster, c.topic), c.acked)
		})
	})
}

// One more producer writes 100 records a second from the outage on, and must get real offsets again soon after it.
func TestDrainAgainstASteadyProducer(t *testing.T) {
	s := startDrainStack(t, harness.SidecarOptions{})
	s.atEachRoundTrip(t, func(t *testing.T) {
		c := s.newCrowd(t, storeScale(5000), s.sidecar.Addr)
		steady := harness.NewClient(t, s.sidecar, kgo.DefaultProduceTopic(c.topic), kgo.ProducerLinger(0))
		sent := []string{"steady 0"}
		storeMust(t, steady.ProduceSync(t.Context(), kgo.StringRecord(sent[0])).FirstErr())
		s.relay.Down()
		c.spool(t, true)

		var direct atomic.Pointer[time.Time]
		var producing sync.WaitGroup
		producing.Go(func() {
			for tick := time.Tick(10 * time.Millisecond); direct.Load() == nil && t.Context().Err() == nil; <-tick {
				sent = append(sent, fmt.Sprint("steady ", len(sent)))
				steady.Produce(t.Context(), kgo.StringRecord(sent[len(sent)-1]), func(r *kgo.Record, err error) {
					if err == nil && r.Offset >= 0 {
						direct.CompareAndSwap(nil, new(time.Now()))
					}
				})
			}
		})
		c.drain(t, "")
		drained := time.Now()
		harness.Eventually(t, "the steady producer gets an offset", func() bool { return direct.Load() != nil })
		producing.Wait()
		storeMust(t, steady.Flush(t.Context()))
		report(t, "then until the steady producer gets real offsets", direct.Load().Sub(drained).Round(time.Millisecond).String(), "it does")

		records := harness.ReadTopic(t, s.cluster, c.topic)
		harness.CheckOnce(t, records, slices.Concat(c.acked, sent))
		isSteady := func(r *kgo.Record) bool { return strings.HasPrefix(string(r.Value), "steady") }
		if slices.ContainsFunc(records[2:len(c.acked)+1], isSteady) {
			t.Error("a record overtook some that had been acknowledged before it was sent")
		}
		harness.CheckInOrder(t, slices.DeleteFunc(records, func(r *kgo.Record) bool { return !isSteady(r) }), sent)
	})
}
