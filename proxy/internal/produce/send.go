package produce

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// askTimeout bounds a small request to the cluster.
const askTimeout = 3 * time.Second

var (
	errRemade = errors.New("the topic has been made again")
	// errOtherCluster clears no doubt: the cluster that the sidecar has left may still have what was sent to it.
	errOtherCluster = errors.New("the sidecar has moved to another cluster")
)

func scopeOf(t *upstream.Topic) store.Scope {
	return store.Scope{ClusterID: t.ClusterID, TopicID: t.ID}
}

func (h *host) Scope() store.Scope {
	if t, ok := h.cluster().Topic(h.partition.Topic); ok && scopeOf(t) != h.scope {
		h.scope, h.knownEnd = scopeOf(t), 0
	}
	return h.scope
}

// throttle is the last pause that a broker asked of a client in a response for this partition. The client hears of it
// with its next response, also if the outbox met it.
type throttle struct {
	client string
	until  time.Time
}

func (t *throttle) left(client string) time.Duration {
	if t.until.IsZero() || t.client != client {
		return 0
	}
	return time.Until(t.until)
}

func (h *host) Queue() delivery.Queue {
	return delivery.Queue(h.cluster().Progress(h.partition.Topic, h.partition.Index))
}

func (h *host) KnownEnd() int64 { return h.knownEnd }

func (h *host) Retention() time.Duration { return h.cluster().KnownRetention(h.partition.Topic) }

// topicFor returns the remembered topic if it has this partition and, unless scope is nil, that scope.
func (h *host) topicFor(scope *store.Scope) (*upstream.Topic, bool) {
	t, ok := h.cluster().Topic(h.partition.Topic)
	return t, ok && int(h.partition.Index) < len(t.Partitions) && (scope == nil || scopeOf(t) == *scope)
}

// resolve asks the cluster for the topic. It returns errRemade only on the cluster's
// own word, since that clears all doubt about what was sent within scope.
func (h *host) resolve(ctx context.Context, scope *store.Scope) (*upstream.Topic, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	t, err := h.cluster().Resolve(ctx, h.partition.Topic, [16]byte{})
	switch {
	case err != nil:
		return nil, err
	case scope != nil && t.ClusterID != scope.ClusterID:
		return nil, errOtherCluster
	case scope != nil && scopeOf(t) != *scope:
		if !outlived(askEveryBroker(ctx, h.cluster(), h.partition.Topic), scope.TopicID) {
			return nil, errBrokersDisagree
		}
		return nil, errRemade
	case int(h.partition.Index) >= len(t.Partitions):
		return nil, kerr.UnknownTopicOrPartition
	}
	return t, nil
}

// unsent is the outcome of an attempt that err kept from leaving.
func unsent(err error) delivery.Outcome {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok && delivery.Classify(refusal.Code) == delivery.Denied {
		return delivery.Failure(refusal.Code, err.Error())
	}
	if errors.Is(err, errOtherCluster) { // which is what that cluster would say, if producer IDs did not repeat
		return delivery.Failure(kerr.UnknownProducerID.Code, err.Error())
	}
	o := delivery.NotSent(err.Error())
	o.Slow = errors.Is(err, context.DeadlineExceeded) || errors.Is(err, upstream.ErrOverdue)
	if errors.Is(err, errRemade) {
		o.Kind = delivery.Remade
	}
	return o
}

func (h *host) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	a.Buffer.Retain()
	if t, ok := h.topicFor(&a.Identity.Scope); ok {
		h.produce(t, &a, done)
		return
	}
	h.resolveAndSend(a, done)
}

func (h *host) resolveAndSend(a delivery.Attempt, done func(delivery.Outcome)) {
	h.background(h.untilSwitch(func(ctx context.Context) func() {
		t, err := h.resolve(upstream.WithClientID(ctx, a.Client), &a.Identity.Scope)
		if err == nil {
			return func() { h.produce(t, &a, done) }
		}
		a.Buffer.Release()
		return func() { done(unsent(err)) }
	}))
}

// call is an attempt on its way. Only the header is copied, to be stamped.
type call struct {
	upstream.ProduceCall
	head [wire.BatchHeaderSize]byte
}

