package replica

import (
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	tickEvery       = 100 * time.Millisecond
	alterISRTimeout = 5 * time.Second
	// compactInternalEvery is short because a coordinator that takes over must read all that is uncompacted.
	compactInternalEvery = 500 * time.Millisecond
	// fetchMargin is how long past its wait a leader may take to respond.
	fetchMargin = 10 * time.Second
	// longestRedial is short of reconnectGrace, and keeps a leader that has just started from waiting long.
	longestRedial = 250 * time.Millisecond
)

// Cluster is how a Manager reaches the other brokers.
type Cluster struct {
	Dial     interbroker.Dial
	AlterISR func(context.Context, []meta.ISRChange) ([]error, error)
}

// Run runs a Manager on the real clock and network until ctx ends. An image must have been applied.
func Run(ctx context.Context, m *Manager, cluster Cluster) {
	var running sync.WaitGroup
	defer running.Wait()
	proposals := make(chan []meta.ISRChange, 1)
	running.Go(func() { sendProposals(ctx, m, cluster, proposals) })
	running.Go(func() {
		for sleep(ctx, tickEvery, nil) {
			if changes := m.Tick(); len(changes) > 0 {
				select {
				case proposals <- changes:
				default: // they are proposed again
				}
			}
		}
	})
	running.Go(func() { m.repeat(ctx, func(s *settings) time.Duration { return s.maintainEvery }, m.Maintain) })
	running.Go(func() {
		m.repeat(ctx, func(s *settings) time.Duration { return s.compactEvery }, func() { m.Compact(ctx, false) })
	})
	running.Go(func() {
		m.repeat(ctx, func(s *settings) time.Duration { return min(s.compactEvery, compactInternalEvery) }, func() { m.Compact(ctx, true) })
	})
	for started := 0; ctx.Err() == nil; {
		fetchers, more := m.Fetchers()
		for _, f := range fetchers[started:] {
			running.Go(func() { runFetcher(ctx, f, cluster.Dial) })
		}
		started = len(fetchers)
		select {
		case <-more:
		case <-ctx.Done():
		}
	}
}

// repeat runs a job until ctx ends, with a pause before each run. A change of the settings applies to the pause under way.
func (m *Manager) repeat(ctx context.Context, pause func(*settings) time.Duration, job func()) {
	for ended := time.Now(); ctx.Err() == nil; {
		s := m.state.Load()
		if left := pause(&s.settings) - time.Since(ended); left > 0 {
			sleep(ctx, left, s.superseded)
			continue
		}
		job()
		ended = time.Now()
	}
}

// sleep waits for a time or a signal, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-signal:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func sendProposals(ctx context.Context, m *Manager, cluster Cluster, proposals <-chan []meta.ISRChange) {
	for {
		select {
		case <-ctx.Done():
			return
		case changes := <-proposals:
			attempt, cancel := context.WithTimeout(ctx, alterISRTimeout)
			_, err := cluster.AlterISR(attempt, changes)
			cancel()
			if err != nil && ctx.Err() == nil {
				m.noisy.Warn("the controller has not confirmed a change of in-sync replicas", "partitions", len(changes), "error", err)
			}
		}
	}
}

// runFetcher copies from one leader, over one connection after another.
func runFetcher(ctx context.Context, f *Fetcher, dial interbroker.Dial) {
	var pause time.Duration
	for ctx.Err() == nil {
		f.Reset()
		req, wait := f.Request()
		if req == nil {
			sleep(ctx, wait, f.Changed())
			continue
		}
		responded, err := fetchUntilChanged(ctx, f, dial, req)
		if responded || err == nil {
			pause = 0
		}
		if err != nil {
			if pause == longestRedial {
				f.manager.noisy.Warn("cannot reach a leader", "leader", f.Leader, "error", err)
			}
			pause = min(max(2*pause, firstRetry), longestRedial)
			sleep(ctx, pause, f.Changed())
		}
	}
}

// fetchUntilChanged fetches on a new connection. It hangs up when the partitions change, since that is the only
// way to take back a request that is waiting at the leader, and a new leader's first write waits for this one.
func fetchUntilChanged(ctx context.Context, f *Fetcher, dial interbroker.Dial, req *kmsg.FetchRequest) (responded bool, err error) {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	defer func() {
		if ctx.Err() != nil {
			err = nil
		}
	}()
	watching.Go(func() {
		select {
		case <-f.Changed():
			hangUp()
		case <-ctx.Done():
		}
	})
	socket, err := dial(ctx, f.Leader)
	if err != nil {
		return false, err
	}
	conn := interbroker.NewConn(socket)
	context.AfterFunc(ctx, conn.Close)

	var resp kmsg.FetchResponse
	for {
		wait := time.Duration(req.MaxWaitMillis) * time.Millisecond
		frame, err := conn.RoundTrip(time.Now().Add(wait+fetchMargin), req, &resp)
		if err != nil {
			return responded, err
		}
		err = f.Handle(&resp)
		frame.Release()
		if err != nil {
			return responded, err
		}
		responded = true
		for req, wait = f.Request(); req == nil; req, wait = f.Request() {
			if !sleep(ctx, wait, nil) {
				return true, nil
			}
		}
	}
}
