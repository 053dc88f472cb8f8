package outbox

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// checks are those that a rule could not make when it took the records, because their schemas could not be looked up.
//
// Such an entry gets no identity, and so holds back all behind it, until one commit has set its invalid records aside and
// given the rest another reason. A verdict therefore never falls on records that may have been sent.
type checks struct {
	running bool
	// The entries up to the position through were in the window at since.
	through uint64
	since   time.Time
	trouble string // why the last check gave no verdict
}

func unchecked(e *store.Entry) bool {
	return e.Reason == store.ReasonUnchecked && !e.Replay && e.Identity == nil
}

func (o *Outbox) nextIsUnchecked() bool {
	return len(o.batches) == 0 && len(o.loaded) > 0 && unchecked(o.loaded[0])
}

// AwaitsCheck says why the oldest entry cannot be checked, or is "". That is no failure of the partition.
func (o *Outbox) AwaitsCheck() string {
	if !o.nextIsUnchecked() {
		return ""
	}
	return o.checks.trouble
}

// check has the window's unchecked entries checked, once one of them is next.
func (o *Outbox) check(now time.Time) {
	if o.checks.running || o.stale || o.committing || !o.nextIsUnchecked() {
		return
	}
	if o.loaded[0].Position > o.checks.through {
		o.checks = checks{through: o.after, since: now}
	}
	var entries []store.Entry
	for _, e := range o.loaded {
		if unchecked(e) && e.Position <= o.checks.through {
			entries = append(entries, *e)
		}
	}
	o.checks.running = true
	window := o.window
	o.host.Check(entries, o.checks.since, func(faults [][]delivery.Fault, err error) {
		o.checks.running = false
		switch {
		case window != o.window || o.stale || o.committing:
		case len(faults) == 0:
			o.checks.trouble = "a record cannot be checked yet: " + err.Error()
			o.stall(&entries[0], o.checks.trouble)
		default:
			o.checked(entries, faults)
		}
		o.Step()
	})
}

// checked commits the verdicts on the first of entries.
func (o *Outbox) checked(entries []store.Entry, faults [][]delivery.Fault) {
	c := &change{host: o.host, now: o.host.Now()}
	for i := range faults {
		c.checked(&entries[i], faults[i])
	}
	o.checks.trouble, o.failures = "", 0
	o.commit(&c.tx, func() {
		c.report()
		o.stale = true
	})
}

// checked sets the invalid records of e aside, one entry for each run that shares a message. The others keep e's place.
func (c *change) checked(e *store.Entry, faults []delivery.Fault) {
	e.Reason, e.Error = store.ReasonSpooled, ""
	if len(faults) == 0 {
		c.tx.Update = append(c.tx.Update, e.Meta)
		return
	}
	records, err := e.Batch.Records(wire.MaxDecompressed)
	if err != nil || faults[0].Index < 0 {
		c.deadLetter(e, nil, store.ReasonInvalid, faults[0].Message)
		return
	}
	var invalid []int32
	var run []int
	for i, fault := range faults {
		invalid, run = append(invalid, int32(fault.Index)), append(run, fault.Index)
		if i+1 == len(faults) || faults[i+1].Message != fault.Message {
			c.addInvalid(e.Part(c.host.NewEntryID(), records, run), fault.Message)
			run = run[:0]
		}
	}
	c.takeOut(e, invalid, false, func(m store.Meta) store.Meta { return m })
}

func (c *change) addInvalid(part store.Entry, why string) {
	part.State, part.Reason, part.Error, part.Changed = store.Dead, store.ReasonInvalid, why, c.now
	what := delivery.RecordsDropped
	if !part.DropInvalid {
		what, c.tx.Add = delivery.RecordsDeadLettered, append(c.tx.Add, part)
	}
	c.events, c.setAside = append(c.events, delivery.About(what, &part.Meta)), append(c.setAside, part.Meta)
}
