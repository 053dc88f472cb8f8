//go:build interop

package interop

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// franzGoLeftOut names a test that skips itself, and one that passes only by chance.
var franzGoLeftOut = []string{
	// It skips itself where Produce is advertised from version 0, which Weir does, like Kafka 4, for older librdkafka.
	"TestIssueProduceBrokerTooOldFailsRecords",
	// It has a race of its own: __consumer_offsets can take the place of one of the two topics that it waits for.
	"Test848RegexBrokerResolves",
}

var franzGoETL = []string{"TestGroupETL", "TestTxnEtl", "TestShareGroupETL"}

func TestFranzGoETL(t *testing.T) {
	t.Parallel()
	runFranzGo(t, func([]string) []string { return franzGoETL })
}

// These allow a few seconds for each step, so nothing else runs beside them.
func TestFranzGoOthers(t *testing.T) {
	runFranzGo(t, func(all []string) []string {
		return slices.DeleteFunc(all, func(test string) bool {
			return slices.Contains(franzGoETL, test) || slices.Contains(franzGoLeftOut, test)
		})
	})
}

// runFranzGo picks from those of franz-go's own tests that need a cluster, and
// runs them from its module against three brokers, directly and through a sidecar.
func runFranzGo(t *testing.T, pick func(all []string) []string) {
	const pkg = "github.com/twmb/franz-go/pkg/kgo"
	binary := filepath.Join(t.TempDir(), "kgo.test")
	build := harness.Start(t, harness.Command{Path: "go", Args: []string{"test", "-c", "-vet=off", "-o", binary, pkg}})
	if build.WaitFor(5*time.Minute) != 0 {
		t.Fatal("franz-go's tests did not build")
	}
	dir := harness.MustRun(t, harness.Command{Path: "go", Args: []string{"list", "-f", "{{.Dir}}", pkg}}).Lines()[0]
	tests := pick(testsReaching(t, dir, "getSeedBrokers", "scramSeeds"))
	if len(tests) == 0 {
		t.Fatal("found none of franz-go's tests that need a cluster")
	}

	for _, route := range []string{"direct", "sidecar"} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			// Some of the tests subscribe to every topic, so the cluster is theirs alone.
			// The delivery limit is the one that franz-go's own CI gives Kafka, for TestShareGroupETL.
			settings := []string{"group.initial.rebalance.delay.ms=0", "group.share.delivery.count.limit=10"}
			var seeds harness.Endpoint = harness.StartBrokers(t, 3, harness.BrokerOptions{Set: settings})
			var scramSeeds harness.Endpoint
			if route == "direct" {
				scramSeeds = harness.StartBrokers(t, 1, harness.BrokerOptions{
					Set:           []string{"sasl.enabled.mechanisms=SCRAM-SHA-256", "sasl.users.location=" + usersFile(t)},
					ClientOptions: harness.Login{Mechanism: "SCRAM-SHA-256", User: user, Password: password}.Options(),
				})
			} else {
				scramSeeds = harness.StartSidecar(t, seeds, harness.SidecarOptions{Config: fmt.Sprintf("sasl: {users_file: %q}", usersFile(t))})
				seeds = harness.StartSidecar(t, seeds, harness.SidecarOptions{})
			}
			suite := harness.Start(t, harness.Command{
				Name: "franz-go's tests", Path: binary, Dir: dir,
				Args: []string{"-test.v", "-test.parallel=8", "-test.timeout=10m", "-test.run", "^(" + strings.Join(tests, "|") + ")$"},
				Env: []string{
					"KGO_SEEDS=" + strings.Join(seeds.Bootstrap(), ","),
					"KGO_TEST_SCRAM_SEEDS=" + scramSeeds.Bootstrap()[0], "KGO_TEST_SCRAM=" + user + ":" + password,
					"KGO_TEST_RECORDS=" + cmp.Or(os.Getenv("KGO_TEST_RECORDS"), "50000"),
					"KGO_LOG_LEVEL=" + cmp.Or(os.Getenv("KGO_LOG_LEVEL"), "none"),
				},
			})
			suite.WaitFor(11 * time.Minute)
			checkPassed(t, suite, tests)
		})
	}
}
