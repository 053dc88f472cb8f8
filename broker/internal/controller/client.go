package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

type command struct {
	*decide.Command
	// Version is the caller's. A controller that is behind it has been deposed.
	Version int64 `json:"version"`
}

type commandResponse struct {
	decide.Outcome
	// Version is a metadata version that shows the Outcome.
	Version int64 `json:"version"`
}

// ask repeats a call until a controller responds.
func ask[Request, Response any](ctx context.Context, n *Node, r rpc[Request, Response], request func(repeated bool) Request) (response Response, _ error) {
	for repeated := false; ; repeated = true {
		l, err := n.link.await(ctx, n.ctx, func(l *link) bool { return l.controller != meta.NoBroker })
		if err != nil {
			return response, err
		}
		attempt, cancel := context.WithCancel(ctx)
		release := context.AfterFunc(l.ctx, cancel)
		response, err = r.call(attempt, n, l.controller, request(repeated))
		release()
		cancel()
		if err == nil {
			return response, nil
		}
		if !pause(ctx, searchPause) {
			return response, ctx.Err()
		}
	}
}

func (n *Node) send(ctx context.Context, c *decide.Command) (commandResponse, error) {
	return ask(ctx, n, rpcCommand, func(repeated bool) command {
		attempt := *c
		attempt.Repeated = repeated
		return command{&attempt, n.Image().Version}
	})
}

// decide returns once this broker has applied the outcome.
func (n *Node) decide(ctx context.Context, c *decide.Command) (decide.Outcome, error) {
	response, err := n.send(ctx, c)
	if err == nil {
		_, err = n.applied.await(ctx, n.ctx, func(img *meta.Image) bool { return img.Version >= response.Version })
	}
	return response.Outcome, err
}

// Do carries out an operator's command, and returns once the brokers have applied it.
// If ctx ends first the refusal is REQUEST_TIMED_OUT, and the command may yet take effect.
func (n *Node) Do(ctx context.Context, c *decide.Command) decide.Outcome {
	outcome, err := n.decide(ctx, c)
	if err != nil {
		return decide.Outcome{Refusal: n.timeoutError()}
	}
	return outcome
}

func (n *Node) timeoutError() *meta.Error {
	if n.HasController() {
		return meta.Errorf(kerr.RequestTimedOut, "the controller did not respond in time; the change may still take effect")
	}
	return meta.Errorf(kerr.RequestTimedOut, "there is no controller: a majority of the voters %v must be running", n.Image().Voters)
}

// Quorum asks the active controller how its voters stand.
func (n *Node) Quorum(ctx context.Context) (Quorum, *meta.Error) {
	quorum, err := ask(ctx, n, rpcQuorum, func(bool) struct{} { return struct{}{} })
	if err != nil {
		return Quorum{}, n.timeoutError()
	}
	return quorum, nil
}

// EnsureTopic makes a topic unless one of that name exists. An error is a *meta.Error.
func (n *Node) EnsureTopic(ctx context.Context, topic meta.NewTopic) error {
	if n.applied.get().Topics[topic.Name] != nil {
		return nil
	}
	topic.ID = meta.NewUUID()
	err := n.Do(ctx, &decide.Command{CreateTopics: []meta.NewTopic{topic}}).Error(0).Err()
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

// AlterISR proposes changes, and returns an error or nil for each once Replicas.Apply has seen
// the outcome. It keeps trying until ctx ends; after that, they may still take effect.
func (n *Node) AlterISR(ctx context.Context, changes []meta.ISRChange) ([]error, error) {
	outcome, err := n.decide(ctx, &decide.Command{AlterISR: &decide.AlterISR{Leader: n.member(), Changes: changes}})
	if err != nil {
		return nil, err
	}
	results := make([]error, len(changes))
	for i := range results {
		results[i] = outcome.Error(i).Err()
	}
	return results, nil
}

// CatchUp returns once Image shows every change that was committed before the call. It asks for a block of producer
// IDs and leaves it unused: that always goes through Raft, so a deposed controller cannot grant it.
func (n *Node) CatchUp(ctx context.Context) error {
	outcome, err := n.decide(ctx, &decide.Command{ProducerIDs: true})
	return errors.Join(err, outcome.Refusal.Err())
}

func (n *Node) member() meta.Member { return meta.Member{ID: n.options.ID, Epoch: n.epoch.Load()} }

// producerIDs is the unused rest of a block.
type producerIDs struct {
	turn      chan struct{} // a lock that a caller can give up on
	next, end int64
}

// NextProducerID returns an ID that this cluster has never given out.
func (n *Node) NextProducerID(ctx context.Context) (int64, error) {
	ids := &n.producerIDs
	select {
	case ids.turn <- struct{}{}:
		defer func() { <-ids.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if ids.next == ids.end {
		response, err := n.send(ctx, &decide.Command{ProducerIDs: true})
		err = errors.Join(err, response.Refusal.Err())
		if err != nil {
			return 0, err
		}
		ids.next, ids.end = response.FirstProducerID, response.FirstProducerID+decide.ProducerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}

// handOverTimeout covers an election of the controller.
const handOverTimeout = 5 * time.Second

// HandOver gives this broker's partitions, and the controller's role if it has it, to others.
// The broker then stays fenced until it is started again.
func (n *Node) HandOver(ctx context.Context) error {
	if n.ctx.Err() != nil || !slices.ContainsFunc(n.Image().SortedBrokers(), func(b *meta.Broker) bool { return b.ID != n.options.ID && !b.Fenced }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	go func() {
		_, _ = n.link.await(ctx, n.ctx, func(l *link) bool { return l.quorumGone })
		cancel()
	}()
	if l := n.link.get(); l.controller != meta.NoBroker {
		if watermarks := n.risenWatermarks(exposedPartitions(n.applied.get(), n.options.ID), map[meta.PartitionID]int64{}); len(watermarks) > 0 {
			_ = n.report(l, progress{Watermarks: watermarks})
		}
	}
	if _, err := n.decide(ctx, &decide.Command{Stop: &decide.Stop{Broker: n.member()}}); err != nil {
		return fmt.Errorf("leadership was not handed over: %w", n.timeoutError())
	}
	if a := n.active.Load(); a != nil {
		return a.resign()
	}
	return nil
}
