//go:build chaos && linux

package chaos

import (
	"context"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const franzGroup, saramaGroup = "franz-go-readers", "sarama-readers"

func (a *actor) observe(kind history.Kind, group, topic string, partition int32, offset int64, value []byte) {
	a.history.Add(history.Event{Kind: kind, Actor: a.name, Group: group, Topic: topic, Partition: partition, Offset: offset, Value: string(value)})
}

func (a *actor) assigned(group string, claims map[string][]int32) {
	for topic, indexes := range claims {
		for _, partition := range indexes {
			a.observe(history.Assign, group, topic, partition, 0, nil)
		}
	}
}

func (a *actor) consumeWithFranz(via harness.Endpoint) {
	client := harness.NewClient(a.t, via,
		kgo.ConsumerGroup(franzGroup), kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second), kgo.RebalanceTimeout(10*time.Second),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, claims map[string][]int32) { a.assigned(franzGroup, claims) }))
	a.consumers.repeat(func() {
		defer client.AllowRebalance()
		var lasts []*kgo.Record
		client.PollFetches(a.consumers.ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				a.observe(history.Read, franzGroup, r.Topic, r.Partition, r.Offset, r.Value)
			}
			if n := len(p.Records); n > 0 {
				lasts = append(lasts, p.Records[n-1])
			}
		})
		note := func(kind history.Kind) {
			for _, r := range lasts {
				a.observe(kind, franzGroup, r.Topic, r.Partition, r.Offset+1, nil)
			}
		}
		if note(history.Offer); len(lasts) > 0 && client.CommitRecords(a.consumers.ctx, lasts...) == nil {
			note(history.Accept)
			a.succeeded.Add(1)
		}
	})
}

func (a *actor) consumeWithSarama(via harness.Endpoint) {
	config := saramaConfig()
	config.Consumer.Offsets.Initial, config.Consumer.IsolationLevel = sarama.OffsetOldest, sarama.ReadCommitted
	config.Consumer.Group.Session.Timeout, config.Consumer.Group.Heartbeat.Interval = 6*time.Second, time.Second
	config.Consumer.Group.Rebalance.Timeout, config.Consumer.Group.Rebalance.Retry.Backoff = 10*time.Second, 200*time.Millisecond
	a.consumers.repeat(func() {
		group, err := sarama.NewConsumerGroup(via.Bootstrap(), saramaGroup, config)
		if err != nil {
			return
		}
		defer group.Close()
		for err == nil && a.consumers.ctx.Err() == nil {
			err = group.Consume(a.consumers.ctx, topics, saramaReader{a})
		}
	})
}

// saramaReader records offers only, since Sarama does not say which commits succeeded.
type saramaReader struct{ *actor }

func (r saramaReader) Setup(session sarama.ConsumerGroupSession) error {
	r.assigned(saramaGroup, session.Claims())
	return nil
}

func (saramaReader) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (r saramaReader) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		r.observe(history.Read, saramaGroup, m.Topic, m.Partition, m.Offset, m.Value)
		if len(claim.Messages()) == 0 || m.Offset%100 == 0 {
			r.observe(history.Offer, saramaGroup, m.Topic, m.Partition, m.Offset+1, nil)
			session.MarkMessage(m, "")
		}
		r.succeeded.Add(1)
	}
	return nil
}
