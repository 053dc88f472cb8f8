//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

// TestRetryTimers has a million timers that are not due, and 1,000 a second that are, in front of them.
func TestRetryTimers(t *testing.T) {
	const soon = 3000
	waiting := storeScale(1_000_000)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	to := store.Partition{Topic: harness.CreateTopic(t, cluster, 1)}
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "consumer: {groups: g, retry: {after: 1h, topic: " + to.Topic + "}}"})
	empty := sidecar.Usage().Resident
	sidecar.Terminate()

	s, err := bolt.Open(filepath.Join(sidecar.DataDir, "store"), bolt.Options{})
	growthMust(t, err)
	add := func(count int, first time.Time) {
		var tx store.Tx
		for n := range count {
			e := storetest.Entry(store.Delayed, to, "v")
			e.Due = first.Add(time.Duration(n) * time.Millisecond)
			tx.Add = append(tx.Add, e)
			if len(tx.Add) == 10_000 || n == count-1 {
				growthMust(t, s.Commit(t.Context(), &tx))
				tx.Add = nil
			}
		}
	}
	add(waiting, time.Now().Add(time.Hour))
	first := time.Now().Add(3 * time.Second)
	add(soon, first)
	growthMust(t, s.Close())

	sidecar.Restart()
	started := sidecar.Usage().Resident
	consumer := harness.NewClient(t, cluster, kgo.ConsumeTopics(to.Topic))
	var latest time.Duration
	for seen := 0; seen < soon; {
		fetches := consumer.PollFetches(harness.Context(t))
		growthMust(t, fetches.Err())
		latest = max(latest, time.Since(first.Add(time.Duration(seen)*time.Millisecond)))
		seen += fetches.NumRecords()
	}
	report(t, fmt.Sprintf("memory with %d timers", waiting),
		fmt.Sprintf("%d MiB, and %d MiB after firing %d", started>>20, sidecar.Usage().Resident>>20, soon), fmt.Sprintf("%d MiB, as with none", empty>>20))
	report(t, "from the due time to a consumer, at worst", latest.Round(time.Millisecond).String(), "1s")
}
