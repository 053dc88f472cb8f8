package partition

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/lanecache"
	"github.com/weirmq/weir/test/history"
)

const foreignID = 1 << 62

// simSidecar is one run of a sidecar: the production owner, and its port.
type simSidecar struct {
	w               *world
	owner           *Owner
	lanes           *lanecache.Cache
	dead, fenced    bool
	knowsFenced     bool // one that was frozen may not know yet
	wakeAt, thawsAt time.Time
	unanswered      int
	window          int
	queue           delivery.Queue
	arriving        []store.Identity // given out by commits that have had no response

	breaker               BreakerState
	probing, awaitsLeader bool
}

func (w *world) newSidecar() *simSidecar {
	s := &simSidecar{w: w, window: pick(w, 400, 2000, 1<<20), lanes: lanecache.New(pick(w, 0, 1500, 1<<20))}
	options := Options{Host: s, Breaker: s, Backlog: w.store.backlog(), Foreign: func(id int64) bool { return id >= foreignID }, Fresh: s.lanes.Fresh}
	options.Backlog.Principal = w.outboxKey().Principal
	switch {
	case len(w.idleCaches) > 1 && w.oneIn(2):
		// It has been running all along, and served these clients before. Now it adopts them again.
		w.reached["lane records changed by another sidecar"]++
		s.lanes, w.idleCaches = w.idleCaches[0], w.idleCaches[1:]
		options.Fresh = nil // a stated limit: it cannot know what its producers have sent to another
		s.listLanes()
	case w.oneIn(2):
		s.listLanes()
	}
	s.owner = New(options)
	return s
}

func (s *simSidecar) later(d time.Duration, do func()) {
	s.w.after(d, func() {
		switch {
		case s.dead:
		case s.frozen():
			s.later(s.thawsAt.Sub(s.w.now), do)
		default:
			do()
		}
	})
}

func (s *simSidecar) frozen() bool { return s.w.now.Before(s.thawsAt) }

// StoreRefusal takes a full store for an unsafe one too, since both refuse new records.
func (s *simSidecar) StoreRefusal() error {
	if s.w.store.full {
		return store.ErrFull
	}
	return nil
}

func (s *simSidecar) Leased() bool {
	if s.knowsFenced {
		s.w.reached["lease known to be lost"]++
	}
	return !s.knowsFenced
}

func (s *simSidecar) Now() time.Time      { return s.w.now }
func (s *simSidecar) Random() float64     { return s.w.rand.Float64() }
func (s *simSidecar) WindowBytes() int    { return s.window }
func (s *simSidecar) State() BreakerState { return s.breaker }

func (s *simSidecar) NewEntryID() (id store.EntryID) {
	s.w.lastID++
	binary.BigEndian.PutUint64(id[:], s.w.lastID)
	return id
}

func (s *simSidecar) Emit(e delivery.Event) {
	switch e.What {
	case delivery.RecordsSeen:
		s.w.reached["known message ID"]++
	case delivery.RecordsOnBoth:
		s.w.reached["counted as on both"]++
		s.w.fleet.onBoth += e.Records
	case delivery.SequenceReused:
		s.w.reached["sequence reused"]++
	}
}

func (s *simSidecar) WakeAt(t time.Time) {
	if !s.wakeAt.IsZero() && !t.Before(s.wakeAt) {
		return
	}
	s.wakeAt = t
	s.later(t.Sub(s.w.now), func() {
		if s.wakeAt.Equal(t) {
			s.wakeAt = time.Time{}
			s.owner.Step()
		}
	})
}

func (s *simSidecar) Report(success bool) {
	if s.breaker = Closed; !success {
		s.breaker = Open
		s.probe()
	}
}

func (s *simSidecar) probe() {
	if s.probing {
		return
	}
	s.probing = true
	s.later(200*time.Millisecond, func() {
		switch s.probing = false; {
		case s.breaker == Closed:
		case s.w.broker.unreachable():
			s.probe()
		default:
			s.breaker = Trial
			s.owner.Reachable()
		}
	})
}

