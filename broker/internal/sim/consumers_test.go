package sim

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/test/history"
)

// reader is a read_committed consumer.
type reader struct {
	generation int
	next       int64
}

// consume reads all that is committed, whatever its transaction, and asks for the latest offset.
func (s *simulation) consume(h *ledger, n *node) {
	from := max(h.consumed, h.deleted)
	response, records := n.consume(h.partition, from, replica.AnyEpoch)
	for _, r := range records {
		if r.offset > from && !s.compacted {
			s.fail("a consumer of partition %d on %d skips from %d to %d", h.partition, n.id, from, r.offset)
		}
		s.learn(h, r.offset, s.identify(r))
		from = max(from, r.offset+1)
	}
	h.consumed = max(from, endOf(response.RecordBatches))

	latest, err := n.manager.ListOffset(name(h.partition), replica.AnyEpoch, replica.Latest, false)
	if err != nil || latest.LeaderEpoch < h.latestEpoch {
		return
	}
	if latest.Offset < h.latest {
		s.fail("the latest offset of partition %d went back from %d to %d on %d", h.partition, h.latest, latest.Offset, n.id)
	}
	h.latest, h.latestEpoch = latest.Offset, latest.LeaderEpoch
}

func (s *simulation) read(h *ledger, n *node) {
	records, next := s.readCommitted(h, n, max(h.reader.next, h.deleted))
	actor := fmt.Sprint("reader ", h.reader.generation)
	for _, r := range records {
		s.observe(history.Event{Kind: history.Read, Actor: actor, Partition: h.partition, Offset: r.offset, Value: r.value})
	}
	h.reader.next = next
}

// rewind replaces the reader by one that begins at the start, where compaction has been at work.
func (s *simulation) rewind(h *ledger, _ *node) {
	h.reader = reader{generation: h.reader.generation + 1}
}

// readCommitted makes one fetch, and returns what a client would hand to its service.
func (s *simulation) readCommitted(h *ledger, n *node, from int64) (records []record, next int64) {
	request := consumerFetch(readCommitted, h.partition, from, replica.AnyEpoch)
	request.Rack = rackOf(n.id) // so that a follower serves too
	c := n.beginFetch(request)
	defer c.session.Close()
	response, fetched := c.fetched()
	skipping := map[int64]bool{}
	for _, r := range fetched {
		response.AbortedTransactions = slices.DeleteFunc(response.AbortedTransactions, func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			if a.FirstOffset <= r.offset {
				skipping[a.ProducerID] = true
			}
			return a.FirstOffset <= r.offset
		})
		found := s.identify(r)
		s.learn(h, r.offset, found)
		switch {
		case r.marker && r.value == "abort":
			delete(skipping, r.producer)
		case r.marker || r.offset < from || skipping[r.producer]:
		case !found.counts():
			s.fail("a read_committed consumer of partition %d on %d gets %s at %d, which is not committed", h.partition, n.id, r.value, r.offset)
		default:
			records = append(records, r)
		}
	}
	return records, max(from, endOf(response.RecordBatches))
}

// readAll demands that a leader gives a read_committed consumer all that counts, with no transaction in its way.
func (s *simulation) readAll(h *ledger, leader *node) (all []record) {
	for from, end := h.deleted, leader.logEnd(h.partition).End; from < end; {
		records, next := s.readCommitted(h, leader, from)
		if next == from {
			s.fail("a read_committed consumer of partition %d on %d is stuck at %d of %d", h.partition, leader.id, from, end)
		}
		all, from = append(all, records...), next
	}
	seen := make([]bool, h.end())
	last := map[string]int64{}
	for _, r := range all {
		seen[r.offset], last[s.sent[r.value].key] = true, r.offset
	}
	for offset, dispensable := range s.dispensable(h) {
		r := h.known[offset]
		if !r.counts() || seen[offset] || int64(offset) < h.deleted {
			continue
		}
		if !dispensable {
			s.fail("a read_committed consumer of partition %d on %d misses %s at %d", h.partition, leader.id, r.name, offset)
		}
		if at, present := last[r.key]; present && at < r.offset {
			s.fail("on %d the key %s of partition %d is back at its value from offset %d, before %s", leader.id, r.key, h.partition, at, r.name)
		}
	}
	return all
}
