// Package outbox delivers what a sidecar has stored, once and in order. It is exported for package proxy alone.
package outbox

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// Host is the partition that an outbox belongs to.
type Host interface {
	delivery.Host
	// Dealt says that records of an entry have reached the log, at o.Offset, or have been set aside.
	Dealt(source store.EntryID, records int32, o delivery.Outcome)
	// Awaited reports whether a lane waits for the outbox to be empty.
	Awaited() bool
}

const (
	firstPause = 50 * time.Millisecond
	maxPause   = time.Second
	// absentPause follows a failure while the leader is known to be absent. Its return brings a Resume.
	absentPause = 30 * time.Second
	// namedAhead is how many batches get their identities before their turn, so that
	// one sync both confirms a round and prepares the next.
	namedAhead = 2 * delivery.MaxOut
)

// Outbox is the one way from the store to one partition of the cluster. It is a state
// machine that holds a window on the oldest entries; the store has the truth, and the
// window can be dropped and read again at any time. It is not safe for concurrent use.
//
// An entry moves through these states, in the order of the outbox:
//
//	stored     it is only in the store
//	loaded     it is in the window, and has no identity yet
//	named      a commit has given it an identity, which it may share with its neighbours (pack.go)
//	in flight  its batch has been sent, and perhaps written (send.go)
//	delivered  the broker has it, and the commit that removes it is still to come
//
// Under dedupe an entry is usually named by the very commit that stores it (arrivals.go).
// A batch in doubt that owes no order to those ahead of it may go before its turn (early.go).
// An entry whose rule could not check it is checked before it is named (check.go).
// A batch that the broker refuses leaves a hole. Its entries lose their identity, or become dead letters (refusal.go).
//
// Invariants:
//
//   - Nothing is sent before its identity is in the store, so after a crash it goes out as the same batch.
//   - An entry that is read with an identity is in doubt. It loses that identity only once the broker's
//     verdict or a search of the log shows that it was not written.
//   - At most five batches of a producer are in flight or delivered, since a broker knows only the last five for duplicates.
//   - Nothing is sent without the store's lease.
//
// For example, entries A, B and C hold 2, 3 and 400 records. One commit names A and B as producer 512's sequences
// 0-4, and C as 5-404. Both batches are written, but the sidecar is killed before it hears so. The next run reads the
// same identities and sends the same two batches. The broker responds with their offsets and writes nothing, and one
// commit removes all three entries.
type Outbox struct {
	host Host

	batches []*outgoing    // the oldest entries, as the batches that they go out in
	loaded  []*store.Entry // the entries behind those
	after   uint64         // the position of the last entry read
	held    int            // bytes in batches and loaded
	// flights outlive a dropped window, so that a batch known to be unwritten stays so.
	flights map[store.Identity]*delivery.Flight
	places  map[store.Identity]places
	// supposed has the identities that no attempt has been made under, and whose lanes only supposed a doubt.
	supposed map[store.Identity]bool
	// unreadDoubts has the entries in real doubt that the window is yet to reach. It is kept only with a standby.
	unreadDoubts map[store.EntryID]bool
	allHere      bool      // no entry of the window is named for another cluster
	stuckIn      time.Time // the beginning of the last hold in which it was stuck

	backlog  store.Backlog // as last read, plus what lanes have added since
	unread   bool          // the store may have more, or another backlog
	unseen   bool          // and what it has may be older than a hold
	changes  int           // counts additions, to tell whether a read has missed one
	lastOwed int           // changes at the last addition that a hold would have the outbox send
	window   int           // counts dropped windows, to tell whether a read is still wanted
	stale    bool          // the window is to be dropped
	touched  bool          // somebody else may have removed entries that the window holds

	reading, committing, searching, locating bool
	// onlyConfirming says that the commit under way removes the oldest batches, whole, and changes nothing else.
	onlyConfirming bool

	failures    int
	wasAbsent   bool // the leader, at one of those failures
	pausedUntil time.Time
	confirmBy   time.Time // zero unless a confirmation has been postponed
	suspicion   suspicion
	absence     absence

	identity  store.Identity // the next one to give out, if bound
	bound     bool
	producers delivery.Producers
	proof     delivery.Proof
	checks    checks
	packing   packing
	early     early
	arrivals  arrivals
}

