package upstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// An address that fails is dialled again quickly for two seconds, so that a blip costs clients little, though at
// no more than the four connections a second that some clusters admit. Then it is dialled once a second.
const (
	firstDialPause = 50 * time.Millisecond
	blipDialPause  = 250 * time.Millisecond
	blipDials      = 8
	maxDialPause   = time.Second
)

func leastDialPause(failures int) time.Duration {
	if failures > blipDials {
		return maxDialPause
	}
	return min(firstDialPause<<(failures-1), blipDialPause)
}

// dialPause adds up to a quarter, so that a fleet does not dial in step.
func dialPause(failures int) time.Duration {
	pause := leastDialPause(failures)
	return pause + rand.N(pause/4)
}

// Absence describes a broker, or a cluster, that cannot be reached. It is zero for one that can.
type Absence struct {
	Since  time.Time // nothing has been heard from it since
	Silent bool      // it does not refuse, and so may only be slow

	serving bool // it takes no new connection, and has just responded on an old one
}

// servingFor outlasts the pause between two of the watcher's checks.
const servingFor = 2 * maxDialPause

// reach knows which addresses respond. That takes no credentials, so it holds for every principal.
type reach struct {
	mu         sync.RWMutex
	addresses  map[string]*address
	absent     atomic.Int32 // counts absences, which keeps the lock off the healthy path
	returned   chan struct{}
	lastReturn atomic.Int64 // when an absent address last responded, as time since started
}

// address is in one of three states:
//
//	present   anybody may dial it.
//	refusing  a dial has failed before the broker's first response. Only the watcher dials (watch.go), and
//	          everybody else gets its last error at once.
//	silent    a dial has timed out, or a check has gone without a response. Only the watcher dials, and
//	          everybody else waits for that, as long as their own dial would have taken to time out.
//
// A response to the watcher leads back to present. Connections that are open stay in use throughout: a broker at its
// limit of connections refuses new ones and serves the old.
type address struct {
	addr     string
	heard    atomic.Int64 // when it last responded on any connection, as time since started
	checking atomic.Bool
	absence  *absence // nil if present; guarded by reach.mu
}

type absence struct {
	since   time.Time
	err     error
	changed chan struct{} // closed and replaced when err changes, and closed at the end
	wanted  atomic.Bool   // somebody has asked for a connection since the watcher last looked

	relisted    chan struct{} // wakes the watcher
	wasRelisted bool
}

// started makes times fit an atomic integer without losing their monotonic reading.
var started = time.Now()

func (a *address) hear(at time.Time)    { a.heard.Store(int64(at.Sub(started))) }
func (a *address) lastHeard() time.Time { return started.Add(time.Duration(a.heard.Load())) }

func isSilence(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return errors.Is(err, ErrOverdue) || ok && timeout.Timeout()
}

func (r *reach) address(addr string) *address {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.addresses[addr]
	if a == nil {
		a = &address{addr: addr}
		r.addresses[addr] = a
	}
	return a
}

func (r *reach) absenceOf(addr string) Absence {
	if r.absent.Load() == 0 {
		return Absence{}
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	a := r.addresses[addr]
	if a == nil || a.absence == nil {
		return Absence{}
	}
	away := Absence{Since: a.absence.since, Silent: isSilence(a.absence.err)}
	if heard := a.lastHeard(); heard.After(away.Since) {
		away.Since, away.serving = heard, time.Since(heard) < servingFor
	}
	return away
}

func (r *reach) isAbsent(addr string) bool { return !r.absenceOf(addr).Since.IsZero() }

// state returns why the address is absent, if it is, and a channel that is closed when that changes.
func (r *reach) state(a *address) (<-chan struct{}, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if a.absence == nil {
		return nil, nil
	}
	a.absence.wanted.Store(true)
	return a.absence.changed, a.absence.err
}

// admit returns nil once the address may be dialled, or else the error that a dial would have met.
func (r *reach) admit(ctx context.Context, a *address) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	for {
		changed, err := r.state(a)
		if !isSilence(err) {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return err
		}
	}
}

// begin starts an absence. It returns nil if there is one already.
func (r *reach) begin(a *address, since time.Time, err error) *absence {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.absence != nil {
		return nil
	}
	a.absence = &absence{since: since, err: err, changed: make(chan struct{}), relisted: make(chan struct{}, 1)}
	r.absent.Add(1)
	return a.absence
}

// update takes in the outcome of one of the watcher's dials, unless its absence is over. It reports whether this ends it.
func (r *reach) update(a *address, away *absence, err error) (ended bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if a.absence != away {
		return false
	}
	close(away.changed)
	if err != nil {
		away.err, away.changed = err, make(chan struct{})
		return false
	}
	a.absence = nil
	r.absent.Add(-1)
	return true
}

// relisted says that clients are about to be sent to the broker again. The watcher dials at once, and budgets start
// anew. It counts once in an absence, since brokers that disagree would list it again and again.
func (r *reach) relisted(addr string, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.addresses[addr]
	if a == nil || a.absence == nil || a.absence.wasRelisted {
		return
	}
	a.absence.since, a.absence.wasRelisted = now, true
	signal(a.absence.relisted)
}

// brokerAbsence tells whether a broker can be reached. It never waits.
func (c *Cluster) brokerAbsence(id int32) Absence {
	if c.reach.absent.Load() == 0 {
		return Absence{}
	}
	addr, _ := c.memory.address(id)
	return c.reach.absenceOf(addr)
}

// BrokerUp reports whether the cluster lists a broker, and neither is known to be out of reach.
func (c *Cluster) BrokerUp(b Broker) bool {
	return b.Live && c.Health() == nil && !c.reach.isAbsent(b.Addr())
}

// LeaderAbsence tells whether a partition's leader, or its last one, can be reached. While the whole cluster
// cannot, which includes one that refuses the sidecar's credentials, no leader can. It never waits.
func (c *Cluster) LeaderAbsence(topic string, partition int32) Absence {
	var away Absence
	// A broker that has returned since the cluster was last asked makes that failure old news.
	if h := c.reachable.Load(); h != nil && h.err != nil && int64(h.at.Sub(started)) > c.reach.lastReturn.Load() {
		away.Since = h.since
	}
	leader := c.lastLeaderAbsence(topic, partition)
	if leader.Since.IsZero() || leader.serving {
		return away
	}
	if !away.Since.IsZero() && away.Since.Before(leader.Since) {
		leader.Since = away.Since
	}
	return leader
}

// LeaderRefuses reports whether a partition's leader, or its last one, refuses connections and serves none. It never waits.
func (c *Cluster) LeaderRefuses(topic string, partition int32) bool {
	leader := c.lastLeaderAbsence(topic, partition)
	return !leader.Since.IsZero() && !leader.Silent && !leader.serving
}

func (c *Cluster) lastLeaderAbsence(topic string, partition int32) Absence {
	if c.reach.absent.Load() == 0 {
		return Absence{}
	}
	t, known := c.Topic(topic)
	if !known || partition < 0 || int(partition) >= len(t.Partitions) {
		return Absence{}
	}
	return c.brokerAbsence(t.Partitions[partition].LastLeader)
}

// Returned receives when a broker, or the cluster, can be reached again. It is for one reader.
func (c *Cluster) Returned() <-chan struct{} { return c.reach.returned }
