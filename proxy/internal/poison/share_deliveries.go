package poison

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// The types of acknowledgement, as on the wire.
const (
	ackGap int8 = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

const (
	// lockGrace is how long after a lock's end its copy is due, for the clocks of sidecars that share a store.
	lockGrace = time.Second
	// maxCopies bounds the copies that are followed in memory.
	maxCopies = 100_000
)

// deliveries decides which records of share groups need a copy in the store. It does no I/O.
//
// A broker tells no one that it has given a record up, and a sidecar may die with its consumer. So silence must be enough:
// the copy is a delayed entry, which any sidecar of the store makes a dead letter when it is due (share_letters.go).
//
//	event                        the copy                before
//	a last delivery              is due after the lock   the member gets the record
//	a rejection                  is due after the lock   the broker hears of it
//	a renewal                    is due later            the broker hears of it
//	an acceptance                is dropped              the broker hears of it
//	the broker confirms
//	  a release or a rejection   is due now
//	  an acceptance              is withdrawn, even if it is a dead letter by now
//	the broker refuses
//	  an acceptance              is kept again, unless the leader has changed
//	  an earlier rejection       is dropped, since the record comes again; but not if it may have taken effect
//
// Only the member that the broker gave a record to changes its copy, and only while its lock may last.
type deliveries struct {
	locks  map[holder][]lock
	copies map[copyKey]*recordCopy
	// unsaved has the copies that the store is behind on.
	unsaved map[*recordCopy]struct{}
	// overflow counts the copies that there was no room for.
	overflow int
}

func newDeliveries() *deliveries {
	return &deliveries{locks: map[holder][]lock{}, copies: map[copyKey]*recordCopy{}, unsaved: map[*recordCopy]struct{}{}}
}

// sharePartition is a partition as one share group reads it.
type sharePartition struct {
	group     string
	partition store.Partition
	scope     store.Scope
}

// holder is a member in one partition.
type holder struct {
	sharePartition
	client policy.Client
	member string
}

// lock is a range of offsets that a holder has acquired.
type lock struct {
	first, last int64
	count       int16
	final       bool // the broker will not deliver them again
	duration    time.Duration
	until       time.Time
}

// acknowledgement has one type for all of its offsets.
type acknowledgement struct {
	first, last int64
	kind        int8
}

// copyKey keeps the copy of each earlier rejection apart from all others, so that its refusal drops only its own.
type copyKey struct {
	sharePartition
	offset int64
	// Both are zero for the last delivery.
	count  int16
	member string
}

// intent is what the store should hold of a record.
type intent int

const (
	keepCopy intent = iota
	dropCopy
	withdrawLetter
)

// ending is how a delivery ended, as far as the sidecar knows.
type ending int

const (
	unacknowledged ending = iota
	released
	rejected
)

// recordCopy is the copy of one record, as it should be.
type recordCopy struct {
	copyKey
	holder     holder
	deliveries int16
	intent     intent
	ending     ending
	due        time.Time
	version    int // rises with each change of the above

	id     store.EntryID // of its entry, once one may have been written
	stored bool
	// batch is the record, from when it has been read until it is stored.
	batch []byte
}

func (c *recordCopy) final() bool { return c.count == 0 }

func (c *recordCopy) needsRecord() bool { return c.intent == keepCopy && !c.stored && c.batch == nil }

func (d *deliveries) change(c *recordCopy) {
	c.version++
	d.unsaved[c] = struct{}{}
}

func keyOf(h holder, l lock, offset int64) copyKey {
	if l.final {
		return copyKey{h.sharePartition, offset, 0, ""}
	}
	return copyKey{h.sharePartition, offset, l.count, h.member}
}

// keep begins the copies of a lock's records.
func (d *deliveries) keep(h holder, l lock, why ending) (begun []*recordCopy) {
	for offset := l.first; offset <= l.last; offset++ {
		key := keyOf(h, l, offset)
		c := d.copies[key]
		if c == nil && len(d.copies) >= maxCopies {
			d.overflow += int(l.last - offset + 1)
			break
		}
		if c == nil {
			c = &recordCopy{copyKey: key}
			d.copies[key] = c
		}
		c.holder, c.deliveries, c.intent, c.ending, c.due, c.stored = h, l.count, keepCopy, why, l.until, false
		d.change(c)
		begun = append(begun, c)
	}
	return begun
}

// acquired notes a lock, and returns the copies that must be saved before the member hears of it.
func (d *deliveries) acquired(now time.Time, h holder, l lock) []*recordCopy {
	l.until = now.Add(l.duration + lockGrace)
	d.take(h, l.first, l.last)
	d.locks[h] = append(d.locks[h], l)
	if !l.final {
		return nil
	}
	return d.keep(h, l, unacknowledged)
}

// take removes a range from a holder's locks, and returns the parts that it held.
func (d *deliveries) take(h holder, first, last int64) (taken []lock) {
	var rest []lock
	kept := slices.DeleteFunc(d.locks[h], func(l lock) bool {
		if l.last < first || l.first > last {
			return false
		}
		before, within, after := l, l, l
		before.last, after.first = first-1, last+1
		within.first, within.last = max(l.first, first), min(l.last, last)
		taken = append(taken, within)
		if l.first < first {
			rest = append(rest, before)
		}
		if l.last > last {
			rest = append(rest, after)
		}
		return true
	})
	if len(taken) > 0 {
		d.locks[h] = append(kept, rest...)
	}
	return taken
}

// sentAcknowledgement is an acknowledgement of one lock on its way to the broker.
type sentAcknowledgement struct {
	holder holder
	lock   lock
	kind   int8
	copies []*recordCopy
}

// acknowledging returns what an acknowledgement is about. Those copies must be saved before the broker hears of it.
func (d *deliveries) acknowledging(now time.Time, h holder, a acknowledgement) (sent []sentAcknowledgement) {
	for _, l := range d.take(h, a.first, a.last) {
		if now.After(l.until) {
			continue
		}
		if a.kind == ackRenew || a.kind == ackReject {
			l.until = now.Add(l.duration + lockGrace)
		}
		if a.kind == ackRenew {
			d.locks[h] = append(d.locks[h], l)
		}
		s := sentAcknowledgement{holder: h, lock: l, kind: a.kind}
		switch {
		case l.final:
			s.copies = d.acknowledgingFinal(s)
		case a.kind == ackReject:
			s.copies = d.keep(h, l, rejected)
		}
		sent = append(sent, s)
	}
	return sent
}

func (d *deliveries) acknowledgingFinal(s sentAcknowledgement) (changed []*recordCopy) {
	for offset := s.lock.first; offset <= min(s.lock.last, s.lock.first+maxCopies); offset++ {
		c := d.copies[keyOf(s.holder, s.lock, offset)]
		if c == nil || c.holder != s.holder {
			continue
		}
		switch s.kind {
		case ackAccept, ackGap:
			c.intent = dropCopy
		case ackRelease:
			c.ending = released
		case ackReject:
			c.ending = rejected
		}
		c.due = s.lock.until
		d.change(c)
		changed = append(changed, c)
	}
	return changed
}

// certainRefusals are the errors with which a broker has applied nothing. After any other, such as a time-out of its
// write or a change of leader, a rejected record may never come again.
var certainRefusals = []int16{
	kerr.InvalidRecordState.Code, kerr.InvalidRequest.Code, kerr.ShareSessionNotFound.Code, kerr.InvalidShareSessionEpoch.Code,
	kerr.GroupAuthorizationFailed.Code, kerr.TopicAuthorizationFailed.Code,
}

// acknowledged takes the broker's response. Without one nothing changes: what a member has accepted, it has handled.
func (d *deliveries) acknowledged(now time.Time, s sentAcknowledgement, code int16) {
	confirmed, accepted := code == 0, s.kind == ackAccept || s.kind == ackGap
	// A change of leader gives no record up, and the next delivery may go through a sidecar with another store.
	moved := code == kerr.NotLeaderForPartition.Code || code == kerr.FencedLeaderEpoch.Code
	if s.kind == ackRenew || accepted && moved {
		return
	}
	if s.kind == ackReject && !s.lock.final && !confirmed && !slices.Contains(certainRefusals, code) {
		return // as without a response
	}
	if !confirmed { // the member may try again
		d.take(s.holder, s.lock.first, s.lock.last)
		d.locks[s.holder] = append(d.locks[s.holder], s.lock)
	}
	for _, c := range s.copies {
		switch {
		case d.copies[c.copyKey] != c || c.holder != s.holder:
			continue
		case confirmed && accepted:
			c.intent = withdrawLetter
		case confirmed:
			c.due = now
		case c.final():
			c.intent = keepCopy
		default:
			c.intent = dropCopy
		}
		d.change(c)
	}
}

// forget gives up a copy whose record is not in the log.
func (d *deliveries) forget(c *recordCopy) {
	delete(d.unsaved, c)
	delete(d.copies, c.copyKey)
}

// expire forgets the locks that have ended, and the copies that are now the store's alone.
func (d *deliveries) expire(now time.Time) {
	for h, locks := range d.locks {
		d.locks[h] = slices.DeleteFunc(locks, func(l lock) bool { return now.After(l.until) })
		if len(d.locks[h]) == 0 {
			delete(d.locks, h)
		}
	}
	maps.DeleteFunc(d.copies, func(_ copyKey, c *recordCopy) bool {
		_, unsaved := d.unsaved[c]
		return !unsaved && (c.intent == withdrawLetter || now.After(c.due.Add(responsePatience)))
	})
}

// responsePatience is how long after its due time a copy may still hear the broker's response.
const responsePatience = 30 * time.Second

// holding is what the store has of a record.
type holding int

const (
	holdsNothing holding = iota
	holdsCopy
	holdsLetter // or its retry
)

// write is what brings the store in line with a copy.
type write int

const (
	writeNothing write = iota
	writeAdd
	writeUpdate
	writeDelete
)

func (c *recordCopy) write(has holding) write {
	switch {
	case c.intent == keepCopy && has == holdsCopy:
		return writeUpdate
	case c.intent == keepCopy && has == holdsNothing && !c.stored: // one that was stored has become due, or been purged
		return writeAdd
	case c.intent == dropCopy && has == holdsCopy, c.intent == withdrawLetter && has != holdsNothing:
		return writeDelete
	}
	return writeNothing
}

// saved notes that the store is in line with a copy as it was at an earlier time.
func (d *deliveries) saved(c *recordCopy, was *recordCopy) {
	if c.version == was.version {
		delete(d.unsaved, c)
	}
	c.stored = was.intent == keepCopy && c.holder == was.holder
	if c.stored {
		c.batch = nil
	}
}
