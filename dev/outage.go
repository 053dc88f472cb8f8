package dev

import (
	"context"
	"time"
)

// MaxOutage is the longest outage that can be asked for.
const MaxOutage = 24 * time.Hour

// Outage is a time for which the brokers are down.
type Outage struct {
	// Until is when the brokers are started again. It is zero once they serve.
	Until time.Time `json:"until,omitzero"`
}

// Outage stops the brokers, and returns once they are down. All come back after d. A call during an outage replaces its end.
func (s *Stack) Outage(ctx context.Context, d time.Duration) (Outage, error) {
	if d <= 0 || d > MaxOutage {
		return Outage{}, badRequest("duration must be above zero and at most %v, such as 30s", MaxOutage)
	}
	c, outage := s.cluster, new(Outage)
	err := c.change(ctx, func() error {
		c.cancelOutageEnd()
		c.stop(nil, c.nodes...)
		c.log.Info("outage: the brokers have stopped", "duration", d)
		outage.Until = time.Now().Add(d)
		c.outage.Store(outage)
		c.outageEnd = time.AfterFunc(d, func() {
			if err := c.endOutage(c.ctx, outage); err != nil {
				c.end(err)
			}
		})
		return nil
	})
	return *outage, err
}

func (c *cluster) cancelOutageEnd() {
	if c.outageEnd != nil {
		c.outageEnd.Stop()
	}
}

// endOutage starts every broker, unless another outage has replaced this one.
func (c *cluster) endOutage(ctx context.Context, outage *Outage) error {
	err := c.change(ctx, func() error {
		if c.outage.Load() != outage {
			return nil
		}
		c.cancelOutageEnd()
		return c.launch(c.nodes...)
	})
	if err != nil {
		return err
	}
	if err := c.awaitReady(ctx, c.nodes...); err != nil {
		return err
	}
	if c.outage.CompareAndSwap(outage, &Outage{}) && !outage.Until.IsZero() {
		c.log.Info("outage over: the brokers are back")
	}
	return nil
}

// change runs f under c.mu, unless the cluster or ctx has ended.
func (c *cluster) change(ctx context.Context, f func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return f()
}