// Commit applies tx at some moment before its answer. A crash before that decides it by chance.
func (s *simSidecar) Commit(tx *store.Tx, done func(error)) {
	w, err, applied := s.w, error(nil), false
	if bad := tx.Check(); bad != nil {
		w.fail("malformed transaction: %v", bad)
	}
	w.checkPrincipals(tx)
	arrivals := arrivalsOf(tx)
	s.arriving = append(s.arriving, arrivals...)
	apply := func() {
		if applied {
			return
		}
		switch applied = true; {
		case s.fenced:
			w.reached["commit fenced"]++
			err = store.ErrFenced
		case w.store.full && (tx.Intake().Grows(0) && len(tx.Rewrite) == 0 || w.oneIn(4)):
			w.reached["full store"]++
			err = store.ErrFull
		default:
			w.checkReceipts(tx)
			err = w.store.apply(tx)
		}
		s.observe(tx, err)
	}
	w.store.pending = append(w.store.pending, func() {
		if s.dead && w.oneIn(2) {
			apply()
		}
	})
	delay := w.upTo(4 * time.Millisecond)
	if w.store.slow && w.oneIn(3) {
		delay = w.upTo(2 * time.Second)
	}
	if w.kills && w.percent(2) {
		s.later(w.upTo(2*delay), func() {
			if s == w.sidecar && !s.fenced {
				w.reached["kill during a commit"]++
				w.kill(0)
			}
		})
	}
	s.later(delay, func() {
		apply()
		s.later(w.upTo(delay), func() {
			if err == nil {
				s.lanes.Written(tx.Lanes)
			}
			s.arriving = slices.DeleteFunc(s.arriving, func(id store.Identity) bool { return slices.Contains(arrivals, id) })
			done(err)
		})
	})
}

func (s *simSidecar) observe(tx *store.Tx, err error) {
	w := s.w
	w.log("commit: %v", err)
	if err != nil {
		return
	}
	w.checkNaming(tx)
	written := slices.Concat(tx.Add, tx.Rewrite)
	for i, m := range tx.Update {
		written = append(written, *w.store.entries[m.ID])
		if i > 0 && m.Identity != nil && m.Identity == tx.Update[i-1].Identity {
			w.reached["merged"]++
		}
	}
	for _, e := range written {
		numbers := numbersOf(e.Batch)
		w.log("  entry %v: state %d, %s, doubt %v, %+v", numbers, e.State, e.Reason, e.InDoubt, e.Identity)
		for _, n := range numbers {
			if e.State == store.Dead {
				w.records[n].dead = true
				w.record(history.Buried, n)
			} else if w.fleet != nil && w.fleet.unruled && e.Reason == store.ReasonInDoubt {
				w.record(history.Buried, n) // what a switch leaves in doubt comes late, and without a rule nothing queues behind it
			}
		}
		if e.Reason == store.ReasonInDoubt {
			w.reached["settled"]++
		}
	}
	for _, lane := range tx.Lanes {
		w.log("  lane p%d e%d: %d..%d, retired %v, %v from %d", lane.Key.ProducerID, lane.Epoch, lane.Floor, lane.Mark, lane.Retired, lane.Bound, lane.Base)
		if !lane.Retired && lane.Bound.ID != lane.Key.ProducerID {
			w.reached["rebound"]++
			if lane.Bound.Epoch >= 10 {
				w.reached["flood of holes"]++
			}
		}
	}
	w.reached["cut"] += len(tx.Rewrite)
}

