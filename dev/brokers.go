package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// moveTimeout covers a new leader that has just been started, and still has to catch up.
const moveTimeout = 30 * time.Second

func (c *cluster) node(id int32) (*node, error) {
	if id < 1 || int(id) > len(c.nodes) {
		return nil, badRequest("there is no broker %d; the IDs go from 1 to %d", id, len(c.nodes))
	}
	return c.nodes[id-1], nil
}

// StopBroker shuts a broker down as in a rolling restart: it first hands its partitions over. IDs count from 1.
func (s *Stack) StopBroker(ctx context.Context, id int32) error {
	return s.stopBroker(ctx, id, errHandOver)
}

// KillBroker stops a broker without notice. Its partitions have no leader until the controller misses it. Its logs stay whole.
func (s *Stack) KillBroker(ctx context.Context, id int32) error { return s.stopBroker(ctx, id, nil) }

func (s *Stack) stopBroker(ctx context.Context, id int32, cause error) error {
	c := s.cluster
	n, err := c.node(id)
	if err != nil {
		return err
	}
	return c.change(ctx, func() error {
		c.stop(cause, n)
		c.log.Info("fault: a broker has stopped", "broker", id)
		return nil
	})
}

// StartBroker starts a stopped broker, and returns once it serves. That takes a majority of the brokers: short of one, it
// returns at once, and the broker serves when enough others have been started.
func (s *Stack) StartBroker(ctx context.Context, id int32) error {
	c := s.cluster
	n, err := c.node(id)
	if err != nil {
		return err
	}
	if err := c.change(ctx, func() error { return c.launch(n) }); err != nil || !c.hasMajority() {
		return err
	}
	return c.awaitReady(ctx, c.running()...)
}

func (c *cluster) hasMajority() bool { return len(c.running()) > len(c.nodes)/2 }

// MoveLeader makes the broker to the leader of a partition, or with 0 any other replica that runs. It returns the new
// leader once every running broker knows of it.
func (s *Stack) MoveLeader(ctx context.Context, topic string, partition, to int32) (leader int32, err error) {
	c := s.cluster
	if !c.hasMajority() {
		return 0, badRequest("no leader moves while half of the brokers or more are stopped; start one")
	}
	ctx, cancel := context.WithTimeout(ctx, moveTimeout)
	defer cancel()
	client, err := c.directClient()
	if err != nil {
		return 0, err
	}
	defer client.Close()
	views, err := c.views(ctx, client, topic, partition)
	if err != nil {
		return 0, err
	}
	now := slices.MaxFunc(views, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.LeaderEpoch - b.LeaderEpoch) })
	to, err = c.chooseLeader(now, to)
	if err != nil {
		return 0, err
	}
	// It becomes the preferred replica, or the controller would move the leader back.
	replicas := append([]int32{to}, slices.DeleteFunc(slices.Clone(now.Replicas), func(id int32) bool { return id == to })...)
	for {
		err = elect(ctx, kadm.NewClient(client), topic, partition, replicas)
		if err == nil {
			views, err = c.views(ctx, client, topic, partition)
		}
		if err == nil && !slices.ContainsFunc(views, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Leader != to }) {
			c.log.Info("fault: a leader has moved", "topic", topic, "partition", partition, "leader", to)
			return to, nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-c.ctx.Done():
			return 0, context.Cause(c.ctx)
		case <-ctx.Done():
			return 0, fmt.Errorf("broker %d has not become the leader of %s-%d: %w", to, topic, partition, errors.Join(err, ctx.Err()))
		}
	}
}

func (c *cluster) chooseLeader(now kmsg.MetadataResponseTopicPartition, wanted int32) (int32, error) {
	for _, id := range slices.Concat(now.ISR, now.Replicas) {
		n, err := c.node(id)
		if err == nil && n.run.Load() != nil && (id == wanted || wanted == 0 && id != now.Leader) {
			return id, nil
		}
	}
	if wanted != 0 {
		return 0, badRequest("broker %d is stopped or has no replica of that partition, whose replicas are %v", wanted, now.Replicas)
	}
	return 0, badRequest("no other running broker has a replica of that partition, whose replicas are %v", now.Replicas)
}

func elect(ctx context.Context, admin *kadm.Client, topic string, partition int32, replicas []int32) error {
	assigned, err := admin.AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{topic: {partition: replicas}})
	if err := errors.Join(err, assigned.Error()); err != nil {
		return err
	}
	elected, err := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {partition: {}}})
	if refusal := elected[topic][partition].Err; refusal != nil && !errors.Is(refusal, kerr.ElectionNotNeeded) {
		return refusal
	}
	return err
}

// views returns the partition as each running broker knows it. One that has not heard of it yet shows no leader.
func (c *cluster) views(ctx context.Context, client *kgo.Client, topic string, partition int32) (views []kmsg.MetadataResponseTopicPartition, err error) {
	known := false
	for _, seed := range client.SeedBrokers() {
		request := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
		response, err := request.RequestWith(ctx, seed)
		if err != nil {
			return nil, err
		}
		view := kmsg.MetadataResponseTopicPartition{Leader: -1, LeaderEpoch: -1}
		for _, t := range response.Topics {
			if i := slices.IndexFunc(t.Partitions, func(p kmsg.MetadataResponseTopicPartition) bool { return p.Partition == partition }); i >= 0 {
				view, known = t.Partitions[i], true
			}
		}
		views = append(views, view)
	}
	if !known {
		return nil, badRequest("there is no partition %d of a topic %.249q; create it first", partition, topic)
	}
	return views, nil
}

// directClient goes around the relays, so that no fault meets it.
func (c *cluster) directClient() (*kgo.Client, error) {
	var seeds []string
	behind := map[string]string{}
	for _, n := range c.nodes {
		if r := n.run.Load(); r != nil {
			seeds, behind[n.clients.addr()] = append(seeds, n.clients.addr()), r.addr
		}
	}
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		if behind[addr] == "" {
			return nil, fmt.Errorf("the broker at %s is stopped", addr)
		}
		return new(net.Dialer).DialContext(ctx, network, behind[addr])
	}
	return kgo.NewClient(kgo.SeedBrokers(seeds...), kgo.Dialer(dial), kgo.ClientID("weir-dev"), kgo.MetadataMinAge(10*time.Millisecond))
}
