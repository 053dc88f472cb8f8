//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

const (
	farRun        = 800 * time.Millisecond // how long a client writes in one round
	farRounds     = 3
	farValueBytes = 300
)

// farCluster is a broker behind a relay that delays it. Clients and sidecars both go through the relay.
type farCluster struct {
	*harness.Cluster
	relay     *harness.Relay
	roundTrip time.Duration
}

// atEachDistance runs measure as a subtest for each round trip.
func atEachDistance(t *testing.T, measure func(t *testing.T, far farCluster)) {
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 10 * time.Millisecond, 40 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
			relay := harness.StartRelay(t, cluster)
			relay.Delay(roundTrip)
			measure(t, farCluster{cluster, relay, roundTrip})
		})
	}
}

func farValue() []byte {
	value := make([]byte, farValueBytes)
	_, _ = rand.Read(value) // never fails
	return value
}

// readBack demands that the topic holds as many records as were written.
func (far farCluster) readBack(t *testing.T, topic string, written int) {
	t.Helper()
	if found := len(harness.ReadTopic(t, far.Cluster, topic)); found != written {
		t.Fatalf("the topic holds %d records, and %d were written", found, written)
	}
}

// reportRatio gives a measure through the sidecar, beside that with none, in one row.
func reportRatio(t *testing.T, measure, unit, target string, direct, through []float64) {
	t.Helper()
	ratio := quantile(through, 0.5) / quantile(direct, 0.5)
	report(t, measure, fmt.Sprintf("%.2f times: %s; directly %s", ratio, spread(through, unit), spread(direct, unit)), target)
}
