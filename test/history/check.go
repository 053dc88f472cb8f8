package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Flaw names a way in which a history breaks a promise.
type Flaw string

// The flaws that Check finds.
const (
	Lost          Flaw = "an acknowledged record is lost"
	Vanished      Flaw = "a record in custody is in neither the topic nor the store"
	Duplicate     Flaw = "a record is in the log twice"
	OnBoth        Flaw = "a record was written to both clusters"
	Unsent        Flaw = "a record that nobody sent"
	FailedWritten Flaw = "a record that failed for good is in the log"
	Forked        Flaw = "an offset has two values"
	Reordered     Flaw = "a producer's order is broken"
	Skipped       Flaw = "a consumer skips a record"
	WentBack      Flaw = "a consumer goes back"
	AbortedRead   Flaw = "an aborted record was read"
	Torn          Flaw = "a transaction is only partly in the log"
	StaleKey      Flaw = "a key does not have its last value"
	Unread        Flaw = "a group is never handed a record"
	OffsetLost    Flaw = "a committed offset is lost"
)

// Breach is one broken promise, and an event that shows it.
type Breach struct {
	Flaw   Flaw
	Event  Event
	Detail string
}

func (b Breach) String() string {
	e := b.Event
	return fmt.Sprintf("%s: %s of %q at %s/%d@%d by %q, %v into the run: %s", b.Flaw, e.Kind, e.Value, e.Topic, e.Partition, e.Offset, e.Actor, e.At, b.Detail)
}

type partition struct {
	topic string
	index int32
}

func (e *Event) partition() partition { return partition{e.Topic, e.Partition} }

func (p partition) compare(other partition) int {
	return cmp.Or(cmp.Compare(p.topic, other.topic), cmp.Compare(p.index, other.index))
}

// write is all that a history says about one value.
type write struct {
	send, ack, fail *Event
	order           int
	logged          []*Event // without a mirror's copies
	mirrored        []*Event
	noted           []Kind // Buried, Dropped, Erased, Resent, Unstorable and Stored
	handed          uint64 // a bit for each group that has read it
}

// find returns the record in a log that a client's event is about: the one at its offset, or else any that it could mean.
func (w *write) find(e *Event) *Event {
	candidates := w.logged
	if e.Copy {
		candidates = w.mirrored
	}
	if len(candidates) == 0 {
		return nil
	}
	return candidates[max(0, slices.IndexFunc(candidates, func(logged *Event) bool { return logged.Offset == e.Offset }))]
}

// log is one partition on one cluster.
type log struct {
	partition
	cluster string
}

func (w *write) was(kinds ...Kind) bool {
	return slices.ContainsFunc(w.noted, func(k Kind) bool { return slices.Contains(kinds, k) })
}

// copies is what became of the writes that share a message ID, or of one that has none.
type copies struct {
	written                 bool // one that was not Resent is in the log, at the offset first
	first                   int64
	logged, stored, excused bool
}

// checker takes a history in parts. A part has all the events of its partitions, and the ends of
// transactions come no later than their records. Only transactions and message IDs reach across parts.
type checker struct {
	ends       map[string]Kind   // by transaction
	visible    map[string]bool   // transactions with a record in the log
	identified map[string]copies // by message ID
	groups     []string
	switches   switches
	absent     []absence
	breaches   []Breach

	// The present part.
	events []Event
	writes map[string]*write
	sends  []*write         // in the order of sending
	logs   map[log][]*Event // Logged, by offset
}

// absence is an acknowledged write that is not in the log. Whether that is a breach may depend on a later part.
type absence struct {
	send, ack Event
	own       copies
}

func newChecker() *checker {
	return &checker{ends: map[string]Kind{}, visible: map[string]bool{}, identified: map[string]copies{}}
}

// Check returns every breach in a history that ends with its Logged, Stored and Resting events.
func Check(events []Event) []Breach {
	c := newChecker()
	c.checkPart(events)
	c.checkAbsent()
	return inOrderOfTime(c.breaches)
}

func inOrderOfTime(breaches []Breach) []Breach {
	slices.SortStableFunc(breaches, func(a, b Breach) int { return cmp.Compare(a.Event.At, b.Event.At) })
	return breaches
}

// checkPart lets the caller reuse events afterwards.
func (c *checker) checkPart(events []Event) {
	c.events, c.writes, c.sends, c.logs = events, map[string]*write{}, nil, map[log][]*Event{}
	c.gather()
	c.checkWrites()
	c.checkSightings()
	c.checkOrder()
	c.checkKeys()
	c.checkConsumers()
}

func (c *checker) report(flaw Flaw, e *Event, format string, args ...any) {
	c.breaches = append(c.breaches, Breach{flaw, *e, fmt.Sprintf(format, args...)})
}

func (c *checker) write(value string) *write {
	w := c.writes[value]
	if w == nil {
		w = &write{}
		c.writes[value] = w
	}
	return w
}

