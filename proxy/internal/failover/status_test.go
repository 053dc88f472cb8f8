package failover

import (
	"testing"
	"time"

	"github.com/weirmq/weir/proxy/internal/standby"
)

func TestASharedStoresDoubtCountsOnceAndAsLastReported(t *testing.T) {
	reports := []standby.Report{
		{Store: "shared", InDoubt: 700, Time: time.Unix(1, 0)}, {Store: "shared", InDoubt: 500, Time: time.Unix(2, 0)},
		{Store: "own", InDoubt: 30}, {InDoubt: 1}, {InDoubt: 1},
	}
	countDoubtOnce(reports)
	var sum int64
	for _, r := range reports {
		sum += r.InDoubt
	}
	if sum != 532 {
		t.Errorf("%d records are in doubt, want 532", sum)
	}
}
