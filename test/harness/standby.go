package harness

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// Pair is two clusters that differ in their IDs and broker counts. Nothing mirrors them.
type Pair struct{ Primary, Standby *Cluster }

// StartPair starts two fakes: a primary with three brokers, and a standby with one.
func StartPair(t testing.TB, options ...kfake.Opt) Pair {
	t.Helper()
	return Pair{
		Primary: StartFake(t, append([]kfake.Opt{kfake.ClusterID("the-primary")}, options...)...),
		Standby: StartFake(t, append([]kfake.Opt{kfake.ClusterID("the-standby"), kfake.NumBrokers(1)}, options...)...),
	}
}

// StandbyConfig returns lines for [SidecarOptions.Upstream]. more are further lines of the standby section.
func StandbyConfig(standby Endpoint, more ...string) string {
	return fmt.Sprintf("standby:\n  brokers: ['%s']\n%s", strings.Join(standby.Bootstrap(), "', '"), indent(strings.Join(more, "\n"), "  "))
}

// Decide writes a decision straight to clusters, of which the first becomes active: the standby for an odd number, and
// the primary for an even one. A sidecar must have made the topic.
func Decide(t testing.TB, number int, to ...Endpoint) {
	t.Helper()
	metadata, err := NewAdmin(t, to[0]).BrokerMetadata(Context(t))
	must(t, err)
	value := fmt.Sprintf(`{"decision": {"number": %d, "by": "a test", "time": %q, "cluster_id": %q}}`,
		number, time.Now().Format(time.RFC3339Nano), metadata.Cluster)
	for _, cluster := range to {
		record := &kgo.Record{Topic: "__weir_failover", Key: fmt.Appendf(nil, "decision/%d", number), Value: []byte(value)}
		must(t, NewClient(t, cluster).ProduceSync(Context(t), record).FirstErr())
	}
}
