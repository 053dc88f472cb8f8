//go:build bench

package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// TestOutageDialling has ten clients write, read, and ask for producer IDs and metadata, while three brokers hang up on them.
func TestOutageDialling(t *testing.T) {
	const settling, measured = 2 * time.Second, 5 * time.Second
	measure := func(t *testing.T, link *outageLink, to harness.Endpoint, target string) {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var clients []*kgo.Client
		for range 10 {
			client := harness.NewClient(t, to, kgo.ConsumeTopics(link.topic), kgo.FetchMaxWait(100*time.Millisecond))
			defer client.Close()
			growthMust(t, client.ProduceSync(ctx, &kgo.Record{Topic: link.topic}).FirstErr())
			clients = append(clients, client)
		}
		link.inject(func(harness.Request) harness.Fault { return harness.LoseRequest })
		link.takeDials()
		for _, client := range clients {
			go func() {
				for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
					client.TryProduce(ctx, &kgo.Record{Topic: link.topic}, nil)
					client.PollFetches(nil) //nolint:staticcheck // without a context it does not wait
					client.ForceMetadataRefresh()
					_, _ = kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, client) // only its dials count
				}
			}()
		}
		time.Sleep(settling)
		report(t, "dials of a broker in the first 2 s", fmt.Sprint(link.takeDials()), "")
		time.Sleep(measured)
		report(t, "dials of a broker a second, after that", fmt.Sprintf("%.1f", float64(link.takeDials())/measured.Seconds()), target)
	}
	t.Run("direct", func(t *testing.T) {
		link := startOutageLink(t, 12, outageRoundTrip)
		measure(t, link, link, "")
	})
	t.Run("sidecar", func(t *testing.T) {
		link := startOutageLink(t, 12, outageRoundTrip)
		sidecar := link.startSidecar(t)
		measure(t, link, sidecar, "at most 1")
		link.inject(nil)
		start := time.Now()
		harness.Eventually(t, "the recovery", func() bool { return sidecar.Metrics().Sum("weir_upstream_broker_up") == 3 })
		report(t, "until all brokers are seen again, with no client", time.Since(start).Round(10*time.Millisecond).String(), "2 s")
	})
}

// TestOutageBlips times the send that meets a short fault. The client retries after 25 ms, far sooner than by default.
func TestOutageBlips(t *testing.T) {
	restart := func(lasts time.Duration) func(*testing.T, *outageLink) {
		return func(_ *testing.T, link *outageLink) {
			link.Down()
			time.AfterFunc(lasts, link.Up)
		}
	}
	blips := []struct {
		name  string
		begin func(*testing.T, *outageLink)
	}{
		{"a closed connection", func(_ *testing.T, link *outageLink) {
			closed := false
			link.inject(func(r harness.Request) harness.Fault {
				if closed || r.Produce == nil {
					return harness.Pass
				}
				closed = true
				return harness.LoseRequest
			})
		}},
		{"a leader move", func(t *testing.T, link *outageLink) {
			fake := link.cluster.Fake
			growthMust(t, fake.MoveTopicPartition(link.topic, 0, (fake.LeaderFor(link.topic, 0)+1)%3))
		}},
		{"a restart of 500ms", restart(500 * time.Millisecond)},
	}
	for _, roundTrip := range outageRoundTrips {
		for _, blip := range blips {
			t.Run(fmt.Sprint(blip.name, " at ", roundTrip), func(t *testing.T) { measureBlip(t, roundTrip, blip.begin) })
		}
	}
	t.Run(fmt.Sprint("a restart of 2s at ", outageRoundTrip), func(t *testing.T) { measureBlip(t, outageRoundTrip, restart(2*time.Second)) })
}

func measureBlip(t *testing.T, roundTrip time.Duration, begin func(*testing.T, *outageLink)) {
	median := func(link *outageLink, to harness.Endpoint) time.Duration {
		sender := newOutageSender(t, to, link.topic)
		var waits []time.Duration
		for range 3 {
			sender.send(t, 0)
			time.Sleep(200 * time.Millisecond) // so that no pause of the last round is left
			begin(t, link)
			waits = append(waits, sender.send(t, 0))
		}
		link.checkOnce(t, sender.sent)
		return quantile(waits, 0.5).Round(time.Millisecond)
	}
	direct, relayed := startOutageLink(t, 1, roundTrip), startOutageLink(t, 1, roundTrip)
	report(t, "the send takes: direct, sidecar", fmt.Sprint(median(direct, direct), ", ", median(relayed, relayed.startSidecar(t))), "no longer")
}
