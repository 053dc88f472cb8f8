package produce

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/admission"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// leastTimeout is how long the store may take, however short a request's time-out is.
	leastTimeout = time.Second
	// usualTimeout is how long a client is taken to wait if its request gives no time-out.
	usualTimeout = 30 * time.Second
)

// maxClaimedRecords is more than the largest frame holds uncompressed. It keeps the batches that
// are out from wrapping a lane's sequence, where the broker would take a new batch for an old one.
const maxClaimedRecords = 1 << 24

// unruled paces a lane whose rule has gone. It takes nothing into custody but what a switch leaves in doubt.
var unruled = func() *policy.Rule {
	rule := policy.DefaultRule("")
	rule.OnExhausted = policy.RetryLater
	return rule
}()

// part is one partition's batch within a request.
type part struct {
	*request
	in  *kmsg.ProduceRequestTopic
	out *kmsg.ProduceResponseTopicPartition
}

// amongOthers reports whether the request has more batches for the topic. They leave together, once all are routed.
func (p part) amongOthers() bool { return len(p.in.Partitions) > 1 }

func (p part) respond(o delivery.Outcome) {
	p.out.ErrorCode, p.out.BaseOffset, p.out.LogAppendTime, p.out.LogStartOffset = o.Code, o.Offset, o.AppendTime, o.LogStart
	if o.Code != 0 {
		p.out.ErrorMessage = new(o.Message[:min(len(o.Message), store.MaxErrorBytes)])
		for _, index := range o.BadRecords {
			p.out.ErrorRecords = append(p.out.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: index})
		}
	}
	p.finishOne()
}

// route sends a batch to its lane or, if no rule applies, straight on.
func (p part) route(topic *upstream.Topic, records []byte) {
	e := p.engine
	if standby.IsFleetTopic(topic.Name) { // under the sidecar's credential, any client could move the fleet
		p.respond(delivery.Failure(kerr.InvalidTopicException.Code, "only sidecars write to "+topic.Name+"; use 'weir failover'"))
		return
	}
	if p.Version < firstProduceWithBatches && wire.IsMessageSet(records) {
		records = p.convert(topic, records)
		if records == nil {
			return
		}
	}
	batch, code, err := checkBatch(records)
	if err != nil {
		e.log.Warn("refusing a malformed batch", "remote", p.conn.Remote, "client", p.client.ID, "topic", topic.Name, "error", err)
		e.metrics.malformed.Inc()
		p.turnAway(records, delivery.Failure(code, err.Error()))
		return
	}
	verdict := p.admit(topic, batch)
	if verdict.Rule != nil && p.conn.Owner != "" {
		verdict.Rule = verdict.Rule.ForOwnCredential()
	}
	p.slowDown(verdict.Throttle)
	where := store.OutboxKey{Partition: store.Partition{Topic: topic.Name, Index: p.out.Partition}, Principal: p.conn.Owner}
	if verdict.Rule != nil {
		p.conn.usedRule()
	} else if !batch.Idempotent() {
		p.awaitLeader(topic.Name)
	}
	if verdict.Rule == nil && !batch.Transactional() {
		topic = p.awaitSwitch(topic)
		if topic == nil {
			p.turnAway(records, heldTooLong)
			return
		}
	}
	notYet := p.limitCustody(topic, &verdict)
	if notYet == nil && verdict.Rule != nil {
		notYet = p.awaitEarlierSpool(where.Partition)
	}
	switch {
	case staysWithClient(&verdict) && !p.overtakes(batch):
		e.log.Warn("a batch gets a retriable error", "topic", topic.Name, "client", p.client.ID, "error", verdict.Unchecked)
		p.turnAway(records, delivery.TryAgain(verdict.Unchecked.Error()))
	case staysWithClient(&verdict):
		p.respond(delivery.EarlierFirst)
	case batch.Transactional():
		p.routeTransactional(topic, batch, &verdict)
	case verdict.Rule == nil && p.passesOn(where, topic, batch):
		p.passOn(topic, records, p.Acks, int(batch.Count()))
	case p.overtakes(batch):
		p.respond(delivery.EarlierFirst)
	case notYet != nil:
		e.log.Warn("a batch gets a retriable error", "topic", topic.Name, "principal", p.client.Principal, "error", notYet)
		p.turnAway(records, delivery.TryAgain(notYet.Error()))
	case verdict.Refusal != nil && !batch.Idempotent():
		p.respond(delivery.Failure(verdict.Refusal.Code, verdict.Refusal.Message))
	default:
		why, unruledState := shuttingDown, verdict.Rule == nil && p.conn.State != nil && p.mayBeState(topic)
		e.with(store.Backlog{Partition: where.Partition, Principal: where.Principal}, func(h *host) {
			// Asked under the owner's lock, so that an owner which starts over cannot be reached before it knows its outbox.
			why = ""
			if batch.Idempotent() && !e.loaded.Load() && !e.lanes.WasIssued(batch.ProducerID()) {
				why = "the sidecar cannot read its store yet, which may know this producer"
			} else {
				h.queueing = p.amongOthers()
				h.owner.Submit(p.submission(h, batch, &verdict, unruledState))
				h.queueing = false
			}
		})
		if why != "" {
			p.turnAway(records, delivery.TryAgain(why))
		}
	}
}

