package delivery

import (
	"testing"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

func TestASwitchSupposesAResendOnlyOnGrounds(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	const s, m, h = time.Second, time.Minute, time.Hour
	for name, c := range map[string]struct {
		appeared, left, stamped time.Duration // ago
		want                    bool
	}{
		"just after a restart, whatever its timestamp": {5 * s, 5 * s, 0, true},
		"later, and older than the restart":            {3 * m, 3 * m, 4 * m, true},
		"later, and stamped in the future":             {3 * m, 3 * m, -h, true},
		"later, and newer than the restart":            {3 * m, 3 * m, s, false},
		"a producer that has long been here":           {h, 5 * s, 2 * h, false},
		"a restart long after the switch":              {5 * s, h, 0, false},
	} {
		switchover := Switchover{ClusterID: "standby", Left: now.Add(-c.left)}
		b := wire.NewBatch(wire.CodecNone, []wire.Record{{Timestamp: now.Add(-c.stamped).UnixMilli()}})
		if got := switchover.MayBeResend(b, store.Scope{ClusterID: "primary"}, now.Add(-c.appeared), now); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
