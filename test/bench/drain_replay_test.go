//go:build bench

package bench

import "testing"

// Each dead letter came in a batch of its own, which is the most work for the store.
func TestReplayOfOneRecordBatches(t *testing.T) {
	letters := newGrowthLetters(t, storeScale(300_000), 1)
	letters.sidecar.Restart()
	letters.replay(t)
}