// checkBatch makes those of a broker's checks that need no look inside, so that custody is never taken of garbage.
func checkBatch(records []byte) (b wire.Batch, code int16, err error) {
	b, rest, err := wire.ParseBatch(records)
	if err == nil {
		err = b.CheckCRC()
	}
	switch {
	case errors.Is(err, wire.ErrShortBatch) || errors.Is(err, wire.ErrBatchMagic):
	case err != nil:
		return nil, kerr.CorruptMessage.Code, err
	case len(rest) > 0:
		err = errors.New("a partition's records must be exactly one batch")
	case b.Control():
		err = errors.New("clients may not write control batches")
	case b.Count() <= 0 || b.Count() != b.LastOffsetDelta()+1:
		err = errors.New("the batch's record count and last offset disagree")
	case b.Count() > maxClaimedRecords:
		err = fmt.Errorf("the batch claims %d records, and the limit is %d; send smaller batches", b.Count(), maxClaimedRecords)
	case b.BaseOffset() != 0:
		err = errors.New("the batch's base offset is not 0")
	case b.Idempotent() && (b.BaseSequence() < 0 || b.ProducerEpoch() < 0):
		err = errors.New("the batch has a producer ID, and a negative sequence or epoch")
	case b.Codec() > wire.CodecZstd:
		err = errors.New("the batch has an unknown compression codec")
	}
	return b, kerr.InvalidRecord.Code, err
}

// diverts reports whether a batch with no rule still needs its lane. It may wait for the lane's record, and the
// connection's later batches wait with it. If that cannot be read, the lane is the safe way.
func (e *Engine) diverts(where store.OutboxKey, scope store.Scope, b wire.Batch, arrived time.Time) bool {
	if !b.Idempotent() {
		return false
	}
	if upstream.IssuedLocally(b.ProducerID()) {
		return true
	}
	key := store.LaneKey{Partition: where.Partition, Scope: scope, ProducerID: b.ProducerID(), Principal: where.Principal}
	diverted, known := e.askOwner(key, b)
	if known {
		return diverted
	}
	// A sidecar that started without its store must not fail the clients that no rule covers.
	if e.lanes.neverReached() {
		return false
	}
	if time.Since(arrived) > fallbackAfter {
		// These reads come one after another, and a request may name any number of partitions.
		listed, canFallBack := e.lanes.Fallback(key)
		if !canFallBack {
			return true
		}
		e.lanes.Read(key, listed, time.Now())
	} else if _, err := e.lanes.read(e.ctx, key); err != nil {
		return !e.lanes.neverReached()
	}
	diverted, _ = e.askOwner(key, b)
	return diverted
}

// askOwner is Owner.Diverts, but starts no owner for a producer without a record.
func (e *Engine) askOwner(key store.LaneKey, b wire.Batch) (diverted, known bool) {
	if e.find(store.OutboxKey{Partition: key.Partition, Principal: key.Principal}) == nil {
		if record, known := e.lanes.Get(key, time.Now()); record == nil {
			return !known, known
		}
	}
	e.with(store.Backlog{Partition: key.Partition, Principal: key.Principal}, func(h *host) { diverted, known = h.owner.Diverts(b) })
	return diverted, known
}

