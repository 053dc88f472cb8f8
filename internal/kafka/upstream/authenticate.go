package upstream

import (
	"context"
	"errors"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
)

// authenticate authenticates the connection, for the first time or again.
func (conn *Conn) authenticate(ctx context.Context) error {
	mechanism, err := conn.cluster.mechanism()
	if mechanism == nil {
		return err
	}
	conn.renewAt = time.Time{}
	start := time.Now()
	lifetime, err := auth.Authenticate(ctx, mechanism, conn.target.addr, conn.Request)
	if err == nil {
		conn.cluster.setRevoked(false)
	}
	if lifetime > 0 {
		// The rest of the time is for requests that are still queued at the broker.
		conn.renewAt = start.Add(lifetime * 7 / 10)
	}
	return err
}

func (conn *Conn) renewalDue() bool { return !conn.renewAt.IsZero() && time.Now().After(conn.renewAt) }

// renew authenticates again if the session is near its end. A broker allows that
// even after the end, so idle connections need no timer.
func (conn *Conn) renew(ctx context.Context) error {
	if !conn.renewalDue() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn.Socket.SetDeadline(time.Time{})
	err := conn.authenticate(ctx)
	if err == nil {
		conn.cluster.metrics.renewals.Inc()
	}
	conn.cluster.reportRefusal(conn.target, err)
	return err
}

// Ready reports whether a connection with no request outstanding can take another.
// It renews the SASL session if that is due.
func (conn *Conn) Ready(ctx context.Context) bool { return conn.open() && conn.renew(ctx) == nil }

func (conn *Conn) open() bool {
	waiting, gone := sock.Peek(conn.Socket)
	return !waiting && !gone && conn.clusterID == conn.cluster.ID()
}

// reportRefusal gives refused credentials a log line and a metric of their own. To everything else they are
// an outage, but those that are revoked get no custody.
func (c *Cluster) reportRefusal(to target, err error) {
	if !auth.Refused(err) || errors.As(err, new(missingError)) {
		return
	}
	c.metrics.authFailures.Inc()
	c.refusals.Add(1)
	if auth.Revoked(err) {
		c.CredentialRevoked(err)
		return
	}
	c.noisy.Error("the sidecar and the cluster do not accept each other's credentials; this counts as an outage until upstream.tls or upstream.sasl is mended",
		"broker", to.addr, "error", err)
}

// Dialling reports whether a connection from this local address is being set up
// right now. If that arrives at the sidecar's own listener, it has looped back.
func (c *Cluster) Dialling(local string) bool {
	_, ok := c.greeting.Load(local)
	return ok
}
