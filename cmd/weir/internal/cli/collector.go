package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Go lets a heap double between collections. That suits a small one, but a sidecar that serves thousands of partitions
// would hold as much garbage as state. So the heap may grow by garbageBytes, within these percentages of what is live.
const (
	garbageBytes        = 16 << 20
	leastGarbagePercent = 30
	mostGarbagePercent  = 100
)

func garbagePercent(liveBytes uint64) int {
	return int(min(max(100*garbageBytes/max(liveBytes, 1), leastGarbagePercent), mostGarbagePercent))
}

// paceCollector sets the collector's target after each collection, unless GOGC has set it.
func paceCollector() {
	if os.Getenv("GOGC") == "" {
		pace(mostGarbagePercent)
	}
}

func pace(percent int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	if wanted := garbagePercent(live[0].Value.Uint64()); wanted != percent {
		debug.SetGCPercent(wanted)
		percent = wanted
	}
	runtime.AddCleanup(new(*byte), pace, percent) // nothing refers to it, so the next collection runs this
}
