package api

// Quotas are enforced as in Kafka: a request is served and its response sent at once, with a throttle time, and for
// that long nothing more is read from the connection. A fetch that is over quota gets no records. Other brokers are exempt.

import (
	"context"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/quota"
	"github.com/weirmq/weir/internal/kafka/wire"
)

const (
	// maxHeldConnections bounds the sockets that wait to be closed because their address connects too often.
	maxHeldConnections = 256
	// recheckEvery is how soon a paused connection notices that its quota has changed.
	recheckEvery = 250 * time.Millisecond
)

// throttling is a connection's state under quotas. Only the goroutine that reads requests uses it.
type throttling struct {
	// pause is to pass before the next request is read, unless the quota that asked for it changes.
	pause  time.Duration
	client quota.Client
	key    meta.QuotaKey
	limit  float64

	// fetchIsDue says that a fetch has been refused, so the next is served whatever the debt is by then.
	// Otherwise, of the consumers that share a quota, the nearest would always take it first.
	fetchIsDue bool
}

// meter measures one request. A call has none unless the cluster has quotas.
//
// It is also the call's context. Request time leaves out waiting, as in Kafka, and a handler cannot wait without
// asking for Done, so that stops the clock.
type meter struct {
	context.Context
	quotas meta.Quotas
	client quota.Client
	size   int // of the request

	started time.Time
	worked  atomic.Int64 // nanoseconds until the first wait; 0 before it
}

func (m *meter) Done() <-chan struct{} {
	m.worked.CompareAndSwap(0, int64(max(time.Since(m.started), 1)))
	return m.Context.Done()
}

// newMeter returns nil for a request that no quota can bind.
func (c *connection) newMeter(key int16, clientID string, size int) *meter {
	quotas := c.server.controller.Image().Quotas
	if len(quotas) == 0 || c.peer != noPeer || !c.sasl.Ready() || key == kmsg.SASLHandshake.Int16() || key == kmsg.SASLAuthenticate.Int16() {
		return nil
	}
	if key != kmsg.Produce.Int16() {
		c.drain() // which the handler would do on the clock
	}
	client := quota.Client{User: strings.TrimPrefix(c.principal, "User:"), ClientID: clientID}
	return &meter{Context: c.server.ctx, quotas: quotas, client: client, size: size, started: time.Now()}
}

func (c *call) charge(key meta.QuotaKey, amount int64) time.Duration {
	return c.conn.server.ledger.Charge(c.meter.quotas, key, c.meter.client, amount, time.Now())
}

// throttle charges an amount, and has the connection pause for the debt. It reports whether there is one.
func (c *call) throttle(key meta.QuotaKey, amount int64) bool {
	s, t := c.conn.server, &c.conn.throttling
	// The pause must end before the connection would count as idle.
	pause := min(c.charge(key, amount), s.limits.Idle/2).Truncate(time.Millisecond)
	if key == meta.RequestPercentage {
		pause = min(pause, s.limits.QuotaWindow) // one slow request, as after a stall of the broker, must not cost a group its member
	}
	if pause > t.pause {
		t.pause, t.client, t.key = pause, c.meter.client, key
		_, t.limit = c.meter.quotas.OfClient(key, t.client.User, t.client.ClientID)
	}
	return pause > 0
}

// requestTime returns the nanoseconds that the request has taken so far.
func (m *meter) requestTime() int64 {
	if worked := m.worked.Load(); worked > 0 {
		return worked
	}
	return int64(time.Since(m.started))
}

// throttleMillis charges the request's time, and returns the throttle time for its response. Call it once.
func (c *call) throttleMillis() int32 {
	if c.meter == nil {
		return 0
	}
	c.throttle(meta.RequestPercentage, c.meter.requestTime())
	return int32(min(c.conn.throttling.pause.Milliseconds(), math.MaxInt32))
}

// throttleProduce is throttleMillis for a Produce request, which is charged its bytes too.
func (c *call) throttleProduce(acks int16) int32 {
	if c.meter == nil {
		return 0
	}
	c.throttle(meta.ProducerByteRate, int64(c.meter.size))
	if acks == 0 {
		return 0 // Kafka charges it no time
	}
	return c.throttleMillis()
}

// fetchLimit returns how many bytes of records a fetch may be given, though a first batch may be larger.
// With 0 it is throttled, and must get its response at once.
func (c *call) fetchLimit() int32 {
	if c.meter == nil {
		return math.MaxInt32
	}
	t := &c.conn.throttling
	if !t.fetchIsDue && c.throttle(meta.ConsumerByteRate, 0) {
		t.fetchIsDue = true
		return 0
	}
	t.fetchIsDue = false
	_, limit := c.meter.quotas.OfClient(meta.ConsumerByteRate, c.meter.client.User, c.meter.client.ClientID)
	if limit == 0 {
		return math.MaxInt32
	}
	// One window's worth keeps the pauses short.
	return int32(min(limit*c.conn.server.limits.QuotaWindow.Seconds(), math.MaxInt32))
}

// chargeFetched counts a response to a fetch. It is the next fetch that pays.
func (c *call) chargeFetched(bytes int) {
	if c.meter != nil {
		c.charge(meta.ConsumerByteRate, int64(bytes))
	}
}

// appendMetered is wire.AppendResponse under quotas. The time for encoding counts against later requests.
func (c *call) appendMetered(dst []byte, resp kmsg.Response) []byte {
	if throttled, ok := resp.(kmsg.SetThrottleResponse); ok {
		throttled.SetThrottle(c.throttleMillis())
	}
	began := time.Now()
	dst = wire.AppendResponse(dst, c.correlationID, resp)
	c.charge(meta.RequestPercentage, int64(time.Since(began)))
	return dst
}

// pause lets the throttle time of the last request pass. The connection holds none of the budget meanwhile.
func (c *connection) pause() {
	s, t := c.server, &c.throttling
	began, pause := time.Now(), t.pause
	t.pause = 0
	s.metrics.throttled.WithLabelValues(string(t.key)).Inc()
	s.metrics.paused.Inc()
	s.log.Info("a quota pauses a client", "quota", t.key, "user", clip(t.client.User), "client_id", clip(t.client.ClientID), "client", c.host, "pause", pause)
	defer s.metrics.paused.Dec()
	c.keepAlive(began) // for the responses that are still owed
	for left := pause; left > 0 && s.sleep(min(left, recheckEvery)); left = pause - time.Since(began) {
		if _, limit := s.controller.Image().Quotas.OfClient(t.key, t.client.User, t.client.ClientID); limit != t.limit {
			break
		}
	}
	s.metrics.throttleTime.WithLabelValues(string(t.key)).Add(time.Since(began).Seconds())
}

// sleep returns false if the server closes first.
func (s *Server) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

// overConnectionRate refuses a client's connection if its address makes too many. As in Kafka, the socket is closed
// only after a pause, so that the client does not come straight back.
func (s *Server) overConnectionRate(c *connection) bool {
	pause := s.ledger.Connect(s.controller.Image().Quotas, c.host, time.Now())
	if pause == 0 {
		return false
	}
	s.metrics.dropped.WithLabelValues("quota").Inc()
	s.log.Warn("refused a connection: its address is over its connection_creation_rate", "client", c.host)
	select {
	case s.held <- struct{}{}:
		s.running.Go(func() {
			s.sleep(min(pause, s.limits.QuotaWindow))
			_ = c.closer.Close()
			<-s.held
		})
	default:
		_ = c.closer.Close()
	}
	return true
}
