package partition

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// fault does one thing to the world, if the seed's mix has it. Those of single requests are in Send.
func (w *world) fault() {
	client := pick(w, w.clients...)
	switch n := w.rand.IntN(20); {
	case n < 2 && w.kills:
		w.kill(0)
	case n < 4 && n >= 2 && w.hangUps:
		client.hangUp()
	case n < 6 && n >= 4 && w.outages:
		w.broker.outage = pick(w, up, up, up, refusing, violating, gone, silent, mute)
		w.broker.outageSince = w.now.Add(-w.upTo(2 * time.Second)) // other partitions may have met it first
		w.log("outage: %d", w.broker.outage)
	case n == 6 && w.storeFaults:
		w.store.full, w.store.slow = w.oneIn(2), w.oneIn(4)
		w.log("store: full %v, slow %v", w.store.full, w.store.slow)
	case n == 7 && w.replays:
		w.replay(false)
	case n == 8 && (w.giveUps || w.reuse):
		client.giveUp()
	case n == 9 && w.reloads:
		w.rule = w.newRule()
		w.log("reload: %+v, %s, %s, %s", w.rule.Retry, w.rule.OnExhausted, w.rule.OnInvalid, w.rule.OnDenied)
	case n == 10 && w.denials:
		w.broker.denied = !w.broker.denied
		w.log("denied: %v", w.broker.denied)
	case n == 11 && w.sleeps:
		w.sleep()
	case n == 12 && w.takeovers:
		w.takeover()
	case n == 13 && w.limitChanges:
		w.changeLimit()
	case n == 14 && w.remakes:
		w.broker.remake()
	case n == 15 && w.idle:
		w.log("idle lanes are forgotten")
		w.excuseForgetting()
		w.sidecar.owner.forgetIdle(w.now)
	case n == 16 && w.pauses:
		w.pause()
	case n == 17 && w.truncations:
		w.truncate()
	case n >= 18 && w.expiries:
		w.log("the broker forgets producers of old records")
		w.broker.expire()
	}
}

func (w *world) changeLimit() {
	w.broker.maxRecords = pick[int32](w, 1, 2, 1000)
	w.log("size limit: %d records", w.broker.maxRecords)
}

// pause stops the sidecar as SIGSTOP does. Its timers and answers wait, while the rest of the world goes on.
func (w *world) pause() {
	d := max(w.upTo(pick(w, 100*time.Millisecond, 3*time.Second)), w.sidecar.thawsAt.Sub(w.now))
	w.log("the sidecar is paused for %v", d)
	w.reached["pause"]++
	w.sidecar.thawsAt = w.now.Add(d)
	for _, c := range w.clients {
		w.after(d, c.send)
	}
}

// truncate is an unclean election: the new leader lacks the log's tail.
func (w *world) truncate() {
	keep := max(0, len(w.broker.log)-1-w.rand.IntN(8))
	w.log("the log is cut from %d batches to %d", len(w.broker.log), keep)
	if keep < len(w.broker.log) {
		w.reached["unclean truncation"]++
	}
	w.broker.erase(keep)
}

// sleep stops the sidecar for so long that the broker forgets every producer, and the services start anew.
func (w *world) sleep() {
	for _, c := range w.clients {
		c.restart()
	}
	w.kill(30 * time.Hour)
	w.broker.expire()
}

func (w *world) kill(downFor time.Duration) {
	w.log("KILL -9")
	w.reached["kill"]++
	w.sidecar.dead = true
	w.idleCaches = append(w.idleCaches, w.sidecar.lanes)
	w.store.crash()
	if w.excuseForgetting() {
		w.reached["more than five in flight across a kill"]++
	}
	for _, c := range w.clients {
		c.hangUp()
		if w.reuseStored && c.habit == reusesSequence {
			w.reuseStoredSequence(c)
		}
	}
	if downFor > 0 {
		w.pass(downFor)
	}
	w.start()
}

// excuseForgetting applies the stated limit that a lane which starts anew can vouch for five batches in flight, as a broker can.
func (w *world) excuseForgetting() (excused bool) {
	w.forgettings++
	for _, c := range w.clients {
		if c.habit != plain && len(c.queue) > delivery.MaxOut {
			excused = true
			for _, b := range c.queue {
				w.recordResent(b)
			}
		}
	}
	return excused
}

// reuseStoredSequence has a client send other records in the place of a batch that was stored and never answered.
func (w *world) reuseStoredSequence(c *simClient) {
	if len(c.queue) == 0 {
		return
	}
	oldest := c.queue[0]
	lane := w.store.lanes[store.LaneKey{Scope: w.broker.scope, ProducerID: c.id, Principal: w.outboxKey().Principal}]
	if slices.ContainsFunc(lane.Recent, func(f store.Fingerprint) bool { return f.Sequence == oldest.sequence }) {
		w.reached["sequence reused across a kill"]++
		c.sequence = oldest.sequence
		c.forgetQueue()
		c.produceBatch(len(oldest.records))
	}
}

// takeover has another sidecar drain the outbox while this one has lost its lease, and then hand back the rest.
func (w *world) takeover() {
	w.log("another sidecar adopts the outbox")
	own := w.sidecar
	for _, c := range w.clients {
		c.paused = true
	}
	own.fenced = true
	w.pass(w.upTo(pick(w, time.Millisecond, 5*time.Second)))
	w.log("the sidecar learns that its lease is lost")
	own.knowsFenced = true
	w.pass(5 * time.Second) // longer than any commit and deadline
	other := w.newSidecar()
	other.owner.Step()
	w.pass(w.upTo(pick(w, 50*time.Millisecond, 2*time.Second)))
	other.dead = true
	w.store.crash()
	w.log("the outbox comes back")
	own.fenced, own.knowsFenced = false, false
	own.listLanes()
	own.owner.OutboxChanged(true)
	for _, c := range w.clients {
		c.paused = false
		c.send()
	}
}

func (w *world) replay(all bool) {
	for _, e := range w.store.sorted() {
		if e.State == store.Dead && !e.InDoubt && (all || w.oneIn(2)) {
			w.reached["replay"]++
			w.log("replay %v", numbersOf(e.Batch))
			m := e.Meta
			m.State, m.Replay = store.Outbox, true
			_ = w.store.apply(&store.Tx{Update: []store.Meta{m}})
		}
	}
	w.sidecar.later(0, func() { w.sidecar.owner.OutboxChanged(false) })
}