func (p part) submission(h *host, batch wire.Batch, v *admission.Verdict, unruledState bool) *delivery.Submission {
	p.frame.Retain()
	s := &delivery.Submission{
		Batch: batch, Buffer: p.frame, Client: p.client.ID, Principal: p.client.Principal, Rule: v.Rule, Acks: v.Acks,
		MessageIDs: v.MessageIDs, Arrived: p.arrived,
		Callback: func(o delivery.Outcome) {
			p.slowDown(h.throttle.left(p.client.ID))
			p.respond(o)
		},
	}
	if !batch.Idempotent() {
		s.BatchLimit = h.cluster().KnownBatchLimit(h.partition.Topic)
	}
	s.Upgraded = v.Acks == -1 && p.Acks != -1
	if v.Rule == nil {
		s.Rule, s.Acks, s.Unruled = unruled, -1, true
	}
	if h.switchover != nil {
		s.NoCustody = unruledState || mayHold(h.cluster(), h.left(), h.partition.Topic) != nil
		if v.Rule == nil {
			p.recallDoubt(h, s)
		}
	}
	if v.Refusal != nil {
		s.Refusal = new(delivery.Refusal(v.Refusal.Code, v.Refusal.Message))
	}
	if v.Unchecked != nil {
		s.Unchecked = v.Unchecked.Error()
	}
	for _, invalid := range v.Invalid {
		s.Invalid = append(s.Invalid, delivery.Fault(invalid))
	}
	s.LeaveBy, s.RespondBy, s.Unheard = delivery.Never, delivery.Never, p.Acks == 0
	if !s.Unheard {
		timeout := time.Duration(p.TimeoutMillis) * time.Millisecond
		if timeout <= 0 {
			timeout = usualTimeout
		}
		// It leaves early enough to be stored and acknowledged before the client gives up.
		s.LeaveBy, s.RespondBy = p.arrived.Add(timeout-min(timeout/5, time.Second)), p.arrived.Add(max(timeout, leastTimeout))
	}
	return s
}

// passOn makes one attempt at the client's own version, and relays the response.
func (p part) passOn(topic *upstream.Topic, records []byte, acks int16, count int) {
	p.frame.Retain()
	if p.pin == nil {
		p.pin = &upstream.Pin{Version: p.Version, TransactionalID: p.TransactionID, Abandoned: &p.conn.Abandoned}
	}
	var ended func(*upstream.ProduceResult)
	if p.conn.State != nil {
		ended = p.watchPassing(topic, records)
	}
	p.sendPassed(topic, records, acks, count, ended)
}

func (p part) sendPassed(topic *upstream.Topic, records []byte, acks int16, count int, ended func(*upstream.ProduceResult)) {
	send(p.conn.Cluster, p.amongOthers(), &upstream.ProduceCall{
		Topic: topic, Partition: p.out.Partition, Acks: acks, Timeout: time.Duration(p.TimeoutMillis) * time.Millisecond,
		Body: records, Pin: p.pin, ClientID: p.client.ID,
		OwnProducer: !wire.IsMessageSet(records) && wire.Batch(records).Idempotent(),
		Done: func(result upstream.ProduceResult) {
			if ended != nil {
				ended(&result)
			}
			p.frame.Release()
			p.slowDown(result.Throttle)
			if result.Err != nil {
				p.respond(outcomeOf(&result))
				return
			}
			// The hint of a new leader is left out, since it would need the leader's address.
			response := &result.Response
			p.out.ErrorCode, p.out.ErrorMessage, p.out.ErrorRecords = response.ErrorCode, response.ErrorMessage, response.ErrorRecords
			p.out.BaseOffset, p.out.LogAppendTime, p.out.LogStartOffset = response.BaseOffset, response.LogAppendTime, response.LogStartOffset
			if response.ErrorCode == 0 {
				p.engine.metrics.count(p.engine.metrics.delivered, "", topic.Name, "unchanged", count)
			}
			p.finishOne()
		},
	})
}
