package upstream

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// A broker serves the requests of one connection one at a time, so partitions
// that share a connection wait for each other. A partition with nothing in flight
// therefore takes a free connection if it can, and never a stalled one if it can help it.
const (
	eagerPipes   = 4  // to a broker, opened whenever all are busy
	crowdedPipes = 10 // to a broker, opened when all are crowded
	maxPipes     = 11 // to a broker, opened when all are stalled
	stallAfter   = 100 * time.Millisecond
	routeLife    = 10 * time.Minute
)

var (
	errBrokerLost = errors.New("the broker has left the cluster")
	errLeft       = errors.New("the sidecar has moved to another cluster")
)

// ProduceCall is one attempt to write one batch. The caller must not change or
// resubmit it until Done is called.
type ProduceCall struct {
	Topic     *Topic
	Partition int32
	Acks      int16
	Timeout   time.Duration // how long the broker may wait for its replicas

	// The batch is Head followed by Body. Neither is touched once Done is called.
	Head, Body []byte

	Pin *Pin // nil: the newest version, and no transaction
	// OwnProducer says that the batch has its client's own producer ID, and owes an order only to other such batches with that ID.
	OwnProducer bool

	ClientID string // as the broker sees it, for its quotas and logs

	// Done is called exactly once, never on the goroutine that gave the call, and with no
	// lock of this package held. It may call Produce. It should not wait, since it
	// holds up the responses behind it.
	Done func(ProduceResult)

	route *route
}

// Pin stands for a client's request whose batches go on as they came. Its calls share a request with no others.
type Pin struct {
	Version         int16
	TransactionalID *string
	// Abandoned says that the client no longer waits. It may be nil.
	Abandoned *atomic.Bool
}

// patience is how long the broker may be silent about a call. One that goes on as it came is not
// failed before its client gives up by itself, since the client's resend could double it.
func (call *ProduceCall) patience() time.Duration {
	if pin := call.Pin; pin != nil && pin.Abandoned != nil && !pin.Abandoned.Load() {
		return call.Timeout + wire.ClientMargin
	}
	return call.Timeout
}

// ProduceResult is the outcome of a ProduceCall.
type ProduceResult struct {
	Err  error // no response came
	Sent bool  // false only if no byte of the request can have left
	// Redirected says that the call failed because another broker leads, to which later calls go.
	Redirected bool

	Response kmsg.ProduceResponseTopicPartition // zero for acks=0
	Throttle time.Duration
}

// router gives each call to a connection. Its lock guards all routes and pipes,
// and is never held during I/O or a callback.
type router struct {
	cluster *Cluster

	mu      sync.Mutex
	written sync.Cond // a pipe has finished a write
	routes  map[routeKey]*route
	pipes   map[int32][]*pipe // by broker
	unsent  []*pipe           // those that Queue has given calls since the last Flush
	plans   uint64            // counts requestPlans
	closed  bool
	running sync.WaitGroup

	lastClient string // the client ID of the latest call
}

func (r *router) init(c *Cluster) {
	r.cluster, r.written.L = c, &r.mu
	r.routes, r.pipes = map[routeKey]*route{}, map[int32][]*pipe{}
}

// Produce makes one attempt for a call, at its partition's leader. It never waits.
// Calls for one partition go out in order, on one connection while any is in flight; but see OwnProducer.
func (c *Cluster) Produce(call *ProduceCall) {
	r := &c.router
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.accept(call); p != nil {
		p.flush(false)
	}
}

// Queue is Produce for a call that others will follow at once. It takes its place in
// the order, but may wait for Flush, so that calls on one connection share a request.
func (c *Cluster) Queue(call *ProduceCall) {
	r := &c.router
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.accept(call); p != nil && !slices.Contains(r.unsent, p) {
		r.unsent = append(r.unsent, p)
	}
}

// Flush sends what has been queued. It never waits.
func (c *Cluster) Flush() {
	r := &c.router
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.unsent) > 0 {
		p := r.unsent[0]
		r.unsent = slices.Delete(r.unsent, 0, 1)
		p.flush(false)
	}
}

// accept returns the pipe that has taken the call, or fails the call.
func (r *router) accept(call *ProduceCall) *pipe {
	p, err := r.assign(call, time.Now())
	if err != nil {
		r.cluster.Refresh()
		go call.Done(ProduceResult{Err: err, Redirected: errors.Is(err, errLeaderMoved)})
	}
	return p
}

func (r *router) assign(call *ProduceCall, now time.Time) (*pipe, error) {
	if r.closed {
		return nil, errClosed
	}
	key := routeKey{call.Topic.Name, call.Partition}
	rt := r.routes[key]
	if rt == nil {
		rt = &route{}
		r.routes[key] = rt
	}
	rt.used, r.lastClient = now, call.ClientID
	leader, err := r.cluster.memory.leader(call.Topic, call.Partition)
	if err != nil {
		return nil, err
	}
	p, err := rt.follow(call, leader)
	if err != nil {
		return nil, err
	}
	if p == nil {
		p = r.pick(leader, call.ClientID, now)
	}
	if p.clusterID != call.Topic.ClusterID {
		return nil, errTopicGone
	}
	rt.add(call, p)
	p.enqueue(call, now)
	return p, nil
}

