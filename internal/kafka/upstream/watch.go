package upstream

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	// silentAfter is how long a broker that owes a response gets for a trivial request, before it counts as silent.
	silentAfter = 500 * time.Millisecond
	// forgetAfter is how long an address that nobody needs is still dialled. Its absence then ends,
	// since one that is not watched would soon be old news.
	forgetAfter = time.Minute
)

// unreachable records that an address has not responded since some time, and leaves its dialling to a watcher.
func (c *Cluster) unreachable(a *address, since time.Time, err error) {
	silent := isSilence(err)
	if silent && a.lastHeard().After(since) {
		return
	}
	away := c.reach.begin(a, since, err)
	if away == nil {
		return
	}
	c.noisy.Warn("a broker is unreachable", "broker", a.addr, "error", err)
	go c.root.watch(a, away)
	if !silent {
		return
	}
	// Silence takes long to find, and a link that drops everything must not be found out one broker at a time.
	for _, b := range c.Brokers() {
		if b.Live {
			c.suspect(b.ID, since)
		}
	}
}

// suspect checks on a broker that has been waited for since some time, unless it was just heard. A partition may stand still on a broker that
// is well, so only a request that waits for nothing else can tell. It never waits.
func (c *Cluster) suspect(broker int32, since time.Time) {
	addr, known := c.memory.address(broker)
	if !known || c.reach.isAbsent(addr) {
		return
	}
	a := c.reach.address(addr)
	if heard := a.lastHeard(); time.Since(heard) < suspectAfter {
		return
	} else if heard.After(since) {
		since = heard
	}
	if !a.checking.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer a.checking.Store(false)
		ctx, cancel := context.WithTimeout(c.ctx, silentAfter)
		defer cancel()
		_, err := c.Request(ctx, broker, brokersOnly())
		if err != nil && ctx.Err() != nil && c.ctx.Err() == nil {
			c.unreachable(a, since, fmt.Errorf("%s: %w", addr, ErrOverdue))
		}
	}()
}

// watch dials an absent address until it responds. A dial does not wait for the one before it, since one that
// meets silence takes longer to fail than a recovery may take to be seen.
func (c *Cluster) watch(a *address, away *absence) {
	ctx, stop := context.WithCancel(c.ctx)
	defer stop()
	lastNeeded := time.Now()
	for failures := 1; sleep(ctx, dialPause(failures), away.relisted); failures++ {
		if away.wanted.Swap(false) || c.needs(a.addr) {
			lastNeeded = time.Now()
		}
		if time.Since(lastNeeded) > forgetAfter {
			c.reach.update(a, away, nil)
			return
		}
		go c.checkOpenConnection(ctx, a.addr)
		go func() {
			if c.dialAbsent(ctx, a, away) {
				stop()
			}
		}()
	}
}

// checkOpenConnection has a broker heard that takes no new connection, and yet serves those that it has.
func (c *Cluster) checkOpenConnection(ctx context.Context, addr string) {
	if s := c.pool.takeConnected(line{addr: addr}); s != nil {
		defer s.release()
		_, _ = s.request(ctx, brokersOnly(), requestTimeout) // any response is heard
	}
}

// suspectLastLeaders checks on brokers that have left partitions without a leader. No write would dial them.
func (c *Cluster) suspectLastLeaders() {
	for _, b := range c.Brokers() {
		if !b.Live && !c.reach.isAbsent(b.Addr()) && c.ledLast(b.ID) {
			c.suspect(b.ID, time.Now())
		}
	}
}

// needs reports whether an address matters: the cluster is away, or a broker there is listed or was a partition's last leader.
func (c *Cluster) needs(addr string) bool {
	if c.Health() != nil {
		return true
	}
	return slices.ContainsFunc(c.Brokers(), func(b Broker) bool { return b.Addr() == addr && (b.Live || c.ledLast(b.ID)) })
}

func (c *Cluster) ledLast(broker int32) bool {
	return slices.ContainsFunc(c.Topics(), func(t *Topic) bool {
		return slices.ContainsFunc(t.Partitions, func(p Partition) bool { return p.LastLeader == broker })
	})
}

// dialAbsent reports whether it has ended the absence.
func (c *Cluster) dialAbsent(ctx context.Context, a *address, away *absence) bool {
	conn, err := c.contact(ctx, target{AnyBroker, a.addr}, a)
	switch {
	case err == nil:
		conn.Close()
	case ctx.Err() != nil:
		return false
	case auth.Refused(err):
		err = nil
	default:
		c.metrics.dialFailures.Inc()
	}
	if !c.reach.update(a, away, err) {
		return false
	}
	c.noisy.Info("a broker is reachable again", "broker", a.addr)
	c.reach.lastReturn.Store(int64(time.Since(started)))
	c.Refresh()
	c.eachPrincipal((*Cluster).Refresh)
	signal(c.reach.returned)
	return true
}

// redialRelisted takes in the brokers as they were before some news.
func (c *Cluster) redialRelisted(before []Broker) {
	for _, was := range before {
		if now, _ := c.Broker(was.ID); now.Live && !was.Live {
			c.reach.relisted(now.Addr(), time.Now())
		}
	}
}
