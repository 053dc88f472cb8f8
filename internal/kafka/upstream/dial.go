package upstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/sock"
)

// dialTimeout is for each step of a new connection, which takes many round trips in all: TCP, TLS, and each request.
const dialTimeout = 5 * time.Second

// target is an address to dial: a broker's, or a seed (broker is AnyBroker).
type target struct {
	broker int32
	addr   string
}

// Dial opens a connection of the caller's own to a broker, or to AnyBroker.
func (c *Cluster) Dial(ctx context.Context, broker int32) (*Conn, error) {
	if broker == AnyBroker {
		if err := c.firstContact(ctx); err != nil {
			return nil, err
		}
		return firstToConnect(ctx, c.candidates(), c.dial, (*Conn).Close)
	}
	if _, known := c.Broker(broker); !known { // FindCoordinator may name a broker before Metadata has
		if _, err := c.Metadata(ctx, brokersOnly()); err != nil {
			return nil, err
		}
	}
	to, err := c.targetFor(broker)
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx, to)
	if err != nil {
		c.Refresh()
	}
	return conn, err
}

func (c *Cluster) targetFor(broker int32) (target, error) {
	addr, ok := c.memory.address(broker)
	if !ok {
		c.Refresh()
		return target{}, fmt.Errorf("the address of broker %d is not known", broker)
	}
	return target{broker, addr}, nil
}

// dial makes sure of the broker's cluster. Producer IDs repeat from one cluster to the next, so no batch may reach another.
func (c *Cluster) dial(ctx context.Context, to target) (*Conn, error) {
	conn, err := c.dialChecked(ctx, to, func(metadata *kmsg.MetadataResponse) error { return c.learn(to.addr, metadata, nil) })
	if err != nil {
		return nil, err
	}
	c.changed(c.memory.learnVersions(conn.versions))
	if !c.isRoot() {
		c.root.changed(c.root.memory.learnVersions(conn.versions))
	}
	return conn, nil
}

// dialChecked is the one way to a new connection, but for the watcher's. check sees the ID and the brokers of
// whichever cluster is at the address. A failure before the broker's first response is the address's, and any
// other the principal's.
func (c *Cluster) dialChecked(ctx context.Context, to target, check func(*kmsg.MetadataResponse) error) (*Conn, error) {
	if err := c.MissingCredential(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	a := c.reach.address(to.addr)
	if err := c.reach.admit(ctx, a); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := c.backoff.admit(to.addr, began); err != nil {
		return nil, err
	}
	conn, err := c.contact(ctx, to, a)
	responded := err == nil || auth.Refused(err)
	if err == nil {
		err = conn.setUp(ctx, check)
	}
	if err != nil && ctx.Err() != nil { // a caller that gave up says nothing about the broker
		return nil, err
	}
	if responded {
		c.backoff.record(to.addr, err, time.Now())
	} else {
		c.backoff.record(to.addr, nil, time.Now()) // what responds there next starts afresh
		c.unreachable(a, began, err)
	}
	if err != nil {
		c.metrics.dialFailures.Inc()
		c.reportRefusal(to, err)
		return nil, err
	}
	return conn, nil
}

// contact opens a connection and learns the broker's versions, which takes no principal.
func (c *Cluster) contact(ctx context.Context, to target, a *address) (*Conn, error) {
	c.metrics.dials.Inc()
	limited, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := sock.Dial(limited, to.addr)
	if err != nil {
		return nil, err
	}
	local := socket.LocalAddr().String()
	c.greeting.Store(local, true)
	defer c.greeting.Delete(local)
	c.metrics.connections.Inc()
	conn := &Conn{Socket: socket, cluster: c, target: to, address: a}
	err = conn.inSteps(ctx, func(ctx context.Context) error {
		if c.opts.TLS != nil {
			secured, err := c.opts.TLS.Secure(ctx, socket, to.addr)
			if err != nil {
				return err
			}
			conn.Socket = secured
		}
		err := conn.askVersions(ctx)
		if err != nil && c.opts.TLS == nil && ctx.Err() == nil {
			return fmt.Errorf("no response in plaintext (if the broker asks for TLS, set upstream.tls): %w", err)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if c.opts.PerPrincipal && c.Versions() == nil { // a client needs them before it can bring a credential
		c.changed(c.memory.learnVersions(conn.versions))
	}
	return conn, nil
}

// setUp authenticates, and has the cluster's ID and brokers checked. On an error it closes the connection.
func (conn *Conn) setUp(ctx context.Context, check func(*kmsg.MetadataResponse) error) error {
	var metadata *kmsg.MetadataResponse
	err := conn.inSteps(ctx, func(ctx context.Context) (err error) {
		metadata, err = conn.greet(ctx)
		return err
	})
	if err != nil {
		return err
	}
	conn.clusterID = clusterIDOf(metadata)
	if err := check(metadata); err != nil {
		conn.Close()
		return err
	}
	return nil
}

// inSteps runs a part of a connection's setup, in which each request gets dialTimeout. On an error it closes the connection.
func (conn *Conn) inSteps(ctx context.Context, run func(context.Context) error) error {
	ctx, cutOff := context.WithCancelCause(ctx)
	defer cutOff(nil)
	conn.step = time.AfterFunc(dialTimeout, func() { cutOff(ErrOverdue) })
	err := run(ctx)
	conn.step.Stop()
	conn.step = nil
	if err == nil {
		return nil
	}
	conn.Close()
	if errors.Is(context.Cause(ctx), ErrOverdue) { // the broker is there, and may only be slow
		err = ErrOverdue
	}
	return fmt.Errorf("connecting to %s: %w", conn.target.addr, err)
}
