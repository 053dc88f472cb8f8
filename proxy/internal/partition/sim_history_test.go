package partition

import (
	"fmt"
	"strconv"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/test/history"
)

func (w *world) add(e history.Event, number int) {
	e.At, e.Topic, e.Value = w.now.Sub(simStart), "topic", strconv.Itoa(number)
	w.history = append(w.history, e)
}

func (w *world) record(kind history.Kind, numbers ...int) {
	for _, n := range numbers {
		w.add(history.Event{Kind: kind}, n)
	}
}

// recordSend takes a client that has started anew for another producer.
func (w *world) recordSend(c *simClient, r *simRecord) {
	actor := fmt.Sprintf("client %d, start %d", c.number, c.starts)
	w.add(history.Event{Kind: history.Send, Actor: actor, MessageID: strconv.Itoa(r.message)}, r.number)
}

// recordAnswer takes the outcome of a batch in which r has this index.
func (w *world) recordAnswer(r *simRecord, o delivery.Outcome, index int) {
	switch {
	case o.Kind == delivery.Delivered:
		w.add(history.Event{Kind: history.Ack, Offset: o.Offset + int64(index)}, r.number)
	case !o.Kind.Retriable() && !r.mayBeWritten:
		w.add(history.Event{Kind: history.Fail, Error: o.Message}, r.number)
	}
}

// recordResent puts a batch outside the promise against duplicates. Each caller names the stated limit that does so.
func (w *world) recordResent(b *clientBatch) {
	for _, r := range b.records {
		r.mayBeWritten = true
		w.record(history.Resent, r.number)
	}
}

// check ends the history and has it judged. By now everything but letters in doubt has been replayed.
func (w *world) check() {
	for _, e := range w.store.sorted() {
		switch numbers := numbersOf(e.Batch); {
		case e.State == store.Replayed:
		case !e.InDoubt:
			w.fail("records %v are still in the store", numbers)
		case !w.unreadable:
			w.fail("records %v are in doubt, though the log could have told", numbers)
		default:
			w.record(history.Stored, numbers...)
		}
	}
	for _, b := range w.broker.log {
		for i, n := range numbersOf(b) {
			w.add(history.Event{Kind: history.Logged, Offset: b.BaseOffset() + int64(i)}, n)
		}
	}
	for _, breach := range history.Check(w.history) {
		w.fail("%v", breach)
	}
	w.checkOrderAcrossProducers()
}
