package partition

import "time"

// budgetStart is from when a batch's budget counts: its arrival, or the start of an absence of its leader that came
// before. A producer that writes to one partition after another would otherwise wait a whole budget for each.
//
// A leader that refuses must have failed this partition too. That takes no time, and the batch then gets
// on_exhausted. One that is silent would take an attempt's whole time-out, and may only be slow: the
// batch goes to the outbox, as it does at any deadline that it reaches in silence.
func (h *host) budgetStart(arrived time.Time) time.Time {
	away := h.Absence()
	if away.Since.IsZero() || away.Since.After(arrived) || !away.Silent && !h.owner.health.trouble.Failed() {
		return arrived
	}
	return away.Since
}

func (h *host) absentFor(d time.Duration) bool {
	since := h.Absence().Since
	return !since.IsZero() && h.Now().Sub(since) >= d
}

// LeaderReturned says that the leader's absence is over, or that another broker leads. It ends every pause.
func (o *Owner) LeaderReturned() {
	for _, l := range o.active {
		l.Resume()
	}
	o.Reachable()
}
