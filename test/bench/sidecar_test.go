//go:build bench

package bench

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

const (
	sidecarRecordBytes = 1000
	sidecarRounds      = 5
	// pathRounds are many and short, so that the machine's slow spells fall on every path alike.
	pathRounds = 11
)

// sidecarPath is one way from a client to the same broker. Every path asks for
// acks=all, and the paths take turns within each round.
type sidecarPath struct {
	name    string
	addr    string
	process *harness.Process // what stands in between; nil if nothing does
	plain   bool             // the producer is not idempotent
	warmUps int              // rounds that are not counted, beyond the first
}

// sidecarPaths starts with the relay, which the others are compared to. The sidecars
// have a rule's defaults: acks=all, duplicate checks and dead-lettering.
func sidecarPaths(t *testing.T) (*harness.Cluster, []sidecarPath) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	relayAddr := harness.FreeAddr(t)
	relay := harness.Start(t, harness.Command{Path: harness.Build(t, "./test/bench/splicerelay"), Args: []string{relayAddr, cluster.Brokers[0].Addr}})
	harness.WaitListening(t, relayAddr)
	first, second := harness.StartSidecar(t, cluster, harness.SidecarOptions{}), harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	return cluster, append([]sidecarPath{
		{name: "splice relay", addr: relayAddr, process: relay},
		{name: "sidecar, idempotent", addr: first.Addr, process: first.Process},
		{name: "sidecar, plain", addr: second.Addr, process: second.Process, plain: true},
	}, kroxyliciousPath(t, cluster)...)
}

// kroxyliciousPath has no filters, and the JVM's defaults. It is empty unless Kroxylicious is installed.
func kroxyliciousPath(t *testing.T, cluster *harness.Cluster) []sidecarPath {
	dir := harness.Path(t, ".tools", "kroxylicious")
	if _, err := os.Stat(filepath.Join(dir, "Launch.class")); err != nil {
		report(t, "Kroxylicious", "absent; make bench-tools installs it", "")
		return nil
	}
	addr := harness.FreeAddr(t)
	config := fmt.Sprintf(`virtualClusters:
  - name: bench
    targetCluster: {bootstrapServers: '%s'}
    gateways:
      - name: bench
        portIdentifiesNode: {bootstrapAddress: '%s', nodeStartPort: %d, nodeIdRanges: [{name: all, start: 1, end: 1}]}
`, cluster.Brokers[0].Addr, addr, netip.MustParseAddrPort(harness.FreeAddr(t)).Port())
	classPath := filepath.Join(dir, "*") + string(os.PathListSeparator) + dir
	process := harness.Start(t, harness.Command{Name: "Kroxylicious", Path: harness.Need(t, "java"), Args: []string{"-cp", classPath, "Launch", config}})
	harness.WaitListening(t, addr)
	return []sidecarPath{{name: "Kroxylicious", addr: addr, process: process, warmUps: 10}}
}

func sidecarValue() []byte {
	value := make([]byte, sidecarRecordBytes)
	rand.Read(value)
	return value
}

// pathFigures holds one measure of each path.
type pathFigures []series

// inTurn runs a round on each path in turn, and returns one pathFigures for each value that round returns.
func inTurn(paths []sidecarPath, round func(sidecarPath) []float64) []pathFigures {
	var measures []pathFigures
	for _, path := range paths {
		for range path.warmUps {
			round(path)
		}
		measures = make([]pathFigures, len(round(path)))
	}
	for m := range measures {
		for _, path := range paths {
			measures[m] = append(measures[m], series{name: path.name})
		}
	}
	for r := range pathRounds {
		for turn := range paths {
			i := (r + turn) % len(paths)
			for m, value := range round(paths[i]) {
				measures[m][i].rounds = append(measures[m][i].rounds, value)
			}
		}
	}
	return measures
}

func (f pathFigures) compare(t *testing.T, measure, unit, target string) {
	t.Helper()
	compare(t, measure, unit, target, f[0], f[1:]...)
}

func TestRoundTrip(t *testing.T) {
	const perSecond, paced, backToBack = 2000, 1000, 1000
	cluster, paths := sidecarPaths(t)
	paths = append(paths, sidecarPath{name: "direct", addr: cluster.Brokers[0].Addr})
	figures := inTurn(paths, func(path sidecarPath) []float64 {
		client := path.connect(t, cluster, 1)
		defer client.close(cluster)
		stream(100, 1, client)
		atRate, unpaced := client.roundTrips(paced, time.Second/perSecond), client.roundTrips(backToBack, 0)
		client.readBack()
		return []float64{quantile(atRate, 0.5), quantile(atRate, 0.99), quantile(unpaced, 0.5)}
	})
	figures[0].compare(t, fmt.Sprintf("median round trip at %d/s", perSecond), "µs", "sidecar: 1.15 times")
	figures[1].compare(t, fmt.Sprintf("99th percentile at %d/s", perSecond), "µs", "")
	figures[2].compare(t, "median round trip, back to back", "µs", "sidecar: 1.15 times")
}

func TestThroughput(t *testing.T) {
	const perBatch, batches, inFlight = 64, 2500, 5
	const bytes = batches * perBatch * sidecarRecordBytes
	cluster, paths := sidecarPaths(t)
	figures := inTurn(paths, func(path sidecarPath) []float64 {
		client := path.connect(t, cluster, perBatch)
		defer client.close(cluster)
		cost := func(work func()) []float64 {
			before, start := path.process.Usage().CPU, time.Now()
			work()
			rate := megabytesPerSecond(bytes, time.Since(start))
			return []float64{(path.process.Usage().CPU - before).Seconds() / (bytes / 1e9), rate}
		}
		return append(cost(func() { stream(batches, inFlight, client) }), cost(client.readBack)...)
	})
	figures[0].compare(t, "CPU per byte produced", "s/GB", "sidecar: 1.25 times")
	figures[1].compare(t, "produce throughput", "MB/s", "")
	figures[2].compare(t, "CPU per byte fetched", "s/GB", "sidecar: 1.25 times")
	figures[3].compare(t, "fetch throughput", "MB/s", "")
	for _, path := range paths {
		report(t, "peak resident memory: "+path.name, mebibytes(path.process.Usage().PeakResident), "sidecar: 64 MiB")
	}
}

// The producers, half of them plain, send faster than the broker takes it.
func TestMemoryAtFullLoad(t *testing.T) {
	const producers, perBatch, batches, inFlight = 8, 1000, 50, 5
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	clients := make([]*bareClient, producers)
	for i := range clients {
		clients[i] = sidecarPath{addr: sidecar.Addr, plain: i%2 == 0}.connect(t, cluster, perBatch)
	}
	stream(batches, inFlight, clients...)
	for _, client := range clients {
		client.readBack()
	}
	report(t, "sidecar's peak resident memory, 8 producers with five 1 MB batches in flight", mebibytes(sidecar.Usage().PeakResident), "64 MiB")
}
