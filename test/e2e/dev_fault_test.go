package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/harness"
)

func TestDevFaultCommands(t *testing.T) {
	t.Parallel()
	dev := harness.StartDev(t, "--no-sidecar")
	harness.CreateNamedTopic(t, dev, "t", 1, 3)
	fault := func(args string, code int, want string) {
		t.Helper()
		result := harness.Weir(t, append([]string{"dev", "fault", "--admin", dev.Admin}, strings.Fields(args)...)...)
		if result.Code != code || !strings.Contains(result.Stdout+result.Stderr, want) {
			t.Errorf("%s: %+v", args, result)
		}
	}
	fault("move-leader t --to 2", 0, "Broker 2 leads t-0")
	fault("stop-broker 3", 0, "Broker 3 is stopped")
	fault("start-broker 4", 2, "no broker 4")
	fault("delay 5ms", 0, "a delay of 5ms for all requests")
	fault("throttle 5ms --count 2", 0, "a throttle time of 5ms for the next 2 Produce requests")
	fault("lose-responses --topic other", 0, "a lost response for all Produce requests on topic other")
	fault("error POLICY_VIOLATION --topic t", 0, "POLICY_VIOLATION")
	producer := harness.Sarama.Producer(t, dev, harness.ProducerOptions{})
	if err := producer.Send(harness.Records("t", "refused")...)[0].Err; !errors.Is(err, kerr.PolicyViolation) {
		t.Errorf("got %v", err)
	}
	fault("list", 0, "for the next Produce request")
	fault("clear", 0, "No fault is in force")
	harness.MustSend(t, producer, "t", "written")
	harness.CheckInOrder(t, harness.ReadTopic(t, dev, "t"), []string{"written"})

	sidecar := harness.StartSidecar(t, dev, harness.SidecarOptions{})
	if result := harness.Weir(t, "dev", "fault", "delay", "1s", "--admin", sidecar.Admin); result.Code != 1 || !strings.Contains(result.Stderr, "no brokers of its own") {
		t.Errorf("a real sidecar: %+v", result)
	}
}