// New returns the outbox of a partition for which the store holds backlog.
func New(host Host, backlog store.Backlog) *Outbox {
	return &Outbox{
		host: host, backlog: backlog, unread: backlog.Entries > 0, unseen: backlog.Entries > 0,
		flights: map[store.Identity]*delivery.Flight{}, early: early{tries: map[store.Identity]int{}},
		arrivals: arrivals{others: 1},
	}
}

// Backlog is what the outbox holds. It may lag, but never shows no live entry while a lane's is there.
func (o *Outbox) Backlog() store.Backlog { return o.backlog }

// Idle reports whether the outbox is empty and has nothing under way.
func (o *Outbox) Idle() bool {
	return !o.unread && !o.stale && !o.reading && !o.committing && len(o.batches)+len(o.loaded) == 0
}

// Added says that a lane has committed a live entry.
func (o *Outbox) Added(m *store.Meta) {
	o.expectDoubt(m)
	o.backlog.Entries++
	o.backlog.Live++
	o.backlog.Records += int64(m.Records)
	o.backlog.Bytes += int64(m.Bytes)
	if !o.arrivals.isPending(m.Identity) {
		o.arrivals.others++
	}
	o.unread = true
	o.changes++
	if switchover := o.host.Switchover(); !switchover.Holds() || m.Changed.Before(switchover.Held) {
		o.unseen, o.lastOwed = true, o.changes
	}
}

// Changed says that somebody else has added or removed entries. moved says that
// they may have been with another sidecar, and been sent from there.
func (o *Outbox) Changed(moved bool) {
	o.unread, o.unseen = true, true
	o.changes++
	o.touched = true
	o.arrivals.others++
	if moved {
		o.stale, o.bound, o.arrivals.moved = true, false, true
		o.producers.Discard()
		for _, flight := range o.flights {
			flight.Inherited, flight.Supposed = true, false
		}
		o.supposed = nil
	}
}

// Resume ends the pause after a failure, because the cluster has been seen again.
func (o *Outbox) Resume() { o.pausedUntil = time.Time{} }

// Step does whatever has become possible.
func (o *Outbox) Step() {
	if o.Idle() {
		return
	}
	now := o.host.Now()
	o.noteStuck()
	// A window that moves on finds a purged entry by its next commit; one that is stuck, now or later, would not.
	o.stale = o.stale || o.touched && o.failures > 0
	if o.stale && !o.committing {
		o.dropWindow()
	}
	if now.Before(o.pausedUntil) {
		o.host.WakeAt(o.pausedUntil)
		return
	}
	if !o.host.Leased() {
		o.host.WakeAt(now.Add(maxPause / 4))
		return
	}
	o.locate(now)
	switch {
	case o.onlyConfirming:
		o.pack()
	case !o.committing && !o.leaveCluster(now) && !o.abandonWindow(now):
		o.pack()
		o.advance(now)
	}
	o.check(now)
	o.send(now)
	o.sendEarly(now)
	o.read()
}

// entries yields the window's entries, oldest first.
func (o *Outbox) entries(yield func(*store.Entry) bool) {
	for _, p := range o.batches {
		for _, e := range p.entries {
			if !yield(e) {
				return
			}
		}
	}
	for _, e := range o.loaded {
		if !yield(e) {
			return
		}
	}
}

// flightOf returns the flight of a stored identity. One that this outbox has not seen yet is in doubt.
func (o *Outbox) flightOf(id store.Identity) *delivery.Flight {
	if o.flights[id] == nil {
		o.flights[id] = &delivery.Flight{Identity: id, Inherited: true, Supposed: o.supposed[id]}
	}
	return o.flights[id]
}

