package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
)

const (
	requestTimeout = 30 * time.Second       // for one broker, unless the caller's context ends first
	anyTimeout     = 5 * time.Second        // for one broker, when another could respond instead
	dialStagger    = 200 * time.Millisecond // before the next address is tried as well

)

// Request sends req to a broker, or to AnyBroker, at the newest version that both
// sides know. With AnyBroker it may be sent to several in turn. The response's
// error codes are the caller's to check.
func (c *Cluster) Request(ctx context.Context, broker int32, req kmsg.Request) (kmsg.Response, error) {
	if broker == AnyBroker {
		var resp kmsg.Response
		err := c.onAnyBroker(ctx, func(s *sharedConn) (err error) {
			resp, err = s.request(ctx, req, anyTimeout)
			return err
		})
		return resp, err
	}
	to, err := c.targetFor(broker)
	if err != nil {
		return nil, err
	}
	s, err := c.pool.get(ctx, to, req.Key() == kmsg.Fetch.Int16())
	if err != nil {
		c.Refresh()
		return nil, err
	}
	defer s.release()
	return s.request(ctx, req, requestTimeout)
}

// onAnyBroker runs ask on one broker after another until it succeeds.
func (c *Cluster) onAnyBroker(ctx context.Context, ask func(*sharedConn) error) error {
	if err := c.firstContact(ctx); err != nil {
		return err
	}
	get := func(ctx context.Context, to target) (*sharedConn, error) { return c.pool.get(ctx, to, false) }
	candidates := c.candidates()
	// A connection that was open already may have been lost unnoticed, so its address gets a second try.
	again := c.pool.hasConnected(candidates[0].addr)
	for {
		s, err := firstToConnect(ctx, candidates, get, (*sharedConn).release)
		if err != nil {
			return err
		}
		err = ask(s)
		s.release()
		to := s.conn.target
		if err == nil {
			c.lastGood.Store(&to)
			return nil
		}
		if ctx.Err() != nil {
			return err
		}
		c.lastGood.Store(nil)
		candidates = slices.DeleteFunc(candidates, func(t target) bool { return t.addr == to.addr })
		if again {
			candidates, again = append(candidates, to), false
		}
		if len(candidates) == 0 {
			return err
		}
	}
}

// candidates lists every address worth trying, the most promising first.
func (c *Cluster) candidates() []target {
	var seeds, live, lost []target
	for _, addr := range c.opts.Seeds {
		seeds = append(seeds, target{AnyBroker, addr})
	}
	for _, b := range c.Brokers() {
		addr, ok := c.memory.address(b.ID)
		switch {
		case !ok || slices.Contains(c.opts.Seeds, addr):
		case b.Live:
			live = append(live, target{b.ID, addr})
		default:
			lost = append(lost, target{b.ID, addr})
		}
	}
	// A fleet of sidecars should not all lean on the same broker.
	for _, group := range [][]target{seeds, live} {
		rand.Shuffle(len(group), func(i, j int) { group[i], group[j] = group[j], group[i] })
	}
	all := slices.Concat(seeds, live, lost)
	if good := c.lastGood.Load(); good != nil {
		if i := slices.Index(all, *good); i > 0 {
			all[0], all[i] = all[i], all[0]
		}
	}
	absent := slices.DeleteFunc(slices.Clone(all), func(t target) bool { return !c.reach.isAbsent(t.addr) })
	present := slices.DeleteFunc(all, func(t target) bool { return slices.Contains(absent, t) })
	return append(present, absent...)
}

// firstToConnect returns the first connection that comes up, and discards any other. An address that stays
// silent holds up the next one only briefly.
func firstToConnect[C any](ctx context.Context, candidates []target, connect func(context.Context, target) (*C, error), discard func(*C)) (*C, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		conn *C
		err  error
	}
	outcomes := make(chan outcome)
	var winner *C
	var failure error
	for dialling := 0; dialling > 0 || (len(candidates) > 0 && ctx.Err() == nil); {
		var stagger <-chan time.Time
		if len(candidates) > 0 && ctx.Err() == nil {
			go func(to target) {
				conn, err := connect(ctx, to)
				outcomes <- outcome{conn, err}
			}(candidates[0])
			candidates, stagger = candidates[1:], time.After(dialStagger)
			dialling++
		}
		select {
		case <-stagger:
		case o := <-outcomes:
			dialling--
			switch {
			case o.err != nil:
				failure = mostTelling(failure, o.err)
			case winner != nil:
				discard(o.conn)
			default:
				winner = o.conn
				cancel()
			}
		}
	}
	if winner != nil {
		return winner, nil
	}
	return nil, mostTelling(failure, ctx.Err())
}

// mostTelling prefers refused credentials, and another cluster, to a broker that is down.
func mostTelling(first, second error) error {
	if first == nil || auth.Refused(second) || errors.As(second, new(*OtherClusterError)) {
		return second
	}
	return first
}