// pick chooses a connection for a partition that has nothing in flight: the least busy of the first few that are
// neither stalled nor crowded, so that those opened for that reason fall out of use again. A client that is throttled waits where
// it was told to, rather than get round that, and other clients keep away from there.
func (r *router) pick(broker int32, client string, now time.Time) *pipe {
	pipes := r.pipes[broker]
	var best, leastCrowded *pipe
	usable := 0
	for _, p := range pipes {
		throttled := now.Before(p.throttledUntil)
		if throttled && p.client == client {
			return p
		}
		if throttled || p.stalled(now) || usable == eagerPipes {
			continue
		}
		if p.crowded() {
			if leastCrowded == nil || len(p.inFlight) < len(leastCrowded.inFlight) {
				leastCrowded = p
			}
			continue
		}
		usable++
		if best == nil || !best.idle() && (p.idle() || p.waitingSince.After(best.waitingSince)) {
			best = p
		}
	}
	switch {
	case best != nil && (best.idle() || len(pipes) >= eagerPipes || !r.cluster.brokerAbsence(broker).Since.IsZero()):
		return best
	case leastCrowded != nil && len(pipes) >= crowdedPipes:
		return leastCrowded
	case len(pipes) >= maxPipes:
		return slices.MinFunc(pipes, func(a, b *pipe) int { return cmp.Compare(now.Sub(a.waitingSince).Abs(), now.Sub(b.waitingSince).Abs()) })
	}
	p := newPipe(r, broker)
	r.pipes[broker] = append(pipes, p)
	r.running.Go(p.run)
	return p
}

// obey pauses the connection on which a client was throttled, and the others to that broker that it is using.
func (r *router) obey(throttled *pipe, client string, until time.Time) {
	throttled.client = client
	for _, p := range r.pipes[throttled.broker] {
		if p.client == client && until.After(p.throttledUntil) {
			p.throttledUntil = until
			p.progress(until)
		}
	}
}

// Progress describes the connection that a partition's last call was given to.
type Progress struct {
	Moved     time.Time // when the broker last responded on it
	Throttled time.Time // until when the broker throttles it
	Waiting   bool      // a call of the partition is on it
}

// Progress tells how a partition's calls are getting on.
func (c *Cluster) Progress(topic string, partition int32) Progress {
	c.router.mu.Lock()
	defer c.router.mu.Unlock()
	rt := c.router.routes[routeKey{topic, partition}]
	if rt == nil || rt.last == nil {
		return Progress{}
	}
	return Progress{rt.last.responded, rt.last.throttledUntil, rt.waiting()}
}

// abortIf ends the connections for which reason returns an error.
func (r *router) abortIf(reason func(*pipe) error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, pipes := range r.pipes {
		for _, p := range slices.Clone(pipes) {
			if err := reason(p); err != nil {
				p.abort(err)
			}
		}
	}
}

// AbortWrites fails the Produce calls that are under way, those of its principals too. Each result says whether it was sent.
func (c *Cluster) AbortWrites() {
	c.router.abortIf(func(*pipe) error { return errLeft })
	c.eachPrincipal((*Cluster).AbortWrites)
}

// dropLostBrokers spares calls the wait for a broker that the cluster has given up on.
func (r *router) dropLostBrokers() {
	r.abortIf(func(p *pipe) error {
		if p.clusterID != r.cluster.ID() {
			return errTopicGone
		}
		b, known := r.cluster.Broker(p.broker)
		stalled := p.idle() || time.Since(p.waitingSince) > stallAfter
		if !known || (p.conn != nil && p.conn.target.addr != b.Addr()) || (!b.Live && stalled) {
			return errBrokerLost
		}
		return nil
	})
}

// expire closes connections and forgets partitions that have long been idle.
func (r *router) expire() {
	r.abortIf(func(p *pipe) error {
		if p.idle() && time.Since(p.waitingSince) > idleConnLife {
			return errIdle
		}
		return nil
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, rt := range r.routes {
		if !rt.waiting() && time.Since(rt.used) > routeLife {
			delete(r.routes, key)
		}
	}
}

// activeTopics lists the topics written to lately. It is never nil, which would mean all.
func (r *router) activeTopics() []kmsg.MetadataRequestTopic {
	r.mu.Lock()
	defer r.mu.Unlock()
	topics := []kmsg.MetadataRequestTopic{}
	seen := map[string]bool{}
	for key := range r.routes {
		if !seen[key.topic] {
			seen[key.topic] = true
			topics = append(topics, kmsg.MetadataRequestTopic{Topic: &key.topic})
		}
	}
	return topics
}

func (r *router) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.abortIf(func(*pipe) error { return errClosed })
	r.running.Wait()
}

// ActivePartitions counts the partitions written to in the last ten minutes, once for each principal.
func (c *Cluster) ActivePartitions() int {
	others := 0
	c.eachPrincipal(func(principal *Cluster) { others += principal.ActivePartitions() })
	c.router.mu.Lock()
	defer c.router.mu.Unlock()
	return others + len(c.router.routes)
}
