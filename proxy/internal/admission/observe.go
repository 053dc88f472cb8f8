package admission

import (
	"log/slog"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// observe counts and logs what enforcing the rule would have done to the batch.
func (g *Gate) observe(a *arrival) {
	would := func(action counter, records int, detail string) {
		a.series.add(action, int64(records))
		if a.flow.observe(action, int64(records)) {
			g.logAbout(a, slog.LevelInfo, "mode: observe; enforcing would act", "would", counters[action].label, "records", records, "detail", detail)
		}
	}
	all := int(a.batch.Count())
	v, _ := g.evaluate(a)
	if v.Refusal != nil {
		would(wouldReject, all, v.Refusal.Message)
		return
	}
	if a.acks.WeakerThan(a.rule.Acks) {
		would(wouldUpgrade, all, "acks="+a.acks.String()+" would be upgraded to acks="+a.rule.Acks.String())
	}
	if bad := len(v.Invalid); bad > 0 {
		action := wouldDeadLetter
		if a.rule.OnInvalid == policy.Drop {
			action = wouldDrop
		}
		if v.Invalid[0].Index < 0 {
			bad = all
		}
		would(action, bad, describeInvalid(v.Invalid, a.batch))
	}
	if v.MessageIDs != nil {
		if repeats := g.observed.repeats(v.MessageIDs, a.now, a.rule.Dedupe.Window); repeats > 0 {
			would(wouldDedupe, repeats, "message IDs were seen before")
		}
	}
	if v.Throttle > 0 {
		would(wouldThrottle, all, "the team is above its rate")
	}
}

// observeBeside reports on what is under mode: observe while something else is enforced.
func (g *Gate) observeBeside(a arrival) {
	if a.rule == nil || a.rule.Observed == nil {
		return
	}
	if a.acks.WeakerThan(a.rule.Acks) && !a.rule.Observed.RejectsAcks(a.acks) {
		a.acks = a.rule.Acks // that upgrade is already made
	}
	a.rule = a.rule.Observed
	a.rule = g.ruleForBatch(&a)
	if a.batch.Transactional() {
		a.rule = inTransaction(*a.rule)
	}
	g.observe(&a)
}

// maxObservedIDs is the size of each of recentIDs' two generations.
const maxObservedIDs = 50_000

// recentIDs stands in for the store under mode: observe, which must not write to it. It holds expiry times.
type recentIDs struct {
	mu           sync.Mutex
	newer, older map[store.MessageID]int64
}

// repeats remembers the IDs, and counts those that it knew.
func (r *recentIDs) repeats(ids []store.MessageID, now time.Time, window time.Duration) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, id := range ids {
		switch {
		case id == store.MessageID{}:
		case max(r.newer[id], r.older[id]) > now.UnixNano():
			n++
		default:
			if r.newer == nil || len(r.newer) >= maxObservedIDs {
				r.older, r.newer = r.newer, map[store.MessageID]int64{}
			}
			r.newer[id] = now.Add(window).UnixNano()
		}
	}
	return n
}
