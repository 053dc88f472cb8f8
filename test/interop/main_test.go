//go:build interop

// Package interop proves Weir with other projects' software: six families of
// clients, Kafka's own tools, and Apache Kafka itself as upstream and as oracle.
// `make interop` installs them and runs it.
package interop

import (
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var threeBrokers harness.Shared

// sharedCluster returns three brokers whose processes and settings tests leave alone.
func sharedCluster(t *testing.T) *harness.Cluster {
	t.Helper()
	return threeBrokers.Get(t, func(t testing.TB) *harness.Cluster {
		return harness.StartBrokers(t, 3, harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}})
	})
}

// eachRoute runs test against the shared cluster, directly and through a
// sidecar whose one rule covers every topic.
func eachRoute(t *testing.T, test func(t *testing.T, cluster *harness.Cluster, route harness.Endpoint)) {
	t.Helper()
	t.Run("direct", func(t *testing.T) {
		t.Parallel()
		test(t, sharedCluster(t), sharedCluster(t))
	})
	t.Run("sidecar", func(t *testing.T) {
		t.Parallel()
		test(t, sharedCluster(t), harness.StartSidecar(t, sharedCluster(t), harness.SidecarOptions{}))
	})
}
