//go:build interop

package interop

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestJavaTelemetryResumesAfterAnOutage(t *testing.T) {
	t.Parallel()
	kafka := harness.StartKafka(t, harness.KafkaOptions{Set: []string{"metric.reporters=TelemetryLog"}})
	subscribed, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeClientMetrics, ResourceName: "all",
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "metrics", Value: new("*")}, {Name: "interval.ms", Value: new("500")}},
	}}}).RequestWith(harness.Context(t), harness.NewClient(t, kafka))
	if err != nil || subscribed.Resources[0].ErrorCode != 0 {
		t.Fatal(subscribed, err)
	}
	topic, relay := harness.CreateTopic(t, kafka, 1), harness.StartRelay(t, kafka)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {deadline: 500ms}"})
	unavailable := func() float64 { return sidecar.Metrics().Sum("weir_outage_answers_total", "kind=unavailable") }
	broker := kafka.Broker(1)

	// The program starts a producer for each codec.
	const early, late = "telemetry from producer-1.", "telemetry from producer-2."
	send := program(javaClient).producer(t, sidecar, topic)
	send("none", []string{"k:before"})
	broker.WaitStdout(early, 1)

	relay.Down()
	harness.Eventually(t, "a push to meet the outage", func() bool { return unavailable() >= 1 })
	send("gzip", []string{"k:during"})
	harness.Eventually(t, "both producers to ask for their subscriptions", func() bool { return unavailable() >= 3 })
	before := strings.Count(broker.Stdout(), early)
	relay.Up()
	broker.WaitStdout(early, before+1)
	broker.WaitStdout(late, 1)
}
