package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// flowRig is a sidecar whose cluster is behind a relay.
type flowRig struct {
	t       *testing.T
	cluster *harness.Cluster
	relay   *harness.Relay
	sidecar *harness.Sidecar
	topic   string
}

func newFlowRig(t *testing.T, cluster *harness.Cluster, rule string, configs ...string) *flowRig {
	r := &flowRig{t: t, cluster: cluster, topic: harness.CreateTopic(t, cluster, 1, configs...), relay: harness.StartRelay(t, cluster)}
	r.sidecar = harness.StartSidecar(t, r.relay, harness.SidecarOptions{Rule: rule})
	return r
}

// pipeline sends each value in a request of its own, and returns the responses, if there are any.
func (r *flowRig) pipeline(acks int16, timeout time.Duration, values []string) (responses []*kmsg.ProduceResponse) {
	conn := harness.Dial(r.t, r.sidecar.Addr)
	var request *kmsg.ProduceRequest
	var ids []int32
	for _, value := range values {
		request = harness.ProduceRequest(r.topic, 0, acks, harness.PlainBatch(value))
		request.TimeoutMillis = int32(timeout.Milliseconds())
		if id := conn.Send(request); acks != 0 {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		response, err := conn.Receive(request, id)
		if err != nil {
			r.t.Fatal(err)
		}
		responses = append(responses, response.(*kmsg.ProduceResponse))
	}
	return responses
}

// checkAllArrive demands that the values reach the topic with nobody's help.
func (r *flowRig) checkAllArrive(want []string) {
	r.t.Helper()
	harness.Eventually(r.t, "the records to be delivered", func() bool {
		metrics := r.sidecar.Metrics()
		if lost := metrics.Sum("weir_dropped_records_total") + metrics.Sum("weir_dead_letter_records_total"); lost > 0 {
			r.t.Fatalf("%v records were dropped or dead-lettered", lost)
		}
		return metrics.Sum("weir_delivered_records_total") >= float64(len(want))
	})
	harness.CheckInOrder(r.t, harness.WaitRecords(r.t, r.cluster, r.topic, len(want)), want)
}

func TestFlowFarClusterTakesEveryOneRecordRequest(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		r := newFlowRig(t, cluster, "preset: fast")
		r.relay.Delay(20 * time.Millisecond)
		want := harness.Numbered("click", 4000)
		r.pipeline(0, 30*time.Second, want)
		r.checkAllArrive(want)
		if requests := len(r.relay.Acks()); requests >= len(want) {
			t.Errorf("%d requests reached the broker, so none were merged", requests)
		}
	})
}

func TestFlowClusterThatIsSlowerThanTheDeadlineTakesEveryRecord(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		action  string
		acks    int16
		timeout time.Duration
	}{
		"drop, acks=0":             {"drop", 0, 30 * time.Second},
		"dead_letter, acks=1":      {"dead_letter", 1, 30 * time.Second},
		"drop, a hasty client":     {"drop", 1, 50 * time.Millisecond},
		"retry_later, acks=0":      {"retry_later", 0, 50 * time.Millisecond},
		"reject, a patient client": {"reject", -1, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newFlowRig(t, harness.SharedBroker(t), "retry: {attempts: 1, deadline: 100ms}\non_exhausted: "+c.action)
			want := harness.Numbered("payment", 30)
			r.pipeline(-1, time.Minute, want[:1])
			r.relay.Delay(400 * time.Millisecond)
			for _, response := range r.pipeline(c.acks, c.timeout, want[1:]) {
				// A store that takes over a second gives the hasty client an error, and keeps the batch.
				if p := response.Topics[0].Partitions[0]; p.ErrorCode != 0 && c.timeout > time.Second {
					t.Fatalf("a send failed with error %d", p.ErrorCode)
				}
			}
			r.checkAllArrive(want)
		})
	}
}

func TestFlowThrottleIsObeyedAndPassedOn(t *testing.T) {
	t.Parallel()
	const throttle = 700 * time.Millisecond
	r := newFlowRig(t, harness.SharedBroker(t), "preset: fast\nretry: {deadline: 100ms}")
	var last time.Time
	var early atomic.Int64
	r.relay.OnProduce(func(harness.Request) harness.Fault {
		if time.Since(last) < throttle {
			early.Add(1)
		}
		last = time.Now()
		return harness.Throttle(throttle)
	})
	want, told := harness.Numbered("payment", 4), 0
	for i := range want { // each on a connection of its own, which has heard of no throttle
		response := r.pipeline(1, 30*time.Second, want[i:i+1])[0]
		if response.ThrottleMillis > 0 {
			told++
		}
		r.checkAllArrive(want[:i+1])
	}
	if told == 0 || early.Load() > 0 {
		t.Errorf("%d responses passed the throttle on, and %d requests did not wait for it", told, early.Load())
	}
}