func (h *host) produce(t *upstream.Topic, a *delivery.Attempt, done func(delivery.Outcome)) {
	c := &call{head: [wire.BatchHeaderSize]byte(a.Batch)}
	head, id, batch, buffer := wire.Batch(c.head[:]), &a.Identity, a.Batch, a.Buffer
	if head.ProducerID() != id.Producer.ID || head.ProducerEpoch() != id.Producer.Epoch || head.BaseSequence() != id.Sequence {
		head.Stamp(id.Producer.ID, id.Producer.Epoch, id.Sequence)
	}
	c.ProduceCall = upstream.ProduceCall{
		Topic: t, Partition: h.partition.Index, Acks: a.Acks, Timeout: a.Timeout, ClientID: a.Client,
		Head: head, Body: a.Batch[wire.BatchHeaderSize:], OwnProducer: batch.ProducerID() == id.Producer.ID,
		Done: func(result upstream.ProduceResult) {
			o := blameBatch(outcomeOf(&result), batch)
			buffer.Release()
			h.run(func() {
				if o.Kind == delivery.Delivered && o.Offset >= 0 && scopeOf(t) == h.scope {
					h.knownEnd = o.Offset + int64(head.Count())
				}
				if result.Throttle > 0 {
					h.throttle = throttle{c.ClientID, time.Now().Add(result.Throttle)}
				}
				done(o)
			})
		},
	}
	send(h.cluster(), h.queueing, &c.ProduceCall)
}

func send(cluster *upstream.Cluster, queueing bool, call *upstream.ProduceCall) {
	if queueing {
		cluster.Queue(call)
	} else {
		cluster.Produce(call)
	}
}

func outcomeOf(result *upstream.ProduceResult) delivery.Outcome {
	response := &result.Response
	switch kind := delivery.Classify(response.ErrorCode); {
	case result.Err != nil:
		o := delivery.NotSent(result.Err.Error())
		if result.Sent {
			o = delivery.TryAgain(result.Err.Error())
		}
		o.Slow = errors.Is(result.Err, upstream.ErrOverdue)
		o.Redirected = result.Redirected
		return o
	case kind != delivery.Delivered:
		o := delivery.Response(response.ErrorCode, describe(response))
		o.Redirected = result.Redirected
		for _, bad := range response.ErrorRecords {
			o.BadRecords = append(o.BadRecords, bad.RelativeOffset)
		}
		return o
	case response.ErrorCode != 0 || response.BaseOffset < 0:
		return delivery.Success(delivery.NoOffset)
	}
	return delivery.Outcome{Kind: delivery.Delivered, Offset: response.BaseOffset, AppendTime: response.LogAppendTime, LogStart: response.LogStartOffset}
}

// blameBatch tells a batch that does not decompress from a broker in trouble. Kafka responds to
// both with UNKNOWN_SERVER_ERROR, and retrying the first would block its outbox for ever.
func blameBatch(o delivery.Outcome, b wire.Batch) delivery.Outcome {
	if o.Code != kerr.UnknownServerError.Code {
		return o
	}
	if err := b.EachRecord(wire.MaxDecompressed, func(*wire.Record) error { return nil }); errors.Is(err, wire.ErrBadRecord) {
		return delivery.Failure(kerr.InvalidRecord.Code, "the broker cannot read the batch: "+err.Error())
	}
	return o
}

// describe names a broker's error, with the broker's own words if it gave any.
func describe(response *kmsg.ProduceResponseTopicPartition) string {
	err := kerr.TypedErrorForCode(response.ErrorCode)
	switch {
	case len(response.ErrorRecords) > 0 && response.ErrorRecords[0].ErrorMessage != nil:
		return err.Message + ": " + *response.ErrorRecords[0].ErrorMessage
	case response.ErrorMessage != nil && *response.ErrorMessage != "":
		return err.Message + ": " + *response.ErrorMessage
	}
	return err.Error()
}

func (h *host) NewProducer(client string, done func(store.Producer, delivery.Outcome)) {
	cluster := h.cluster()
	h.queue(&h.engine.producerIDs, h.untilSwitch(func(ctx context.Context) func() {
		ctx = upstream.WithClientID(ctx, client)
		var producer store.Producer
		var err error
		if _, ok := h.topicFor(nil); !ok {
			_, err = h.resolve(ctx, nil)
		}
		if err == nil {
			ctx, cancel := context.WithTimeout(ctx, usualTimeout)
			defer cancel()
			producer.ID, producer.Epoch, err = cluster.NewProducerID(ctx)
			err = h.blameTopic(ctx, err)
		}
		if err != nil {
			return func() { done(producer, unsent(err)) }
		}
		return func() { done(producer, delivery.Success(0)) }
	}))
}
