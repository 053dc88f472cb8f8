//go:build chaos && linux

package chaos

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const franzGroup, saramaGroup, retryGroup, shareGroup = "franz-go-readers", "sarama-readers", "ledger", "queue"

// subscriptions are by group.
var subscriptions = map[string][]string{
	franzGroup:  {spoolTopic, lettersTopic, txnTopic, dedupeTopic, bareTopic},
	saramaGroup: {spoolTopic, lettersTopic, txnTopic, dedupeTopic},
	retryGroup:  {typedTopic, retryTopic},
	shareGroup:  {typedTopic},
}

// unread is the values that the end of a run waits for groups to have.
type unread struct{ values sync.Map }

func (u *unread) add(group, value string)    { u.values.Store([2]string{group, value}, true) }
func (u *unread) remove(group, value string) { u.values.Delete([2]string{group, value}) }

func (u *unread) check() (err error) {
	u.values.Range(func(key, _ any) bool {
		err = fmt.Errorf("a group lacks a value: %v", key)
		return false
	})
	return err
}

func (a *actor) observe(kind history.Kind, group, topic string, partition int32, offset int64) {
	a.history.Add(history.Event{Kind: kind, Actor: a.name, Group: group, Topic: topic, Partition: partition, Offset: offset})
}

func (a *actor) read(kind history.Kind, group string, r *kgo.Record) {
	value := text(r.Value)
	a.history.Add(history.Event{Kind: kind, Actor: a.name, Group: group, Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Value: value, Copy: harness.IsCopy(r)})
	a.unread.remove(group, value)
	if number, _, _ := strings.Cut(value, "-"); number == strconv.Itoa(a.silent.number) {
		a.silent.succeeded.Add(1)
	}
}

func (a *actor) assigned(group string, claims map[string][]int32) {
	for topic, indexes := range claims {
		for _, partition := range indexes {
			a.observe(history.Assign, group, topic, partition, 0)
		}
	}
}

// consumeWithFranz passes each record to process, if there is one.
func (a *actor) consumeWithFranz(group string, sidecar int, process func(*kgo.Record)) {
	client := harness.NewClient(a.t, a.via(sidecar), kgo.ClientID(a.name),
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(subscriptions[group]...), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.FetchMaxWait(500*time.Millisecond),
		kgo.SessionTimeout(6*time.Second), kgo.HeartbeatInterval(time.Second), kgo.RebalanceTimeout(10*time.Second),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, claims map[string][]int32) { a.assigned(group, claims) }))
	a.consumers.repeat(func() {
		defer client.AllowRebalance()
		var lasts []*kgo.Record
		client.PollFetches(a.consumers.ctx).EachPartition(func(p kgo.FetchTopicPartition) {
			for _, r := range p.Records {
				a.read(history.Read, group, r)
				if process != nil {
					process(r)
				}
			}
			if n := len(p.Records); n > 0 {
				lasts = append(lasts, p.Records[n-1])
			}
		})
		note := func(kind history.Kind) {
			for _, r := range lasts {
				a.observe(kind, group, r.Topic, r.Partition, r.Offset+1)
			}
		}
		if note(history.Offer); len(lasts) > 0 && client.CommitRecords(a.consumers.ctx, lasts...) == nil {
			note(history.Accept)
			a.succeeded.Add(1)
		}
	})
}

func (a *actor) consumeWithSarama(sidecar int) {
	config := a.saramaConfig()
	config.Consumer.Offsets.Initial, config.Consumer.IsolationLevel = sarama.OffsetOldest, sarama.ReadCommitted
	config.Consumer.Group.Session.Timeout, config.Consumer.Group.Heartbeat.Interval = 6*time.Second, time.Second
	config.Consumer.Group.Rebalance.Timeout, config.Consumer.Group.Rebalance.Retry.Backoff = 10*time.Second, 200*time.Millisecond
	a.consumers.repeat(func() {
		group, err := sarama.NewConsumerGroup(a.sidecars[sidecar].Bootstrap(), saramaGroup, config)
		if err != nil {
			return
		}
		defer group.Close()
		for err == nil && a.consumers.ctx.Err() == nil {
			err = group.Consume(a.consumers.ctx, subscriptions[saramaGroup], saramaReader{a})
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
		record := kgo.Record{Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Value: m.Value}
		for _, header := range m.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(header.Key), Value: header.Value})
		}
		r.read(history.Read, saramaGroup, &record)
		if len(claim.Messages()) == 0 || m.Offset%100 == 0 {
			r.observe(history.Offer, saramaGroup, m.Topic, m.Partition, m.Offset+1)
			session.MarkMessage(m, "")
		}
		r.succeeded.Add(1)
	}
	return nil
}
