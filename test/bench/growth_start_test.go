//go:build bench

package bench

import (
	"debug/buildinfo"
	"net"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/weirmq/weir/test/harness"
)

// TestSidecarStart measures what every pod pays, with the embedded store and a rule's defaults.
func TestSidecarStart(t *testing.T) {
	const rounds, scrapes, rest = 7, 30, 500 * time.Millisecond
	build, err := buildinfo.ReadFile(harness.Binary(t))
	growthMust(t, err)
	if !slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) {
		report(t, "the binary has cgo, unlike a release; use make bench", "", "")
	}
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, 1)
	var first, again, unused, used, own []float64
	for range rounds {
		sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{})
		resident := func() float64 {
			time.Sleep(rest)
			return float64(sidecar.Usage().Resident) / (1 << 20)
		}
		first = append(first, startToReady(t, sidecar))
		unused = append(unused, resident())

		client := harness.NewClient(t, sidecar)
		growthMust(t, client.ProduceSync(t.Context(), harness.Records(topic, growthValue)...).FirstErr())
		for range scrapes { // enough for the heap to reach the size that it then keeps
			sidecar.Metrics()
		}
		used = append(used, resident())
		own = append(own, anonymousMemory(t, sidecar.Pid()))
		client.Close()

		sidecar.Kill()
		again = append(again, startToReady(t, sidecar))
		sidecar.Kill()
	}
	storeExpectWritten(t, cluster, rounds, topic)
	report(t, "start to ready, in an empty folder", spread(first, "ms"), "100 ms")
	report(t, "start to ready, after kill -9", spread(again, "ms"), "100 ms")
	report(t, "resident memory, idle", spread(unused, "MiB"), "25 MiB")
	report(t, "resident memory, idle after a write and 30 scrapes", spread(used, "MiB"), "25 MiB")
	report(t, "of that, not pages of the binary", spread(own, "MiB"), "")
}

// anonymousMemory returns the MiB that a process shares with no other.
func anonymousMemory(t *testing.T, pid int) float64 {
	process, err := procfs.NewProc(pid)
	growthMust(t, err)
	status, err := process.NewStatus()
	growthMust(t, err)
	return float64(status.RssAnon) / (1 << 20)
}

// startToReady returns the milliseconds from the fork until /readyz has answered. It polls far more often than the harness does.
func startToReady(t *testing.T, sidecar *harness.Sidecar) float64 {
	start := time.Now()
	sidecar.Launch()
	for sidecar.Running() && time.Since(start) < harness.Patience {
		if conn, err := net.Dial("tcp", sidecar.Admin); err == nil {
			conn.Close()
			break
		}
		time.Sleep(500 * time.Microsecond)
	}
	sidecar.WaitReady() // its first request waits in the listener's queue
	return time.Since(start).Seconds() * 1000
}
