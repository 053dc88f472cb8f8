package e2e

import (
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/harness"
)

func TestDeliveryRaisesWeakAcks(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		relay := harness.StartRelay(t, cluster)
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "acks: all"})
		for _, client := range []harness.Client{harness.Franz, harness.Sarama} {
			for _, acks := range []string{"0", "1"} {
				topic := harness.CreateTopic(t, cluster, 1)
				want, before := harness.Numbered("payment", 5), len(relay.Acks())
				harness.MustSend(t, client.Producer(t, sidecar, harness.ProducerOptions{Acks: acks}), topic, want...)

				harness.CheckInOrder(t, harness.WaitRecords(t, cluster, topic, len(want)), want)
				if seen := slices.Compact(relay.Acks()[before:]); !slices.Equal(seen, []int16{-1}) {
					t.Errorf("%v asked for acks=%s and the cluster saw %v, want only -1", client, acks, seen)
				}
			}
		}
	})
}

func TestDeliveryRejectsWeakAcks(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		topic := harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "on_weak_acks: reject"})

		silent := harness.Dial(t, sidecar.Addr)
		silent.ClientID = "fire-and-forget"
		silent.Send(harness.ProduceRequest(topic, 0, 0, harness.PlainBatch("acks=0")))
		silent.WaitClosed()
		sidecar.WaitLog(silent.ClientID, topic, "acks")

		var want []string
		for _, client := range []harness.Client{harness.Franz, harness.Sarama} {
			weak := client.Producer(t, sidecar, harness.ProducerOptions{Acks: "1"})
			if err := weak.Send(harness.Records(topic, "acks=1")...)[0].Err; !errors.Is(err, kerr.PolicyViolation) {
				t.Errorf("%v with acks=1 got %v, want POLICY_VIOLATION", client, err)
			}

			// A library that asked for no answer reports nothing, so its hang-up is watched from between the two.
			between := harness.StartRelay(t, sidecar)
			client.Producer(t, between, harness.ProducerOptions{Acks: "0"}).Send(harness.Records(topic, "acks=0")...)
			harness.Eventually(t, client.String()+" with acks=0 to be disconnected", func() bool { return between.Hangups() > 0 })

			want = append(want, client.String())
			harness.MustSend(t, client.Producer(t, sidecar, harness.ProducerOptions{Acks: "all"}), topic, client.String())
		}
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
		if pending := sidecar.Pending(); pending != 0 {
			t.Errorf("%d refused records were stored", pending)
		}
	})
}

// The network refuses 15% of writes and loses 15% of answers.
func TestDeliveryOverAFlakyNetwork(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		harness.EachClient(t, func(t *testing.T, client harness.Client) {
			topic := harness.CreateTopic(t, cluster, 1)
			relay := harness.StartRelay(t, cluster)
			relay.OnProduce(harness.Flaky(1, 0.15, 0.15))
			sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {attempts: 100, backoff: 2ms, max_backoff: 100ms}"})
			producer := client.Producer(t, sidecar, harness.ProducerOptions{MaxBytes: 512})

			// First one at a time, then all at once, so that faults meet a full pipeline too.
			single, pipelined := harness.Numbered("single", 200), harness.Numbered("pipelined", 300)
			acks := harness.MustSend(t, producer, topic, single...)
			acks = append(acks, producer.Send(harness.Records(topic, pipelined...)...)...)

			for i, ack := range acks {
				if ack.Err != nil || ack.Offset != int64(i) {
					t.Fatalf("record %d got offset %d and the error %v", i, ack.Offset, ack.Err)
				}
			}
			harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), slices.Concat(single, pipelined))
			if attempts := len(relay.Acks()); attempts < len(single)*5/4 {
				t.Errorf("only %d writes reached the relay, so the faults did not bite", attempts)
			}
		})
	})
}

// A broker remembers only five batches, and would refuse this resend.
func TestDeliveryAnswersAnOldResendWithItsFirstOffset(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		harness.EachClient(t, func(t *testing.T, client harness.Client) {
			topic := harness.CreateTopic(t, cluster, 1)
			want := harness.Numbered("payment", 21)
			between := harness.StartRelay(t, sidecar)
			third := make(chan []byte, 1)
			between.OnProduce(func(request harness.Request) harness.Fault {
				if request.Batches()[0].FirstSequence == 2 && len(third) == 0 {
					third <- request.Produce.Topics[0].Partitions[0].Records
				}
				return harness.Pass
			})
			producer := client.Producer(t, between, harness.ProducerOptions{})
			acks := harness.MustSend(t, producer, topic, want[:20]...)

			answer := harness.Dial(t, sidecar.Addr).Produce(topic, 0, <-third)
			if answer.ErrorCode != 0 || answer.BaseOffset != 2 || acks[2].Offset != 2 {
				t.Errorf("batch 3 got offset %d, and its resend offset %d with the error %v; want 2 both times",
					acks[2].Offset, answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode))
			}
			harness.MustSend(t, producer, topic, want[20])
			harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
		}, harness.FranzIdempotent, harness.SaramaIdempotent)
	})
}
