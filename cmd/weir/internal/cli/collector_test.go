package cli

import "testing"

func TestALargeHeapGetsLessRoomForGarbage(t *testing.T) {
	for live, want := range map[uint64]int{0: 100, 16 << 20: 100, 32 << 20: 50, 1 << 30: 30} {
		if got := garbagePercent(live); got != want {
			t.Errorf("with %d bytes live: got %d%%, want %d%%", live, got, want)
		}
	}
}