func (c *checker) gather() {
	for i := range c.events {
		switch e := &c.events[i]; e.Kind {
		case Send:
			w := c.write(e.Value)
			w.send, w.order = e, i
			c.sends = append(c.sends, w)
		case Ack:
			c.write(e.Value).ack = e
		case Fail:
			c.write(e.Value).fail = e
		case Buried, Dropped, Erased, Resent, Unstorable, Stored:
			w := c.write(e.Value)
			w.noted = append(w.noted, e.Kind)
		case Commit, Abort:
			c.ends[e.Txn] = e.Kind
		case Switching, Forced, Switched:
			c.switches.add(e)
		case Logged:
			w, in := c.write(e.Value), log{e.partition(), e.Cluster}
			c.logs[in] = append(c.logs[in], e)
			if e.Copy {
				w.mirrored = append(w.mirrored, e)
			} else {
				w.logged = append(w.logged, e)
			}
		}
	}
	for _, log := range c.logs {
		slices.SortStableFunc(log, func(a, b *Event) int { return cmp.Compare(a.Offset, b.Offset) })
	}
}

// checkWrites compares what each write was told with where it ended up.
func (c *checker) checkWrites() {
	for _, w := range c.sends {
		send := w.send
		all := c.identified[send.MessageID]
		if !w.was(Resent) {
			for _, e := range w.logged {
				if first := w.logged[0]; first.Cluster != e.Cluster {
					if !w.was(Unstorable) || !c.switches.forcedBetween(send, w.ack) {
						c.report(OnBoth, e, "it is on the %s and on the %s", first.Cluster, e.Cluster)
					}
				} else if all.written {
					c.report(Duplicate, e, "it is at offset %d too", all.first)
				} else {
					all.written, all.first = true, e.Offset
				}
			}
		}
		all.logged = all.logged || len(w.logged) > 0
		all.stored = all.stored || w.was(Stored)
		all.excused = all.excused || w.was(Dropped, Erased)
		if send.MessageID != "" {
			c.identified[send.MessageID] = all
		}
		if send.Txn != "" && len(w.logged) > 0 {
			c.visible[strings.Clone(send.Txn)] = true
		}

		switch {
		case len(w.logged) > 0 && w.fail != nil:
			c.report(FailedWritten, w.logged[0], "its producer was told: %s", w.fail.Error)
		case w.ack == nil || all.logged || all.excused || send.Txn != "" && c.ends[send.Txn] == Abort:
		case send.Key != "": // compaction may have taken it, and checkKeys decides
		case send.Txn == "" && send.MessageID == "":
			c.judge(absence{*send, *w.ack, all})
		default:
			c.absent = append(c.absent, absence{*send, *w.ack, all})
		}
	}
}

// checkAbsent follows the last part.
func (c *checker) checkAbsent() {
	for _, a := range c.absent {
		c.judge(a)
	}
}

func (c *checker) judge(a absence) {
	send, all := &a.send, a.own
	if send.MessageID != "" {
		all = c.identified[send.MessageID]
	}
	switch {
	case all.logged || all.excused:
	case send.Txn != "" && c.ends[send.Txn] != Commit:
		if c.visible[send.Txn] {
			c.report(Torn, send, "other records of %s are there", send.Txn)
		}
	case a.ack.Offset >= 0:
		c.report(Lost, send, "it was acknowledged at offset %d, %v into the run", a.ack.Offset, a.ack.At)
	case !all.stored:
		c.report(Vanished, send, "it was acknowledged %v into the run", a.ack.At)
	}
}

// checkSightings looks at every occasion on which somebody learnt what an offset holds.
func (c *checker) checkSightings() {
	type place struct {
		log
		offset int64
	}
	holders := map[place]string{}
	for i := range c.events {
		e := &c.events[i]
		read := e.Kind == Read || e.Kind == Acquired
		if !read && (e.Kind != Logged || e.Copy) && e.Kind != Stored && (e.Kind != Ack || e.Offset < 0) {
			continue
		}
		w := c.writes[e.Value]
		if w == nil || w.send == nil || (read || e.Kind == Logged) && w.send.partition() != e.partition() {
			c.report(Unsent, e, "no such value was sent to this partition")
			continue
		}
		if e.Kind == Stored || e.Kind != Logged && w.was(Erased) {
			continue
		}
		at, logged := place{log{w.send.partition(), e.Cluster}, e.Offset}, w.find(e)
		if e.Kind == Ack && (w.send.Key != "" || logged == nil) && len(c.switches) > 0 {
			continue // nothing shows which cluster its offset is of
		}
		if e.Kind != Logged && logged != nil {
			at.cluster = logged.Cluster
		}
		if holder, known := holders[at]; known && holder != e.Value {
			c.report(Forked, e, "it also held %q", holder)
		}
		holders[at] = e.Value
		switch {
		case e.Kind != Ack && w.send.Txn != "" && c.ends[w.send.Txn] == Abort:
			c.report(AbortedRead, e, "%s was aborted", w.send.Txn)
		case read && logged == nil:
			c.report(Lost, e, "it was read, and is no longer in the log")
		case len(w.logged) == 1 && logged != nil && logged.Offset != e.Offset:
			c.report(Forked, e, "the log has it at offset %d", logged.Offset)
		}
	}
}

// checkOrder leaves out writes that were not acknowledged, since a late request may land at any time.
func (c *checker) checkOrder() {
	for _, log := range c.logs {
		latest := map[string]*write{} // by actor
		for _, e := range log {
			w := c.writes[e.Value]
			if e.Copy || w.send == nil || w.ack == nil || w.was(Buried, Erased, Resent) || e != w.logged[0] {
				continue
			}
			from := w.send.Actor
			if before := latest[from]; before != nil && before.order > w.order {
				c.report(Reordered, e, "%s sent it before %q", w.send.Actor, before.send.Value)
			}
			latest[from] = w
		}
	}
}
