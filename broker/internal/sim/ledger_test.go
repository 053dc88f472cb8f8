package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/wire"
)

// weakProducer stands for those that are not idempotent.
const weakProducer = 0

// history is what clients have been told about one partition, which must stay true.
type history struct {
	partition  int32
	values     map[int64]string // acknowledged or consumed, by offset
	offsets    map[string]int64
	end        int64 // past the last of those
	checkedEnd int64
	deleted    int64 // below it records may be gone, because somebody asked for that

	latest      int64 // the highest "latest" that a leader has told
	latestEpoch int32
	consumed    int64
	producers   []*producer
}

// producer is an idempotent producer with one batch in flight, which it sends until it is acknowledged.
type producer struct {
	id       int64
	sequence int32
	values   []string
	attempts []attempt
	acked    int
}

type attempt struct {
	write    *replica.Write
	sequence int32
}

func (p *producer) value(sequence int32) string { return fmt.Sprintf("%d/%d", p.id, sequence) }

func batchOf(now time.Time, values ...string) wire.Batch {
	records := make([]wire.Record, len(values))
	for i, v := range values {
		records[i] = wire.Record{Timestamp: now.UnixMilli(), Value: []byte(v)}
	}
	return wire.NewBatch(wire.CodecNone, records)
}

func name(partition int32) replica.TopicPartition {
	return replica.TopicPartition{Topic: topic, Partition: partition}
}

func (s *simulation) produce(h *history, p *producer, n *node) {
	if p.values == nil {
		for i := range 1 + s.rng.Int32N(3) {
			p.values = append(p.values, p.value(p.sequence+i))
		}
	}
	batch := batchOf(s.now, p.values...)
	batch.Stamp(p.id, 0, p.sequence)
	write, err := n.manager.Produce(&replica.ProduceRequest{TopicPartition: name(h.partition), Records: batch, AcksAll: true, Timeout: 2 * time.Second})
	s.note("produce %v to partition %d on %d: %v", p.values, h.partition, n.id, err)
	if err == nil {
		p.attempts = append(p.attempts, attempt{write, p.sequence})
	} else if placed := s.placed(h.partition); replica.Code(err) == kerr.OutOfOrderSequenceNumber.Code && s.leadsNow(n, h.partition) {
		s.fail("leader %d at epoch %d refuses sequence %d of producer %d", n.id, placed.LeaderEpoch, p.sequence, p.id)
	}
}

// produceWeakly writes with acks=1. Such a record may be lost, but not once a consumer has seen it.
func (s *simulation) produceWeakly(h *history, n *node) {
	s.ids++
	value := fmt.Sprintf("%d/%d", weakProducer, s.ids)
	_, err := n.manager.Produce(&replica.ProduceRequest{TopicPartition: name(h.partition), Records: batchOf(s.now, value), Timeout: time.Second})
	s.note("produce %s weakly to partition %d on %d: %v", value, h.partition, n.id, err)
}

// checkCandidates demands that every replica which the controller may elect without asking reaches as far as
// clients have been told, so that a fault shows at once and not only if that replica is then elected.
func (s *simulation) checkCandidates(h *history) {
	placed := s.placed(h.partition)
	for _, id := range slices.Concat(placed.ISR, placed.Eligible) {
		n := s.node(id)
		if !n.registered() || s.image.Brokers[id].Epoch != n.epoch {
			continue // the controller has yet to hear that this run is over
		}
		if end := n.manager.LogEnds([]meta.PartitionID{s.partitionID(h.partition)})[0].End; end < h.end {
			s.fail("broker %d may be elected for partition %d with %d of %d committed records", id, h.partition, end, h.end)
		}
		if s.synced && s.rng.IntN(40) == 0 {
			s.checkHolds(h, &node{cluster: s.cluster, id: id, fs: n.fs.AfterPowerLoss(nil)})
		}
	}
}

// leadsNow reports whether n has taken up the leadership that the controller last gave out.
func (s *simulation) leadsNow(n *node, partition int32) bool {
	placed := s.placed(partition)
	if placed.Leader != n.id || !n.serving() || s.image.Brokers[n.id].Epoch != n.epoch {
		return false
	}
	known := n.heard.Topics[topic].Partition(partition)
	return known != nil && known.LeaderEpoch == placed.LeaderEpoch
}

