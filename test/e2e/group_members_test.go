package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	// groupShortSession is for tests that wait for it to run out. A member that a loaded machine evicts joins again.
	groupShortSession = 2 * time.Second
	// groupLongSession is for tests in which every member leaves by itself, and an eviction would count as a start.
	groupLongSession = 30 * time.Second
)

func groupBrokerSettings(session time.Duration) []string {
	return []string{
		"group.min.session.timeout.ms=1000",
		fmt.Sprint("group.consumer.session.timeout.ms=", session.Milliseconds()),
		"group.consumer.heartbeat.interval.ms=100",
		"offsets.topic.num.partitions=4",
	}
}

// groupWire is a member's network. Cutting it looks to the cluster as kill -9 does.
type groupWire struct {
	mu    sync.Mutex
	conns []net.Conn
	isCut bool
}

func (w *groupWire) Dial(network, addr string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isCut {
		return nil, errors.New("this member is dead")
	}
	conn, err := net.DialTimeout(network, addr, 10*time.Second)
	if err == nil {
		w.conns = append(w.conns, conn)
	}
	return conn, err
}

func (w *groupWire) cut() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isCut = true
	for _, conn := range w.conns {
		_ = conn.Close()
	}
}

// groupSpec tells a member what to read, and whom to tell.
type groupSpec struct {
	to                     harness.Endpoint
	group, topic, clientID string
	session                time.Duration
	// owns hears all of the member's partitions whenever it is given some.
	owns func(generation int32, partitions []int32)
	// handle returns false to have the member stop there, without a commit.
	handle func(value string) bool
}

// groupLibrary runs one member, which commits each record after handling it, until ctx ends or handle refuses.
type groupLibrary func(ctx context.Context, spec groupSpec, wire *groupWire) error

var groupLibraries = map[string]groupLibrary{
	"franz-eager":       franzGroupMember(kgo.Balancers(kgo.RangeBalancer())),
	"franz-cooperative": franzGroupMember(kgo.Balancers(kgo.CooperativeStickyBalancer())),
	"franz-kip848":      franzGroupMember(kgo.ServerSideBalancer()),
	"sarama":            saramaGroupMember,
}

// groupMember is a running member.
type groupMember struct {
	wire  groupWire
	leave context.CancelFunc
	ended chan struct{}
}

func startGroupMember(t *testing.T, library groupLibrary, spec groupSpec) *groupMember {
	m := &groupMember{ended: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.Background())
	m.leave = cancel
	if spec.owns == nil {
		spec.owns = func(int32, []int32) {}
	}
	go func() {
		defer close(m.ended)
		if err := library(ctx, spec, &m.wire); err != nil {
			t.Errorf("a member of %s could not start: %v", spec.group, err)
		}
	}()
	t.Cleanup(m.stop)
	return m
}

func (m *groupMember) stop() {
	m.leave()
	<-m.ended
}

func (m *groupMember) die() {
	m.wire.cut()
	m.leave()
}

func franzGroupMember(protocol kgo.Opt) groupLibrary {
	return func(ctx context.Context, spec groupSpec, wire *groupWire) error {
		owned := map[int32]bool{} // the callbacks never overlap
		giveUp := func(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
			for _, partition := range lost[spec.topic] {
				delete(owned, partition)
			}
		}
		client, err := kgo.NewClient(protocol,
			kgo.SeedBrokers(spec.to.Bootstrap()...), kgo.ClientID(spec.clientID), kgo.ConsumerGroup(spec.group), kgo.ConsumeTopics(spec.topic),
			kgo.Dialer(func(_ context.Context, network, addr string) (net.Conn, error) { return wire.Dial(network, addr) }),
			kgo.SessionTimeout(spec.session), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond),
			kgo.MetadataMinAge(50*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
			kgo.RequestRetries(5), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
			kgo.OnPartitionsRevoked(giveUp), kgo.OnPartitionsLost(giveUp),
			kgo.OnPartitionsAssigned(func(_ context.Context, client *kgo.Client, added map[string][]int32) {
				for _, partition := range added[spec.topic] {
					owned[partition] = true
				}
				var all []int32
				for partition := range owned {
					all = append(all, partition)
				}
				_, generation := client.GroupMetadata()
				spec.owns(generation, all)
			}))
		if err != nil {
			return err
		}
		defer client.CloseAllowingRebalance()
		for ctx.Err() == nil {
			records := client.PollRecords(ctx, 100).Records()
			for _, record := range records {
				if !spec.handle(string(record.Value)) {
					return nil
				}
			}
			_ = client.CommitRecords(ctx, records...) // if it fails they come again
			client.AllowRebalance()
		}
		return nil
	}
}

func groupSaramaConfig(clientID string) *sarama.Config {
	config := sarama.NewConfig()
	config.ClientID = clientID
	config.Metadata.Retry.Backoff = 50 * time.Millisecond
	config.Consumer.Retry.Backoff = 50 * time.Millisecond
	config.Consumer.MaxWaitTime = 50 * time.Millisecond
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 50 * time.Millisecond
	config.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	config.Consumer.Group.Rebalance.Retry.Backoff = 50 * time.Millisecond
	return config
}

func saramaGroupMember(ctx context.Context, spec groupSpec, wire *groupWire) error {
	config := groupSaramaConfig(spec.clientID)
	config.Consumer.Group.Session.Timeout = spec.session
	config.Net.Proxy.Enable, config.Net.Proxy.Dialer = true, wire
	group, err := sarama.NewConsumerGroup(spec.to.Bootstrap(), spec.group, config)
	if err != nil {
		return err
	}
	defer group.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for ctx.Err() == nil {
		if group.Consume(ctx, []string{spec.topic}, saramaGroupHandler{spec, stop}) != nil {
			time.Sleep(50 * time.Millisecond)
		}
	}
	return nil
}

type saramaGroupHandler struct {
	groupSpec
	stop func()
}

func (h saramaGroupHandler) Setup(session sarama.ConsumerGroupSession) error {
	h.owns(session.GenerationID(), session.Claims()[h.topic])
	return nil
}

func (saramaGroupHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaGroupHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		if session.Context().Err() != nil || !h.handle(string(message.Value)) {
			if session.Context().Err() == nil {
				h.stop()
			}
			return nil
		}
		session.MarkMessage(message, "")
	}
	return nil
}
