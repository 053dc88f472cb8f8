//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// Only a client's first connection is redirected, since it then learns the sidecar's
// own ports. This stays on that first one, which is the worst case.
func TestRedirection(t *testing.T) {
	const format = "round trips: %d %d"
	if inside, output := harness.InNetns(t); !inside {
		var ordinary, redirected time.Duration
		if _, err := fmt.Sscanf(output[max(strings.Index(output, "round trips:"), 0):], format, &ordinary, &redirected); err != nil {
			t.Fatal(err)
		}
		report(t, "one 1 kB record, ordinary connection", fmt.Sprintf("median %d µs", ordinary.Microseconds()), "")
		report(t, "one 1 kB record, redirected connection", fmt.Sprintf("median %d µs", redirected.Microseconds()), "no more")
		return
	}
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	harness.MustWeir(t, "redirect", "install", "--config", sidecar.ConfigFile)
	conns := []*harness.Conn{harness.Dial(t, sidecar.Addr), harness.Dial(t, cluster.Bootstrap()[0])}
	var samples [2][]time.Duration
	for range 50 {
		for i, conn := range conns {
			samples[i] = append(samples[i], roundTrips(t, conn, topic, 200)...)
		}
	}
	if n := sidecar.Metrics().Sum("weir_client_connections_redirected_total"); n != 1 {
		t.Fatalf("%v connections were redirected, want 1", n)
	}
	t.Logf(format, quantile(samples[0], 0.5), quantile(samples[1], 0.5))
}
