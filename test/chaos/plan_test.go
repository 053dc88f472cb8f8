//go:build chaos && linux

package chaos

import (
	"cmp"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

const highestRate = 100_000

// plan is the size of a run. The numbers of producers and partitions follow from its rate.
type plan struct {
	duration time.Duration
	seed     uint64
	rate     int // records a second that the producers offer together
	dir      string
}

func readPlan(t *testing.T) plan {
	duration, errDuration := time.ParseDuration(cmp.Or(os.Getenv("WEIR_CHAOS_TIME"), "1m"))
	seed, errSeed := strconv.ParseUint(cmp.Or(os.Getenv("WEIR_CHAOS_SEED"), "1"), 10, 64)
	rate, errRate := strconv.Atoi(cmp.Or(os.Getenv("WEIR_CHAOS_RATE"), "20000"))
	if err := cmp.Or(errDuration, errSeed, errRate); err != nil {
		t.Fatalf("TIME is a duration such as 45s, and SEED and RATE are whole numbers: %v", err)
	}
	if rate < 1 || rate > highestRate {
		t.Fatalf("RATE is %d: use 1 to %d records a second", rate, highestRate)
	}
	return plan{duration, seed, rate, cmp.Or(os.Getenv("WEIR_CHAOS_DIR"), harness.Path(t, ".tools", "chaos"))}
}

// steadyProducers is enough for each kind at each sidecar.
func (p plan) steadyProducers() int { return max(9, p.rate/100) }

func (p plan) partitions(topic string) int32 {
	if topic != spoolTopic && topic != lettersTopic {
		return 3
	}
	return int32(max(3, p.rate/200))
}

// logBytes is more than one broker's logs come to.
func (p plan) logBytes() int64 {
	const perRecord = 32
	return int64(p.duration.Seconds()) * int64(p.rate) * perRecord
}
