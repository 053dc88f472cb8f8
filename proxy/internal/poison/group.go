package poison

import (
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const (
	// maxSuspects bounds the records served one at a time after one alert. If the poison lies further on, the
	// group gets stuck again there.
	maxSuspects = 500
	// commitPatience is how long a record served alone waits for its commit. It outlasts the five minutes that
	// clients allow a handler; a consumer that is still alive then does not commit single records.
	commitPatience = 6 * time.Minute
	// fetchGap is the silence after which a partition is taken to have moved to another sidecar's consumer.
	fetchGap = 10 * time.Second
)

// The kinds of alert.
const (
	alertStuck  = "consumer_stuck"
	alertSick   = "consumer_sick"
	alertSilent = "consumer_not_committing"
)

// tally is what is stored of a group's troubles in one partition. It is zero while there are none.
type tally struct {
	// Deliveries counts the starts that were served the record at Offset first, with no commit past it.
	Offset     int64 `json:"offset"`
	Deliveries int   `json:"deliveries"`
	// Member was served the last of them, and may yet turn out not to have failed (members.go).
	Member string `json:"member,omitempty"`
	// Until ends the records that those starts were served, and so the suspects.
	Until int64 `json:"until"`
	// Alone is set while the suspects are served one at a time.
	Alone bool `json:"alone,omitempty"`
	// Alert is the last one raised since the group made progress.
	Alert string `json:"alert,omitempty"`
	// SetAside lists the dead letters that the group has not committed past.
	SetAside []int64 `json:"set_aside,omitempty"`
}

func (t *tally) empty() bool {
	return t.Deliveries == 0 && !t.Alone && t.Alert == "" && len(t.SetAside) == 0
}

// round is what is stored of a group as a whole. One record may be set aside in each round, and a success after
// that begins the next.
type round struct {
	Round int64 `json:"round"`
	Spent bool  `json:"spent,omitempty"`
	// SpentOn names the round's dead letter, for a sidecar that never learnt that its commit was applied.
	SpentOn string `json:"spent_on,omitempty"`
}

// partition is one partition as one group consumes it through this sidecar.
type partition struct {
	store.Partition
	scope store.Scope
	tally
	changed bool // the tally is not stored yet

	rule *policy.Rule
	// starter has asked for the committed offset, as a consumer does when it starts, and has not been served from it.
	starter   *policy.Client
	committed int64
	// reader is the last starter, which tells the group's own commits from an operator's.
	reader policy.Client
	// owner is the member that the partition is assigned to, if that is known. survivor had the record at Offset
	// when a rebalance began.
	owner, survivor string
	// served is the first record served that no commit has passed, or -1. A commit that passes it is a success.
	served int64
	// outSince is set while a record served alone awaits its commit, and lastTurn stays when that has come.
	outSince, lastTurn time.Time
	asked              time.Time
}

// group decides what one group is served. It has no clock, lock or I/O.
type group struct {
	name string
	round
	changed    bool
	partitions map[store.Partition]*partition
	// suspects holds every partition that is Alone, and may hold some that no longer are.
	suspects map[*partition]struct{}
	alerts   []alert
}

type alert struct {
	kind      string
	partition *partition
	offset    int64
}

func newGroup(name string) *group {
	return &group{name: name, partitions: map[store.Partition]*partition{}, suspects: map[*partition]struct{}{}}
}

// partition returns the state of a partition, which starts afresh if its topic was made again.
func (g *group) partition(at store.Partition, scope store.Scope) *partition {
	p := g.partitions[at]
	if p == nil || p.scope != scope {
		delete(g.suspects, p)
		p = &partition{Partition: at, scope: scope, served: -1}
		g.partitions[at] = p
	}
	return p
}

func (g *group) restore(p *partition, t tally) {
	p.tally = t
	if t.Alone {
		g.suspects[p] = struct{}{}
	} else {
		p.outSince = time.Time{}
	}
}

// start records that a client has learnt the committed offset, which is -1 if there is none.
func (g *group) start(now time.Time, p *partition, client policy.Client, committed int64) {
	g.commit(p, committed, true)
	p.starter, p.reader, p.committed, p.asked = &client, client, committed, now
}

// commit records the group's new offset. One inside a transaction is not final, since that may still abort.
func (g *group) commit(p *partition, offset int64, final bool) {
	if offset != p.committed {
		p.starter = nil
	}
	if p.served >= 0 && offset > p.served {
		p.served = -1
		if g.Spent {
			g.round, g.changed = round{Round: g.Round + 1}, true
		}
	}
	if passed := func(aside int64) bool { return aside < offset }; final && slices.ContainsFunc(p.SetAside, passed) {
		p.SetAside, p.changed = slices.DeleteFunc(p.SetAside, passed), true
	}
	if offset > p.Offset {
		p.survivor = ""
	}
	if offset > p.Offset && (p.Deliveries > 0 || p.Alone || p.Alert != "") {
		p.Deliveries, p.Alone, p.Alert = 0, p.Alone && offset < p.Until, ""
		p.outSince, p.changed = time.Time{}, true
	}
}

// offer is a broker's response to a fetch of one partition.
type offer struct {
	client         policy.Client
	from, logStart int64
	// first is the first record that the client would see, and end the offset after the last.
	first, end int64
}

type verdict int

const (
	serveAll verdict = iota
	serveFirst
	withhold
	// deadLetterFirst asks for the first record to be set aside. Decide again after setAside or declareSick.
	deadLetterFirst
)

// concerned reports whether decide needs to see the partition's records.
func (g *group) concerned(p *partition) bool {
	return p.starter != nil || p.Alone || g.Spent && p.served < 0 || len(g.suspects) > 0
}

// resumes reports whether a fetch is the first of a start, and not a leftover of an earlier one or a seek.
func (p *partition) resumes(o offer) bool {
	if p.starter == nil || *p.starter != o.client {
		return false
	}
	if p.committed >= max(o.logStart, 0) {
		return o.from == p.committed
	}
	return p.Deliveries == 0 || o.from <= max(p.Offset, o.logStart) // its own reset policy chose where to start
}

// isolates reports whether the rule lets records be served alone and set aside.
func (p *partition) isolates() bool { return keepsPoison(p.rule) }

// limit is the number of deliveries after which the next start acts. A record's first delivery alone may overlap with
// other partitions' records, so it is never its last.
func (p *partition) limit() int {
	if p.Alone {
		return max(p.rule.Consumer.MaxDeliveries, 2)
	}
	return p.rule.Consumer.MaxDeliveries
}

func (p *partition) out() bool { return !p.outSince.IsZero() }

func (p *partition) release() {
	p.Deliveries, p.Alone, p.outSince, p.changed = 0, false, time.Time{}, true
}

func (g *group) raise(p *partition, kind string) {
	if p.Alert != kind && p.Alert != alertSick {
		p.Alert, p.changed = kind, true
		g.alerts = append(g.alerts, alert{kind, p, p.Offset})
	}
}

// decide says what to serve of an offer, and counts the delivery.
func (g *group) decide(now time.Time, p *partition, o offer) verdict {
	resumes := p.resumes(o)
	if resumes {
		p.outSince = time.Time{} // whoever had that record is gone
	}
	exhausted := resumes && o.first == p.Offset && p.Deliveries >= p.limit()
	switch {
	case p.Alone && (!p.isolates() || !p.out() && o.first >= p.Until):
		p.release()
	case p.out() && now.Sub(p.outSince) > commitPatience:
		p.release()
		g.raise(p, alertSilent)
	case exhausted && p.Alone:
		return deadLetterFirst
	case exhausted:
		g.raise(p, alertStuck)
		if p.isolates() {
			p.Alone, p.Deliveries, p.changed = true, 0, true
			g.suspects[p] = struct{}{}
		}
	}

	switch {
	case p.out() && o.first <= p.Offset:
		return serveFirst // the client lost the response, or threw it away
	case p.out(), g.mustYield(now, p):
		return withhold
	}
	if resumes || p.Alone {
		if o.first != p.Offset {
			p.Offset, p.Deliveries = o.first, 0
		}
		if !p.Alone {
			if p.Deliveries == 0 {
				p.Until = 0
			}
			p.Until = min(max(p.Until, o.end), o.first+maxSuspects)
		}
		p.Deliveries++
		p.starter, p.Member, p.served, p.changed = nil, p.owner, o.first, true
	}
	if p.served < 0 {
		p.served = o.first
	}
	if !p.Alone {
		return serveAll
	}
	p.outSince, p.lastTurn = now, now
	return serveFirst
}

// mustYield keeps a crash from being blamed on the wrong record. One suspect is out at a time in the whole group, and
// during its last delivery, nothing else is served at all.
func (g *group) mustYield(now time.Time, p *partition) bool {
	for other := range g.suspects {
		switch {
		case !other.Alone:
			delete(g.suspects, other)
		case other == p || now.Sub(other.asked) > fetchGap:
		case p.Alone:
			if other.out() && other.starter == nil || other.Deliveries > 0 && p.Deliveries == 0 {
				return true
			}
		case other.Deliveries >= other.limit(), other.starter != nil && other.Deliveries+1 >= other.limit():
			return true
		}
	}
	return false
}

// setAside leaves the record at Offset out from now on. It explains the crashes, so the other suspects go free.
func (g *group) setAside(p *partition) {
	p.SetAside, p.served = append(p.SetAside, p.Offset), -1 // a commit that only passes it is no success
	g.Spent, g.changed = true, true
	for _, other := range g.partitions {
		if other.Deliveries > 0 || other.Alone {
			other.release()
			other.Alert = ""
		}
	}
}

// declareSick starts the count of the record at Offset again, since the last one that was set aside did not help.
func (g *group) declareSick(p *partition) {
	g.raise(p, alertSick)
	g.Spent, g.changed = true, true
	p.Deliveries, p.changed = 0, true
}
