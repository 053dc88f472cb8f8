//go:build interop

package interop

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// javaWorkerLeavesDeadLetters has the pod die with its consumer, on a record's last delivery.
func javaWorkerLeavesDeadLetters(t *testing.T, kafka *harness.Cluster) {
	topic, group := harness.CreateTopic(t, kafka, 1), harness.UniqueName(t)
	settings := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: 32, ResourceName: group}
	for name, value := range map[string]string{"share.auto.offset.reset": "earliest", "share.delivery.count.limit": "2", "share.record.lock.duration.ms": "15000"} {
		settings.Configs = append(settings.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	altered := harness.Call[*kmsg.IncrementalAlterConfigsResponse](harness.Dial(t, kafka.Brokers[0].Addr),
		&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{settings}})
	if altered.Resources[0].ErrorCode != 0 {
		t.Fatalf("%+v", altered)
	}
	harness.Dial(t, kafka.Brokers[0].Addr).Produce(topic, 0, harness.PlainBatch("good", "invalid", "flaky", "fatal"))
	sidecar := harness.StartSidecar(t, kafka, harness.SidecarOptions{Rule: "consumer: {groups: [" + group + "], on_poison: dead_letter}"})

	if result := harness.Run(t, harness.Java(t, "FragileWorker", sidecar.Addr, topic, group)); result.Code != 3 {
		t.Fatalf("the worker exited with %d: %s", result.Code, result.Stderr)
	}
	sidecar.Kill()
	sidecar.Restart()
	sidecar.WaitLog("stored a record that a share group gave up", "offset=3", "deliveries=2")
	harness.Retry(t, "two dead letters", func() error {
		letters := sidecar.DLQ("export").Lines()
		all := strings.Join(letters, "\n")
		if len(letters) != 2 || sidecar.Pending() != 2 || !strings.Contains(all, `"invalid"`) || !strings.Contains(all, `"fatal"`) {
			return fmt.Errorf("they are %s", all)
		}
		return nil
	})
}
