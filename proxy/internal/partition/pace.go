package partition

import "github.com/weirmq/weir/internal/store"

// nearlyDrained is the backlog below which batches wait for a working outbox rather than add to it.
const nearlyDrained = 4 << 20

// pace makes a spool end. While the outbox delivers, clients may add half of what it has
// delivered, and otherwise wait; for its last stretch they only wait.
type pace struct {
	credit int // bytes; below zero after a commit that was larger
}

func (p *pace) hasCredit(backlog store.Backlog) bool {
	return p.credit > 0 && backlog.Bytes+backlog.Entries*store.EntryOverhead > nearlyDrained
}

func (p *pace) drained(bytes int, backlog store.Backlog) {
	if backlog.Live == 0 {
		p.credit = 0
		return
	}
	p.credit = min(p.credit+bytes/2, nearlyDrained)
}

func (p *pace) spooled(tx *store.Tx) {
	for i := range tx.Add {
		if m := &tx.Add[i].Meta; m.Live() && (m.Reason == store.ReasonSpooled || m.Reason == store.ReasonInDoubt) {
			p.credit = max(p.credit-int(m.Bytes), -2*nearlyDrained)
		}
	}
}
