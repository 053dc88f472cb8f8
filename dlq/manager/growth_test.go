package manager

import (
	"testing"
	"time"

	"github.com/weirmq/weir/internal/store"
)

func TestGrowthGoesByThePresentPace(t *testing.T) {
	const never = -1
	for name, c := range map[string]struct {
		held []int64 // of 1,000 bytes, every 5 s
		want int64
	}{
		"one sample":          {[]int64{500}, never},
		"steady":              {[]int64{100, 200, 300}, 35},
		"an outage has begun": {[]int64{0, 0, 0, 0, 0, 0, 0, 0, 200}, 20},
		"in bursts":           {[]int64{0, 200, 200}, 40},
		"after a drain":       {[]int64{900, 0, 200}, 20},
		"draining":            {[]int64{0, 500, 400}, never},
		"long ago":            {[]int64{0, 500, 500, 500, 500, 500, 500, 500}, never},
		"over the limit":      {[]int64{900, 1100}, 0},
	} {
		var g growth
		for i, held := range c.held {
			g.add(growthSample{time: time.Unix(int64(5*i), 0), held: held, room: 1000 - held})
		}
		got := int64(never)
		if seconds := g.fullIn(); seconds != nil {
			got = *seconds
		}
		if got != c.want {
			t.Errorf("%s: full in %d s, want %d", name, got, c.want)
		}
	}
}

func TestAStoreIsFullWhenItFirstRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		before, now store.Usage // 10 s apart
		want        int64
	}{
		"an eighth is kept for other topics": {store.Usage{Limit: 800}, store.Usage{Limit: 800, Used: 100}, 60},
		"the disk is smaller":                {store.Usage{Limit: 1 << 30, DiskLimit: 800}, store.Usage{Limit: 1 << 30, DiskLimit: 800, Used: 100}, 60},
		"invalid records get half":           {store.Usage{Limit: 800}, store.Usage{Limit: 800, Used: 100, Bad: 100}, 30},
		"it no longer grows":                 {store.Usage{Limit: 1 << 30, DiskLimit: 800, Used: 750}, store.Usage{Limit: 1 << 30, DiskLimit: 800, Used: 750}, 0},
	} {
		var f filling
		f.add(time.Unix(0, 0), c.before, 0)
		f.add(time.Unix(10, 0), c.now, 0)
		if got := f.fullIn(); got == nil {
			t.Errorf("%s: it is never full", name)
		} else if *got != c.want {
			t.Errorf("%s: full in %d s, want %d", name, *got, c.want)
		}
	}
}
