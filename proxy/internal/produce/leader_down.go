package produce

// A client whose broker dies loses its connection, and keeps its records until there is a leader again. A connection to the sidecar
// stays open, so the client would learn of the outage only from a batch that fails. Where no rule applies, that loses the batch
// under acks=0, and fails it for a client with no retries. So an acks=0 batch waits, and other clients lose their connection.
//
// Neither is done to a connection that has had a batch under a rule, which must go on to the store. An idempotent client retries.

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

const leaderPoll = 50 * time.Millisecond

// destination is where a connection's last batch was passed on to.
type destination struct {
	cluster   *upstream.Cluster
	topic     string
	partition int32
}

func (d *destination) leaderDown() bool { return d.cluster.LeaderRefuses(d.topic, d.partition) }

// ShouldHangUp reports, once, that the broker to which the connection's batches went as they came has gone. Any goroutine may call it.
func (c *Conn) ShouldHangUp() bool {
	last := c.passedTo.Load()
	return last != nil && last.leaderDown() && c.passedTo.CompareAndSwap(last, nil)
}

// usedRule says that the connection has had a batch under a rule.
func (c *Conn) usedRule() {
	if !c.hadRule {
		c.hadRule = true
		c.passedTo.Store(nil)
	}
}

// awaitLeader comes before a non-idempotent batch without a rule is passed on.
func (p part) awaitLeader(topic string) {
	c := p.conn
	if c.hadRule {
		return
	}
	to := destination{c.Cluster, topic, p.out.Partition}
	if p.Acks != 0 {
		if last := c.passedTo.Load(); (last == nil || *last != to) && !to.leaderDown() {
			c.passedTo.Store(new(to))
		}
		return
	}
	for to.leaderDown() {
		c.Cluster.Flush()
		c.Cluster.Refresh()
		select {
		case <-time.After(leaderPoll):
		case <-c.Stopping:
			return
		}
		c.Follow()
		if to.cluster != c.Cluster {
			to.cluster, p.pin = c.Cluster, nil
		}
	}
}
