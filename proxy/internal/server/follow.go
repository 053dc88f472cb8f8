package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// following is the decision that a connection goes by. It is zero without a standby.
//
// A connection outlives a switch, since closing it would make a producer send again what is in flight. Each request
// is served under one state, by that state's cluster. One that waits for a cluster which is left gets a retriable error.
type following struct {
	state   *standby.State
	term    context.Context // ends with the state's number, or the server
	endTerm context.CancelFunc
	wroteAt time.Time // when oneClusterStep last noted a write
}

// follow takes up the state in force. It runs before each request.
func (c *conn) follow() {
	if c.server.opts.Standby == nil {
		return
	}
	was := c.state
	c.state = c.server.opts.Standby.State()
	c.producer.State = c.state
	if was != nil && was.Number == c.state.Number {
		return
	}
	c.dropLink()
	c.stopFollowing()
	c.term, c.endTerm = c.state.Within(c.server.ctx)
	c.chooseClusters()
}

// chooseClusters follows a change of the decision or of the principal.
func (c *conn) chooseClusters() {
	c.cluster = c.clusterOn(c.side())
	c.producer.Cluster = c.cluster
	if c.state != nil && c.state.Number > 0 {
		c.producer.Left = c.clusterOn(c.side().Other())
	}
}

func (c *conn) stopFollowing() {
	if c.endTerm != nil {
		c.endTerm()
	}
}

func (c *conn) side() standby.Side {
	if c.state == nil {
		return standby.Primary
	}
	return c.state.Active()
}

// clusterOn returns a side's cluster as the connection's principal sees it.
func (c *conn) clusterOn(side standby.Side) *upstream.Cluster {
	if c.admitted != nil {
		return c.admitted.Clusters[side]
	}
	return c.server.opts.Standby.Cluster(side)
}

// context is for what the connection asks of its cluster.
func (c *conn) context() context.Context {
	if c.term == nil {
		return c.server.ctx
	}
	return c.term
}

// relayTarget is the connection's broker or, on the port of one that only the other cluster has, any broker.
func (c *conn) relayTarget() int32 {
	if c.state == nil || c.state.Number == 0 {
		return c.broker
	}
	_, here := c.cluster.Broker(c.broker)
	_, there := c.clusterOn(c.side().Other()).Broker(c.broker)
	if there && !here {
		return upstream.AnyBroker
	}
	return c.broker
}

// Settled reports whether a hold has taken effect: no write is on its way to the active cluster, or in doubt there.
func (s *Server) Settled() bool { return s.engine.Settled() }

// ResendsUntil is how long a producer may resend what an earlier run has written, or zero.
func (s *Server) ResendsUntil() time.Time { return s.engine.ResendsUntil() }

// OnBoth counts the records that this run has left to the active cluster, although the other may have them.
func (s *Server) OnBoth() int64 { return s.engine.OnBoth() }

// withStandby puts a step on no path unless there is a standby.
type withStandby struct {
	server *Server
	step
}

func (w withStandby) sees(api kmsg.Key) bool { return w.server.opts.Standby != nil && w.step.sees(api) }
