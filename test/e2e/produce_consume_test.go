package e2e

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestProduceWithAWrongPasswordSaysWhatToCheck(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.WriteFile(t, filepath.Join(dir, "users"), "checkout:right")
	dev := harness.StartDev(t, "--brokers", "1", "--config", harness.WriteFile(t, filepath.Join(dir, "proxy.yaml"), "sasl: {users_file: users}"))
	result := harness.Run(t, harness.Command{
		Path: harness.Binary(t), Args: []string{"produce", "orders", "--bootstrap", dev.Addr, "--user", "checkout", "--timeout", "5s"},
		Env: []string{"WEIR_PASSWORD=wrong"}, Stdin: "a\n",
	})
	if result.Code != 1 || !strings.Contains(result.Stderr, "check the user, the password") {
		t.Errorf("status %d: %s", result.Code, result.Stderr)
	}
}

// Brokers that have just returned from an outage respond before their partitions have leaders.
func TestConsumeWaitsForALeader(t *testing.T) {
	t.Parallel()
	cluster := harness.Addr(harness.StartDev(t, "--brokers", "1", "--no-sidecar").Addr)
	topic := harness.CreateTopic(t, cluster, 1)
	harness.MustSend(t, harness.Franz.Producer(t, cluster, harness.ProducerOptions{}), topic, "before")
	relay := harness.StartRelay(t, cluster)
	var asked atomic.Int32
	relay.Intercept(func(request harness.Request) (fault harness.Fault) {
		if request.Key == kmsg.ListOffsets && asked.Add(1) <= 3 {
			fault.Edit = func(response kmsg.Response) bool {
				response.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0].ErrorCode = kerr.LeaderNotAvailable.Code
				return true
			}
		}
		return fault
	})
	if got := harness.MustWeir(t, "consume", topic, "--max", "1", "--bootstrap", relay.Bootstrap()[0]).Stdout; got != "before\n" {
		t.Errorf("it printed %q", got)
	}
}
