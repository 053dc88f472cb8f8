package e2e

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestTheClusterSeesTheClientsOwnID(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	relay := harness.StartRelay(t, cluster)
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {deadline: 200ms}\non_invalid: dead_letter"})

	type seen struct {
		api    kmsg.Key
		client string
	}
	var mu sync.Mutex
	var refusing atomic.Bool
	requests := map[seen]bool{}
	relay.Intercept(func(r harness.Request) harness.Fault {
		mu.Lock()
		defer mu.Unlock()
		requests[seen{r.Key, r.ClientID}] = true
		if r.Produce != nil && refusing.Load() {
			return harness.Refuse(kerr.InvalidRecord)
		}
		return harness.Pass
	})
	expect := func(client string, apis ...kmsg.Key) {
		t.Helper()
		mu.Lock()
		defer mu.Unlock()
		for _, api := range apis {
			if !requests[seen{api, client}] || api != kmsg.Metadata && requests[seen{api, "weir"}] {
				t.Errorf("%s did not bear the ID %s: %v", api.Name(), client, requests)
			}
		}
		clear(requests)
	}
	send := func(client harness.Client, id string) harness.Ack {
		producer := client.Producer(t, sidecar, harness.ProducerOptions{ClientID: id})
		defer producer.Close()
		return harness.MustSend(t, producer, topic, id)[0]
	}

	send(harness.FranzIdempotent, "idempotent")
	expect("idempotent", kmsg.Metadata, kmsg.InitProducerID, kmsg.Produce)
	send(harness.Sarama, "stamped")
	expect("stamped", kmsg.Metadata, kmsg.InitProducerID, kmsg.Produce)

	// The outbox of a new process knows its client from the store alone.
	relay.Down()
	if !send(harness.Sarama, "spooled").InCustody() {
		t.Fatal("the record was not spooled")
	}
	sidecar.Kill()
	relay.Up()
	sidecar.Restart()
	harness.WaitRecords(t, cluster, topic, 3)
	expect("spooled", kmsg.Metadata, kmsg.Produce)

	refusing.Store(true)
	send(harness.Franz, "refused")
	expect("refused", kmsg.Produce)
	refusing.Store(false)
	sidecar.Kill()
	sidecar.Restart()
	sidecar.DLQ("replay", "--topic", topic, "--yes")
	harness.WaitRecords(t, cluster, topic, 4)
	expect("refused", kmsg.InitProducerID, kmsg.Produce)
}
