package e2e

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// The first records went the healthy way, so only the log knows them after the kill.
func TestCustodyDoesNotTakeOtherRecordsInTheLogForItsOwn(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "on_exhausted: spool"})
		conn := harness.Dial(t, s.Addr)
		id, epoch := conn.InitProducerID()
		old := func(value string) []byte {
			return harness.Batch{ProducerID: id, Epoch: epoch, Timestamp: time.Now().Add(-13 * time.Hour), Records: harness.Records("", value)}.Bytes()
		}
		s.mustProduce(conn, old("first"))
		s.waitDrained()
		s.Kill()
		s.Restart()

		var sent atomic.Int32
		s.relay.OnProduce(func(harness.Request) harness.Fault {
			if sent.Add(1) == 1 {
				return harness.LoseRequest
			}
			return harness.Pass
		})
		s.mustProduce(harness.Dial(t, s.Addr), old("second"))
		s.waitDrained()
		s.checkInOrder("first", "second")
	})
}
