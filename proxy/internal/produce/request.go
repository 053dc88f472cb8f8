package produce

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
)

// Result is the end of a Produce request.
type Result struct {
	Response *kmsg.ProduceResponse // nil: stay silent
	Hangup   bool                  // close the connection, which is all that an acks=0 client can hear
	Throttle time.Duration         // pause reading for this long
}

// request is a Produce request until all of its batches are responded to.
type request struct {
	*kmsg.ProduceRequest
	engine  *Engine
	conn    *Conn
	client  policy.Client
	frame   *wire.Buffer
	arrived time.Time
	pin     *upstream.Pin // made for the first batch that is passed on

	response kmsg.ProduceResponse
	throttle atomic.Int64 // the longest, in nanoseconds
	pending  atomic.Int32
	done     func(Result)
}

// Handle serves one Produce request, and calls done once, on any goroutine. done must not
// block. body lies in frame, on which the engine takes references of its own.
//
// Calls for one connection must not overlap, since their order is the records' order.
// Handle blocks only to learn of a topic that it has not seen.
func (e *Engine) Handle(c *Conn, h wire.RequestHeader, body []byte, frame *wire.Buffer, done func(Result)) {
	decoded, err := wire.DecodeRequest(h, body)
	if err != nil {
		e.log.Warn("closing a connection that sent a malformed request", "remote", c.Remote, "client", h.ClientID, "error", err)
		done(Result{Hangup: true})
		return
	}
	r := &request{
		ProduceRequest: decoded.(*kmsg.ProduceRequest), engine: e, conn: c,
		client: policy.Client{ID: h.ClientID, Principal: c.Principal}, frame: frame, arrived: time.Now(), done: done,
	}
	r.response.Version, r.response.Topics = h.Version, make([]kmsg.ProduceResponseTopic, len(r.Topics))
	r.pending.Store(1)
	for i := range r.Topics {
		in, out := &r.Topics[i], &r.response.Topics[i]
		out.Topic, out.TopicID, out.Partitions = in.Topic, in.TopicID, make([]kmsg.ProduceResponseTopicPartition, len(in.Partitions))
		topic, unknown := r.topic(in)
		for j := range in.Partitions {
			p := part{r, in, &out.Partitions[j]}
			p.out.Default()
			p.out.Partition = in.Partitions[j].Partition
			r.pending.Add(1)
			switch {
			case r.Acks < -1 || r.Acks > 1:
				p.respond(delivery.Failure(kerr.InvalidRequiredAcks.Code, fmt.Sprintf("acks is %d, and must be 0, 1 or -1", r.Acks)))
			case topic == nil || p.out.Partition < 0 || int(p.out.Partition) >= len(topic.Partitions):
				p.turnAway(in.Partitions[j].Records, delivery.Failure(unknown.Code, unknown.Description))
			default:
				p.route(topic, in.Partitions[j].Records)
			}
		}
		// The next topic may have to be asked about, and these must not wait for that.
		if len(in.Partitions) > 1 {
			c.Cluster.Flush()
		}
	}
	r.finishOne()
}

// topic returns the topic, if it is known, and the error for partitions that it lacks.
func (r *request) topic(in *kmsg.ProduceRequestTopic) (*upstream.Topic, *kerr.Error) {
	const firstWithTopicIDs = 13
	cluster, unknown := r.conn.Cluster, kerr.UnknownTopicOrPartition
	t, ok := cluster.Topic(in.Topic)
	if r.Version >= firstWithTopicIDs {
		t, ok = cluster.TopicByID(in.TopicID)
		if !ok {
			unknown = kerr.UnknownTopicID
		}
	}
	for i := 0; ok && i < len(in.Partitions); i++ {
		ok = int(in.Partitions[i].Partition) < len(t.Partitions)
	}
	if ok || in.Topic == "" && in.TopicID == [16]byte{} {
		return t, unknown
	}
	partitions := 0
	for _, p := range in.Partitions {
		partitions = max(partitions, int(p.Partition)+1)
	}
	if owed, ok := r.owedTopic(in.Topic, partitions); ok {
		return owed, unknown
	}
	ctx, cancel := context.WithDeadline(upstream.WithClientID(r.engine.ctx, r.client.ID), r.arrived.Add(askTimeout))
	defer cancel()
	fresh, err := cluster.Resolve(ctx, in.Topic, in.TopicID)
	if refusal, refused := errors.AsType[*kerr.Error](err); refused {
		return nil, refusal
	}
	if err != nil {
		return t, unknown
	}
	return fresh, kerr.UnknownTopicOrPartition
}

func (r *request) slowDown(pause time.Duration) {
	for old := r.throttle.Load(); int64(pause) > old && !r.throttle.CompareAndSwap(old, int64(pause)); {
		old = r.throttle.Load()
	}
}

func (r *request) finishOne() {
	if r.pending.Add(-1) > 0 {
		return
	}
	r.engine.metrics.duration.Observe(time.Since(r.arrived).Seconds())
	result := Result{Throttle: time.Duration(r.throttle.Load())}
	if r.Acks != 0 {
		r.response.ThrottleMillis = int32(result.Throttle.Milliseconds())
		result.Response = &r.response
	} else {
		result.Hangup = r.reportSilentFailure()
	}
	r.done(result)
}

// reportSilentFailure logs the first error of an acks=0 request, since its client will never see it.
func (r *request) reportSilentFailure() (failed bool) {
	for _, t := range r.response.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode != 0 {
				r.engine.log.Warn("disconnecting an acks=0 client, since its write failed",
					"remote", r.conn.Remote, "client", r.client.ID, "topic", t.Topic, "partition", p.Partition, "error", describe(&p))
				return true
			}
		}
	}
	return false
}