func (s *simSidecar) ReadOutbox(after uint64, held int, done func(store.OutboxPage, error)) {
	s.later(s.w.upTo(2*time.Millisecond), func() {
		page, room := store.OutboxPage{Backlog: s.w.store.backlog()}, s.window-held
		for _, e := range s.w.store.sortedOf(func(e *store.Entry) bool { return e.State == store.Outbox && e.Position > after }) {
			if room > 0 || page.Entries == nil {
				page.Entries, room = append(page.Entries, *e), room-int(e.Bytes)
			}
		}
		s.later(s.w.upTo(2*time.Millisecond), func() { done(page, nil) })
	})
}

type simStore struct {
	entries    map[store.EntryID]*store.Entry
	lanes      map[store.LaneKey]store.Lane
	claims     map[store.MessageID]bool
	position   uint64
	commits    int
	pending    []func()
	full, slow bool
}

func newSimStore() *simStore {
	return &simStore{entries: map[store.EntryID]*store.Entry{}, lanes: map[store.LaneKey]store.Lane{}, claims: map[store.MessageID]bool{}}
}

func (s *simStore) crash() {
	for _, decide := range s.pending {
		decide()
	}
	s.pending = nil
}

func (s *simStore) sorted() []*store.Entry {
	return s.sortedOf(func(*store.Entry) bool { return true })
}

// sortedOf picks before it sorts, which is a fifth of a long run's time otherwise.
func (s *simStore) sortedOf(wanted func(*store.Entry) bool) (entries []*store.Entry) {
	for _, e := range s.entries {
		if wanted(e) {
			entries = append(entries, e)
		}
	}
	slices.SortFunc(entries, func(a, b *store.Entry) int {
		if a.Position != b.Position {
			return cmp.Compare(a.Position, b.Position)
		}
		return bytes.Compare(a.ID[:], b.ID[:])
	})
	return entries
}

// names reports whether an entry of the outbox has this identity.
func (s *simStore) names(id store.Identity) bool {
	return len(s.sortedOf(func(e *store.Entry) bool { return e.Identity != nil && *e.Identity == id })) > 0
}

func (s *simStore) backlog() (b store.Backlog) {
	for _, e := range s.entries {
		if e.State == store.Outbox {
			b.Entries, b.Records, b.Bytes = b.Entries+1, b.Records+int64(e.Records), b.Bytes+int64(e.Bytes)
		}
		if e.Live() {
			b.Live++
		}
	}
	return b
}

func (s *simStore) apply(tx *store.Tx) error {
	seen := &store.SeenError{}
	for _, claim := range tx.Claims {
		if s.claims[claim.ID] {
			seen.IDs = append(seen.IDs, claim.ID)
		}
	}
	if seen.IDs != nil {
		return seen
	}
	var changed []store.Entry
	for _, m := range tx.Update {
		changed = append(changed, store.Entry{Meta: m})
	}
	changed = append(changed, tx.Rewrite...)
	refs := slices.Clone(tx.Delete)
	for _, e := range changed {
		refs = append(refs, e.Ref())
	}
	for _, ref := range refs {
		if e := s.entries[ref.ID]; e == nil || e.Revision != ref.Revision {
			return store.ErrConflict
		}
	}

	s.commits++
	for _, e := range slices.Concat(changed, tx.Add) {
		old := cmp.Or(s.entries[e.ID], &store.Entry{})
		if e.Batch = slices.Clone(e.Batch); e.Batch == nil {
			e.Batch = old.Batch
		}
		if e.Revision, e.Position = old.Revision+1, old.Position; e.State == store.Outbox && old.State != store.Outbox {
			s.position++
			e.Position = s.position
		}
		s.entries[e.ID] = &e
	}
	for _, ref := range tx.Delete {
		delete(s.entries, ref.ID)
	}
	for _, lane := range tx.Lanes {
		s.lanes[lane.Key] = lane
	}
	for _, claim := range tx.Claims {
		s.claims[claim.ID] = true
	}
	return nil
}

func describeBatch(b wire.Batch) string {
	return fmt.Sprintf("%v (p%d e%d s%d)", numbersOf(b), b.ProducerID()%1000, b.ProducerEpoch(), b.BaseSequence())
}