func TestFlowMergedBatchesKeepTheirRecordsAndOffsets(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		for _, codec := range []string{"", "gzip", "snappy", "lz4", "zstd"} {
			// The topic's limit is below a merged batch of them all, and refuses the one record that is too large by itself.
			r := newFlowRig(t, cluster, "", "max.message.bytes=4000")
			r.relay.Delay(20 * time.Millisecond)
			const count, tooLarge = 120, 77
			conn, born := harness.Dial(t, r.sidecar.Addr), time.Now().Add(-time.Hour).Truncate(time.Millisecond)
			var request *kmsg.ProduceRequest
			var ids []int32
			for i := range count {
				name, value := []byte(fmt.Sprint(i)), make([]byte, 50)
				if i == tooLarge {
					value = make([]byte, 5000)
				}
				_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(value) // never fails
				batch := harness.Batch{
					ProducerID: -1, Epoch: -1, Sequence: -1, Compression: codec, Timestamp: born.Add(time.Duration(i) * time.Second),
					Records: []*kgo.Record{{Key: name, Value: value, Headers: []kgo.RecordHeader{{Key: "n", Value: name}}}},
				}
				request = harness.ProduceRequest(r.topic, 0, 1, batch.Bytes())
				ids = append(ids, conn.Send(request))
			}
			offsets := map[int64]int{}
			for i, id := range ids {
				response, err := conn.Receive(request, id)
				if err != nil {
					t.Fatal(err)
				}
				p := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
				if refused := p.ErrorCode == kerr.MessageTooLarge.Code; refused != (i == tooLarge) {
					t.Fatalf("batch %d got error %d", i, p.ErrorCode)
				}
				offsets[p.BaseOffset] = i
			}
			for _, record := range harness.WaitRecords(t, cluster, r.topic, count-1) {
				i := offsets[record.Offset]
				name := fmt.Sprint(i)
				if string(record.Key) != name || string(record.Headers[0].Value) != name || !record.Timestamp.Equal(born.Add(time.Duration(i)*time.Second)) {
					t.Fatalf("offset %d was promised to batch %d, and holds %+v", record.Offset, i, record)
				}
			}
			if requests := len(r.relay.Acks()); requests >= count {
				t.Errorf("%d requests reached the broker, so none were merged", requests)
			}
		}
	})
}

func TestFlowSpoolOutwaitsAThrottleByPolicyViolation(t *testing.T) {
	t.Parallel()
	r := newFlowRig(t, harness.SharedBroker(t), "retry: {deadline: 200ms}")
	producer := harness.Sarama.Producer(t, r.sidecar, harness.ProducerOptions{})
	want := harness.Numbered("payment", 30)
	harness.MustSend(t, producer, r.topic, want[0])
	r.relay.Down()
	harness.MustSend(t, producer, r.topic, want[1:20]...)

	var refused atomic.Int64
	r.relay.OnProduce(func(harness.Request) harness.Fault {
		refused.Add(1)
		return harness.Refuse(kerr.PolicyViolation)
	})
	r.relay.Up()
	harness.Eventually(t, "the outbox to be throttled", func() bool { return refused.Load() >= 3 })
	harness.MustSend(t, producer, r.topic, want[20:]...)
	r.relay.OnProduce(nil)
	r.checkAllArrive(want)
}

func TestFlowLastingPolicyViolationReachesTheClient(t *testing.T) {
	t.Parallel()
	r := newFlowRig(t, harness.SharedBroker(t), "on_exhausted: retry_later")
	r.relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.PolicyViolation) })
	harness.Eventually(t, "the refusal", func() bool { // an attempt that is still out at the time-out gives a retriable error
		return r.pipeline(1, time.Second, []string{"forbidden"})[0].Topics[0].Partitions[0].ErrorCode == kerr.PolicyViolation.Code
	})
}

func TestFlowRetryLaterStoresNothingAndDoublesNothing(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		for name, fault := range map[string]harness.Fault{"refused": harness.Refuse(kerr.NotEnoughReplicas), "in doubt": harness.LoseResponse} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				r := newFlowRig(t, cluster, "on_exhausted: retry_later\nretry: {deadline: 200ms}")
				producer := harness.FranzIdempotent.Producer(t, r.sidecar, harness.ProducerOptions{})
				want := harness.Numbered("payment", 20)
				harness.MustSend(t, producer, r.topic, want[:10]...)

				r.relay.OnProduce(func(harness.Request) harness.Fault { return fault })
				acks := make(chan []harness.Ack, 1)
				go func() { acks <- producer.Send(harness.Records(r.topic, want[10:]...)...) }()
				harness.Eventually(t, "the client to be told to try again", func() bool {
					return r.sidecar.Metrics().Sum("weir_failed_records_total", "error=REQUEST_TIMED_OUT") > 0
				})
				r.relay.OnProduce(nil)
				for _, ack := range <-acks {
					if ack.Err != nil || ack.Offset < 0 {
						t.Fatalf("a send ended with %+v", ack)
					}
				}
				r.checkAllArrive(want)
				if stored := r.sidecar.Metrics().Sum("weir_queued_records_total"); stored > 0 {
					t.Errorf("%v records were stored", stored)
				}
			})
		}
	})
}

