//go:build interop

package interop

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

func TestPoisonRecordOfAJavaConsumerIsSetAside(t *testing.T) {
	t.Parallel()
	for _, compression := range []string{"", "lz4"} {
		t.Run("codec="+compression, func(t *testing.T) {
			t.Parallel()
			cluster, group := sharedCluster(t), harness.UniqueName(t)
			topic, values := harness.CreateTopic(t, cluster, 1), harness.Numbered("r", 20)
			harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{Compression: compression, Linger: 100 * time.Millisecond}).Send(harness.Records(topic, values...)...)
			sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
				Rule: "consumer: {groups: [" + group + "], max_deliveries: 2, on_poison: dead_letter}",
			})

			handled, crashes := map[string]bool{}, 0
			for code := 3; code != 0; crashes++ {
				result := harness.Run(t, harness.Java(t, "Fragile", sidecar.Addr, topic, group, "r-7", "r-19"))
				if code = result.Code; code != 0 && (code != 3 || crashes == 4) { // two to raise the alert, and two alone
					t.Fatalf("after %d crashes the consumer exited with %d: %s", crashes, code, result.Stderr)
				}
				for _, value := range result.Lines() {
					handled[value] = true
				}
			}
			if letters := sidecar.DLQ("export").Lines(); len(handled) != 19 || len(letters) != 1 || !strings.Contains(letters[0], `"r-7"`) {
				t.Errorf("it handled %d records, and the dead letters are %q", len(handled), letters)
			}
			// Java derives a client ID from each group's name.
			if got := harness.MustRun(t, harness.Java(t, "Fragile", sidecar.Addr, topic, harness.UniqueName(t), "none", "r-19")).Lines(); !slices.Equal(got, values) {
				t.Errorf("another group got %q", got)
			}
		})
	}
}
