package produce

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
)

const requestLimitConfig = "socket.request.max.bytes"

// SendIsolated makes one such attempt at a broker at a time, since each takes two connections. A link that
// fails gives every partition a batch to suspect, so only one that has been singled out before waits for its turn.
func (h *host) SendIsolated(a delivery.Attempt, done func(o delivery.Outcome, singledOut bool)) {
	leader, turns := upstream.NoLeader, h.engine.isolatedAttempts
	t, ok := h.topicFor(&a.Identity.Scope)
	if ok {
		leader = t.Partitions[h.partition.Index].Leader
	}
	waits := h.singledOut
	if leader == upstream.NoLeader || !waits && !turns.takeIfFree(leader) {
		h.Send(a, func(o delivery.Outcome) { done(o, false) })
		return
	}
	batch := slices.Clone(a.Batch)
	batch.Stamp(a.Identity.Producer.ID, a.Identity.Producer.Epoch, a.Identity.Sequence)
	attempt := isolatedAttempt{cluster: h.cluster(), topic: t, index: h.partition.Index, timeout: a.Timeout}
	h.background(h.untilSwitch(func(ctx context.Context) func() {
		if waits {
			if err := turns.take(ctx, leader); err != nil {
				return func() { done(unsent(err), false) }
			}
		}
		defer turns.give(leader)
		o, singledOut := attempt.run(upstream.WithClientID(ctx, a.Client), batch)
		return func() {
			h.singledOut = singledOut
			done(o, singledOut)
		}
	}))
}

// isolatedAttempt is a controlled experiment. The batch has a connection to itself, so that no other batch can be
// the cause of its failure. A second connection to the leader stands open meanwhile, and would break with the link.
// If the batch fails for no stated reason, that connection carries a probe: a write to the same partition that the
// leader has to refuse. A leader that does so leads, has enough replicas in sync, and serves Produce.
type isolatedAttempt struct {
	cluster *upstream.Cluster
	topic   *upstream.Topic
	index   int32
	timeout time.Duration
}

func (a isolatedAttempt) run(ctx context.Context, batch wire.Batch) (o delivery.Outcome, singledOut bool) {
	ctx, cancel := context.WithTimeout(ctx, 2*a.timeout)
	defer cancel()
	leader := a.topic.Partitions[a.index].Leader
	control, err := a.cluster.Dial(ctx, leader)
	if err != nil {
		return unsent(err), false
	}
	defer control.Close()
	conn, err := a.cluster.Dial(ctx, leader)
	if err != nil {
		return unsent(err), false
	}
	defer conn.Close()

	o, err = a.produce(ctx, conn, batch)
	closed := err != nil && ctx.Err() == nil
	if closed {
		o = delivery.Failure(kerr.NetworkException.Code, fmt.Sprintf("broker %d closes the connection on this batch: %v", leader, err))
	}
	if !closed && !unexplained(o) {
		return o, false
	}
	probed, _ := a.produce(ctx, control, wire.ProbeBatch())
	if probed.Kind != delivery.Invalid {
		return o, false
	}
	if !closed {
		return o, true
	}
	if limit := requestLimit(ctx, control, leader); limit > 0 && len(batch) >= limit {
		why := fmt.Sprintf("a batch of %d bytes does not fit the %s of broker %d, which is %d", len(batch), requestLimitConfig, leader, limit)
		o = delivery.Failure(kerr.MessageTooLarge.Code, why)
		o.Kind = delivery.Undeliverable
	}
	return o, true
}

// unexplained reports an error that blames neither the records nor the state of the cluster.
func unexplained(o delivery.Outcome) bool {
	return o.Kind == delivery.Unsure && !kerr.IsRetriable(kerr.ErrorForCode(o.Code))
}

// produce returns an error too if no response came.
func (a isolatedAttempt) produce(ctx context.Context, conn *upstream.Conn, batch wire.Batch) (delivery.Outcome, error) {
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, int32(a.timeout.Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: a.topic.Name, TopicID: a.topic.ID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: a.index, Records: batch}},
	}}
	resp, err := conn.Request(ctx, req)
	if err != nil {
		o := delivery.TryAgain(err.Error())
		o.Slow = ctx.Err() != nil
		return o, err
	}
	topics := resp.(*kmsg.ProduceResponse).Topics
	if len(topics) == 0 || len(topics[0].Partitions) == 0 {
		return delivery.TryAgain(errNoPartition.Error()), nil
	}
	return blameBatch(outcomeOf(&upstream.ProduceResult{Sent: true, Response: topics[0].Partitions[0]}), batch), nil
}

// requestLimit returns the largest request that a broker reads, or 0 if it does not tell.
func requestLimit(ctx context.Context, conn *upstream.Conn, broker int32) int {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: strconv.Itoa(int(broker)), ConfigNames: []string{requestLimitConfig},
	}}
	resp, err := conn.Request(ctx, req)
	if err != nil {
		return 0
	}
	for _, resource := range resp.(*kmsg.DescribeConfigsResponse).Resources {
		for _, config := range resource.Configs {
			if config.Name == requestLimitConfig && config.Value != nil {
				limit, _ := strconv.Atoi(*config.Value)
				return limit
			}
		}
	}
	return 0
}