// collectAcks takes every answer that is ready, also those to attempts that the producer has given up on.
func (s *simulation) collectAcks(h *history, p *producer) {
	p.attempts = slices.DeleteFunc(p.attempts, func(a attempt) bool {
		if !a.write.Finished() {
			return false
		}
		if a.write.Wait(s.t.Context()) != nil {
			return true
		}
		s.note("acknowledged %s at %d of partition %d", p.value(a.sequence), a.write.BaseOffset, h.partition)
		for offset := a.write.BaseOffset; offset <= a.write.LastOffset; offset++ {
			s.learn(h, offset, p.value(a.sequence+int32(offset-a.write.BaseOffset)))
		}
		if a.sequence == p.sequence {
			p.sequence, p.values, p.acked = p.sequence+int32(len(p.values)), nil, p.acked+1
		}
		return true
	})
}

func (s *simulation) learn(h *history, offset int64, value string) {
	if known, ok := h.values[offset]; ok && known != value {
		s.fail("offset %d of partition %d was %s and is now %s", offset, h.partition, known, value)
	}
	if known, ok := h.offsets[value]; ok && known != offset {
		s.fail("%s is at offsets %d and %d of partition %d", value, known, offset, h.partition)
	}
	h.values[offset], h.offsets[value], h.end = value, offset, max(h.end, offset+1)
}

func (s *simulation) consume(h *history, n *node) {
	from := max(h.consumed, h.deleted)
	_, records := n.consume(h.partition, from, replica.AnyEpoch)
	for _, r := range records {
		if r.offset > from {
			s.fail("a consumer of partition %d on %d skips from %d to %d", h.partition, n.id, from, r.offset)
		}
		s.learn(h, r.offset, r.value)
		from = max(from, r.offset+1)
	}
	h.consumed = from

	latest, err := n.manager.ListOffset(name(h.partition), replica.AnyEpoch, replica.Latest, false)
	if err != nil || latest.LeaderEpoch < h.latestEpoch {
		return
	}
	if latest.Offset < h.latest {
		s.fail("the latest offset of partition %d went back from %d to %d on %d", h.partition, h.latest, latest.Offset, n.id)
	}
	h.latest, h.latestEpoch = latest.Offset, latest.LeaderEpoch
}

// deleteRecords leaves each producer's last batch, by which a new replica knows a resend.
func (s *simulation) deleteRecords(h *history, n *node) {
	offset := h.consumed
	for _, p := range h.producers {
		offset = min(offset, h.offsets[p.value(p.sequence-1)])
	}
	h.deleted = max(h.deleted, offset) // even a refusal may have taken effect
	_, err := n.manager.DeleteRecords(name(h.partition), offset, time.Second)
	s.note("delete below %d of partition %d on %d: %v", offset, h.partition, n.id, err)
}

// checkHolds demands that a replica has all that clients were told of, and returns the records it should have.
func (s *simulation) checkHolds(h *history, n *node) []record {
	records := slices.DeleteFunc(n.stored(h.partition), func(r record) bool { return r.offset < h.deleted })
	for offset := h.deleted; offset < h.end; offset++ {
		i := offset - h.deleted
		if i >= int64(len(records)) || records[i].offset != offset {
			s.fail("broker %d lacks offset %d of partition %d, which is committed up to %d", n.id, offset, h.partition, h.end)
		}
		s.learn(h, offset, records[i].value)
	}
	return records
}

// checkFinal demands equal replicas, and in them each producer's records once and in order.
func (s *simulation) checkFinal(h *history) {
	placed := s.placed(h.partition)
	want := s.checkHolds(h, s.node(placed.Leader))
	for _, n := range s.nodes {
		if !slices.Contains(placed.Replicas, n.id) {
			if len(n.stored(h.partition)) > 0 {
				s.fail("broker %d keeps records of partition %d, which has moved away", n.id, h.partition)
			}
		} else if got := s.checkHolds(h, n); !slices.Equal(got, want) {
			s.fail("partition %d differs:\nleader %d: %v\nbroker %d: %v", h.partition, placed.Leader, want, n.id, got)
		}
	}
	next := map[int64]int32{}
	for _, r := range want {
		var id int64
		var sequence int32
		if _, err := fmt.Sscanf(r.value, "%d/%d", &id, &sequence); err != nil {
			s.fail("nobody sent %q", r.value)
		}
		if expected, seen := next[id]; id != weakProducer && sequence != expected && (seen || h.deleted == 0) {
			s.fail("partition %d has %s at %d where sequence %d is due", h.partition, r.value, r.offset, expected)
		}
		next[id] = sequence + 1
	}
}
