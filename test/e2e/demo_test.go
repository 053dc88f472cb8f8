package e2e

import (
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestDemoCountsEveryPaymentOnce(t *testing.T) {
	t.Parallel()
	output := harness.MustRun(t, harness.Command{
		Path: harness.Build(t, "./examples/demo"),
		Args: []string{"-weir", harness.Binary(t), "-checkout", harness.Build(t, "./examples/checkout")},
	}).Stdout
	for _, want := range []string{
		"20 sends: 0 delivered, 20 kept by the sidecar, 0 failed",
		"sent 60, failed sends 0, in the topic 60, lost 0, duplicates 0",
	} {
		if !strings.Contains(output, want) {
			t.Errorf("the demo did not print %q", want)
		}
	}
}