func (o *Outbox) dropWindow() {
	for e := range o.entries {
		o.expectDoubt(&e.Meta)
	}
	maps.DeleteFunc(o.flights, func(id store.Identity, flight *delivery.Flight) bool {
		// The outbox's own identities of the other cluster are never packed again, and the commit that ends them may fail many times.
		leaving := !flight.Inherited && o.host.Switchover().Elsewhere(id.Scope)
		return o.early.tries[id] == 0 && !leaving && !slices.Contains(o.arrivals.unpacked, id)
	})
	for _, p := range o.batches {
		o.flights[p.flight.Identity] = p.flight
	}
	o.keepPlaces()
	o.batches, o.loaded, o.after, o.held = nil, nil, 0, 0
	o.stale, o.touched, o.unread = false, false, true
	o.window++
	o.arrivals.others++
}

// read fills the window. While the partition fails, the oldest batch is enough.
func (o *Outbox) read() {
	wanted := len(o.batches) == 0 && !o.packable() || o.failures == 0 && o.held < o.host.WindowBytes()/2
	if !o.unread || o.reading || o.stale || !wanted {
		return
	}
	o.reading = true
	changes, window, others := o.changes, o.window, o.arrivals.others
	o.host.ReadOutbox(o.after, o.held, func(page store.OutboxPage, err error) {
		o.reading = false
		switch {
		case err != nil:
			o.host.Emit(delivery.Event{What: delivery.StoreFailed, Error: err.Error()})
			o.pause()
		case window == o.window:
			o.take(page, changes == o.changes)
			o.unseen = changes < o.lastOwed
			if len(page.Entries) == 0 || page.Backlog.Entries == o.heldEntries() {
				o.arrivals.othersRead = others
			}
		}
		o.Step()
	})
}

// take adds a page to the window. current says that nothing was added or confirmed since the read began.
func (o *Outbox) take(page store.OutboxPage, current bool) {
	for i := range page.Entries {
		e := new(page.Entries[i]) // a copy, so that one entry does not keep its whole page alive
		o.loaded, o.after, o.held = append(o.loaded, e), e.Position, o.held+int(e.Cost())
		delete(o.unreadDoubts, e.ID)
	}
	o.early.due, o.allHere = true, false
	if current {
		o.backlog, o.unread = page.Backlog, len(page.Entries) > 0 && page.Backlog.Entries != o.heldEntries()
	} else if page.Backlog.Live > 0 {
		o.backlog = page.Backlog
	}
	if current && !o.unread {
		o.unreadDoubts = nil
	}
	if o.backlog.Entries == 0 && len(o.batches)+len(o.loaded) == 0 {
		o.failures, o.absence = 0, absence{}
		// Thousands of partitions may each have had one outage, so the memory goes too.
		o.batches, o.loaded, o.arrivals.unpacked, o.places = nil, nil, nil, nil
		o.flights, o.early.tries = map[store.Identity]*delivery.Flight{}, map[store.Identity]int{}
	}
}

func (o *Outbox) heldEntries() int64 {
	held := len(o.loaded)
	for _, p := range o.batches {
		held += len(p.entries)
	}
	return int64(held)
}

func (o *Outbox) pause() {
	o.wasAbsent = o.wasAbsent && o.failures > 0
	o.failures++
	o.early.allowed = false
	o.pausedUntil = o.host.Now().Add(delivery.Backoff(o.failures, firstPause, maxPause, o.host.Random()))
	o.host.WakeAt(o.pausedUntil)
}

// commit saves tx, and then runs applied. Until then the window's entries stay as they are.
func (o *Outbox) commit(tx *store.Tx, applied func()) {
	o.committing = true
	o.host.Commit(tx, func(err error) {
		o.committing, o.onlyConfirming = false, false
		switch {
		case err == nil:
			applied()
			o.unread, o.unseen, o.allHere = true, true, false
			o.changes++
		case errors.Is(err, store.ErrConflict):
			o.stale = true
		case errors.Is(err, store.ErrFenced):
			o.Changed(true)
			o.pause()
		default:
			o.pause()
		}
		o.Step()
	})
}