func TestFlowBreakerClosesWithoutAWrite(t *testing.T) {
	t.Parallel()
	r := newFlowRig(t, harness.SharedBroker(t), "on_exhausted: dead_letter\nretry: {deadline: 200ms}")
	r.pipeline(1, time.Minute, []string{"before"})
	r.relay.Down()
	harness.Eventually(t, "a dead letter", func() bool {
		r.pipeline(1, time.Minute, []string{"during"})
		return r.sidecar.Metrics().Sum("weir_dead_letter_records_total") > 0
	})
	if open := r.sidecar.Metrics().Sum("weir_breakers", "state=open"); open != 1 {
		t.Fatalf("%v breakers are open, want 1", open)
	}
	r.relay.Up()
	harness.Eventually(t, "the breaker to close", func() bool { return r.sidecar.Metrics().Sum("weir_breakers") == 0 })
}

// The broker sees none of the requests until all have left the sidecar, which therefore cannot have waited for a response.
func TestFlowRequestsThatArePassedOnStayPipelined(t *testing.T) {
	t.Parallel()
	r := newFlowRig(t, harness.SharedBroker(t), "mode: observe")
	release := make(chan struct{})
	r.relay.OnProduce(func(harness.Request) harness.Fault { return harness.HoldRequest(release) })
	conn, want := harness.Dial(t, r.sidecar.Addr), harness.Numbered("click", 100)
	for _, value := range want {
		conn.Send(harness.ProduceRequest(r.topic, 0, 1, harness.PlainBatch(value)))
	}
	harness.Eventually(t, "all requests to be on their way", func() bool {
		return r.sidecar.Metrics().Sum("weir_upstream_produce_requests_total") == float64(len(want))
	})
	close(release)
	r.checkAllArrive(want)
}

// The sidecar reads 1,024 requests ahead, and the rest lie in the socket when it stops.
func TestFlowShutdownLosesAndDoublesNothingOfAClientThatIsBackedUp(t *testing.T) {
	t.Parallel()
	for _, acks := range []int16{0, 1} {
		t.Run(fmt.Sprint("acks=", acks), func(t *testing.T) {
			t.Parallel()
			r := newFlowRig(t, harness.SharedBroker(t), "retry: {deadline: 5m, attempts: 1000}")
			want := harness.Numbered("payment", 1500)
			r.pipeline(-1, time.Minute, want[:1])
			r.relay.Down()
			conn := harness.Dial(t, r.sidecar.Addr)
			var request *kmsg.ProduceRequest
			var ids []int32
			for _, value := range want[1:] {
				request = harness.ProduceRequest(r.topic, 0, acks, harness.PlainBatch(value))
				request.TimeoutMillis = 300_000
				ids = append(ids, conn.Send(request))
			}
			harness.Eventually(t, "the sidecar to stop reading", func() bool {
				return r.sidecar.Metrics().Sum("weir_client_requests_total", "api=Produce") > 1024
			})
			r.sidecar.Signal(syscall.SIGINT)
			r.sidecar.Wait()

			if acks != 0 { // a real client sends the rest again
				want = want[:1+1024]
				for _, id := range ids[:1024] {
					response, err := conn.Receive(request, id)
					if err != nil || response.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode != 0 {
						t.Fatalf("request %d: %v, %v", id, response, err)
					}
				}
			}
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Errorf("the connection ended with %v; a reset can cost a client its responses", err)
			}
			r.relay.Up()
			r.sidecar.Restart()
			harness.Eventually(t, "the outbox to drain", func() bool { return r.sidecar.Pending() == 0 })
			harness.CheckInOrder(t, harness.WaitRecords(t, r.cluster, r.topic, len(want)), want)
		})
	}
}

func TestFlowOutageCostsOneDeadlineForAllPartitions(t *testing.T) {
	t.Parallel()
	const partitions = 12
	cluster := harness.SharedBroker(t)
	topic, relay := harness.CreateTopic(t, cluster, partitions), harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "on_exhausted: dead_letter\nretry: {deadline: 1s, attempts: 1000, backoff: 10ms}"})
	conn := harness.Dial(t, sidecar.Addr)
	conn.Produce(topic, 0, harness.PlainBatch("before"))
	relay.Down()
	for partition := range int32(partitions) {
		if partition == 1 { // the next one may still have to wait a little: the sidecar finds out about the cluster after its first failure
			sidecar.WaitLog("the cluster is unreachable")
		}
		if p := conn.Produce(topic, partition, harness.PlainBatch(fmt.Sprint("during ", partition))); p.ErrorCode != 0 {
			t.Fatalf("partition %d got error %d", partition, p.ErrorCode)
		}
	}
	tried := 0
	for _, line := range sidecar.DLQ("list", "--json").Lines() {
		var letter struct{ Partition, Attempts int }
		if err := json.Unmarshal([]byte(line), &letter); err != nil {
			t.Fatal(err)
		}
		if letter.Partition > 1 {
			tried += letter.Attempts
		}
	}
	if tried > partitions-2 {
		t.Errorf("the last %d partitions made %d attempts, want one each", partitions-2, tried)
	}
}
