package outbox

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// change builds one transaction on an outbox's entries, and what to report once it is durable.
type change struct {
	host     Host
	now      time.Time
	tx       store.Tx
	events   []delivery.Event
	setAside []store.Meta
}

func (c *change) report() {
	for _, event := range c.events {
		c.host.Emit(event)
	}
	for i := range c.setAside {
		c.host.Dealt(c.setAside[i].Source(), c.setAside[i].Records, delivery.Success(delivery.NoOffset))
	}
}

// confirm takes a delivered batch's records out of the outbox, and leaves a receipt. A replay's stay as history, and so do
// those that the topic's retention may delete before anybody has read them.
func (c *change) confirm(p *outgoing) {
	if p.entries[0].Replay {
		c.tx.Update = slices.Grow(c.tx.Update, len(p.entries))
	}
	for _, s := range p.stretches() {
		c.confirmStretch(s)
	}
}

func (c *change) confirmStretch(s stretch) {
	id, retention := s.identity, c.host.Retention()
	next := store.Receipt{Cluster: id.Scope.ClusterID, Partition: s.entries[0].Partition, Offset: max(s.offset, -1), Time: c.now}
	delivered := store.Delivery{Receipt: next, Identity: id}
	for _, e := range s.entries {
		late := nearRetention(e, retention, c.now)
		gone := c.takeOut(e, firstRecords(e, id.Records), e.Replay || late, func(m store.Meta) store.Meta {
			m.State, m.InDoubt = store.Replayed, false
			if e.Replay || late {
				m.Receipt = new(next)
			}
			return m
		})
		delivered.Add(&e.Meta, min(e.Records, id.Records))
		if next.Offset >= 0 {
			next.Offset += int64(e.Records)
		}
		if late {
			c.events = append(c.events, delivery.About(delivery.RecordsLate, &gone))
		}
		c.drained(&gone)
	}
	c.addReceipt(s.entries[0].Ref(), &delivered)
}

// addReceipt puts all deliveries of a change into one note, which is the only one that it has.
func (c *change) addReceipt(first store.Ref, d *store.Delivery) {
	if len(c.tx.Notes) == 0 {
		c.tx.Notes = []store.Note{store.NewReceiptNote(c.now, first)}
	}
	c.tx.Notes[0].AddDelivery(d)
}

// drained adds to the last event where it can, since a batch has hundreds of entries that are alike.
func (c *change) drained(m *store.Meta) {
	event := delivery.About(delivery.RecordsDrained, m)
	if n := len(c.events); n > 0 {
		sum := c.events[n-1]
		sum.Records = event.Records
		if sum == event {
			c.events[n-1].Records += event.Records
			return
		}
	}
	c.events = append(c.events, event)
}

// deadLetter makes dead letters of some of e's records, or drops them if they are invalid and their rule said so.
func (c *change) deadLetter(e *store.Entry, picks []int32, reason store.Reason, why string) {
	drop := reason == store.ReasonInvalid && e.DropInvalid && !e.Replay
	gone := c.takeOut(e, picks, !drop, func(m store.Meta) store.Meta {
		m.State, m.Error, m.Attempts = store.Dead, why, m.Attempts+1
		m.InDoubt = m.InDoubt || reason == store.ReasonInDoubt
		m.Superseded = delivery.Supersedes(why)
		if !m.Replay { // a replay that fails stays where its operator looked for it
			m.Reason = reason
		}
		return m
	})
	what := delivery.RecordsDeadLettered
	if drop {
		what = delivery.RecordsDropped
	}
	c.events, c.setAside = append(c.events, delivery.About(what, &gone)), append(c.setAside, gone)
}

// takeOut removes the picked records of e from the outbox, or all if picks is nil. The
// others keep e's place, without an identity. If keep is set the picked ones stay in the store, as edit leaves them.
func (c *change) takeOut(e *store.Entry, picks []int32, keep bool, edit func(store.Meta) store.Meta) store.Meta {
	gone, whole := *e, true
	if picks != nil && len(picks) < int(e.Records) {
		// An entry is only ever sent in parts if it decodes; one that a broker names records of may not.
		if records, err := e.Batch.Records(wire.MaxDecompressed); err == nil {
			picked, rest := divide(len(records), picks)
			gone, whole = e.Part(c.host.NewEntryID(), records, picked), false
			remainder := e.Part(e.ID, records, rest)
			remainder.Revision, remainder.Position, remainder.Origin = e.Revision, e.Position, e.Origin
			c.tx.Rewrite = append(c.tx.Rewrite, remainder)
		}
	}
	gone.Meta = edit(gone.Meta)
	gone.Identity, gone.Changed = nil, c.now
	switch {
	case whole && keep:
		c.tx.Update = append(c.tx.Update, gone.Meta)
	case whole:
		c.tx.Delete = append(c.tx.Delete, e.Ref())
	case keep:
		c.tx.Add = append(c.tx.Add, gone)
	}
	return gone.Meta
}

// divide sorts the indexes below n by whether they are among picks, which ascend.
func divide(n int, picks []int32) (picked, rest []int) {
	for i := range n {
		if len(picked) < len(picks) && int(picks[len(picked)]) == i {
			picked = append(picked, i)
		} else {
			rest = append(rest, i)
		}
	}
	return picked, rest
}

// unname takes away the identity of entries that were certainly not written under it.
func (c *change) unname(entries []*store.Entry) {
	for _, e := range entries {
		update := e.Meta
		update.Identity = nil
		c.tx.Update = append(c.tx.Update, update)
	}
}
