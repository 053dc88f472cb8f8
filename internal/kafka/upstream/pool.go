package upstream

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A principal has at most 16 connections of the sidecar's own to a broker: maxPipes for Produce,
// two for an isolated attempt, and these.
const (
	maxShared    = 2
	maxFetching  = 1
	idleConnLife = 2 * time.Minute // well below the ten after which Kafka closes one
	// maxSetApart bounds the connections that are kept for throttled client IDs, which come on top of those.
	maxSetApart = 64
)

// line names connections that can stand in for each other. A broker serves a connection's
// requests in order, so Fetch, which may be large or wait for records, has a line of its own. So has
// a client ID that the broker has throttled: it reads nothing meanwhile from the connection, whoever else is using it.
type line struct {
	addr      string
	fetch     bool
	throttled string // the client ID; "" for the line that all others share
}

func (l line) limit() int {
	switch {
	case l.throttled != "":
		return 1
	case l.fetch:
		return maxFetching
	}
	return maxShared
}

// connPool holds one principal's connections for requests other than Produce.
type connPool struct {
	ctx  context.Context // ends all of them
	dial func(context.Context, target) (*Conn, error)
	// absent reports an address at which another connection is not worth a dial.
	absent func(addr string) bool

	mu    sync.Mutex
	lines map[line][]*sharedConn
}

// get returns the least busy connection of a line. If even that one is busy and there is room, it opens another.
func (p *connPool) get(ctx context.Context, to target, fetch bool) (*sharedConn, error) {
	l := line{addr: to.addr, fetch: fetch}
	s := p.choose(ctx, l, to)
	select {
	case <-s.dialled:
	case <-ctx.Done(): // the dial goes on, so that a caller in a hurry does not waste it
		s.release()
		return nil, ctx.Err()
	}
	if s.dialErr == nil {
		return s, nil
	}
	if other := p.takeConnected(l); other != nil {
		return other, nil
	}
	return nil, s.dialErr
}

func (p *connPool) choose(ctx context.Context, l line, to target) *sharedConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own := (line{l.addr, l.fetch, clientIDOf(ctx)}); p.lines[own] != nil && len(p.usable(own)) > 0 {
		l = own
	}
	conns := p.usable(l)
	if len(conns) > 0 {
		best := slices.MinFunc(conns, func(a, b *sharedConn) int { return a.users - b.users })
		if best.users == 0 || len(conns) >= l.limit() || p.absent(l.addr) {
			best.users++
			return best
		}
	}
	s := newSharedConn(ctx, p, l)
	p.lines[l] = append(conns, s)
	go s.connect(to)
	return s
}

// setApart leaves a shared connection to the client ID that was throttled on it, until it closes.
func (p *connPool) setApart(s *sharedConn, client string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.line.throttled != "" || p.countSetApart() >= maxSetApart {
		return
	}
	p.lines[s.line] = slices.DeleteFunc(p.lines[s.line], func(other *sharedConn) bool { return other == s })
	s.line.throttled = client
	p.lines[s.line] = append(p.lines[s.line], s)
}

// countSetApart needs the lock.
func (p *connPool) countSetApart() (n int) {
	for l, conns := range p.lines {
		if l.throttled != "" {
			n += len(conns)
		}
	}
	return n
}

// takeConnected returns nil if the line has no connection that is set up.
func (p *connPool) takeConnected(l line) *sharedConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.usable(l) {
		if s.conn != nil {
			s.users++
			return s
		}
	}
	return nil
}

// hasConnected reports whether a request other than Fetch may find a connection that is set up.
func (p *connPool) hasConnected(addr string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.lines[line{addr: addr}], func(s *sharedConn) bool { return s.conn != nil })
}

// usable drops a line's connections that can take no more requests, and returns the others. It needs the lock.
func (p *connPool) usable(l line) []*sharedConn {
	p.lines[l] = slices.DeleteFunc(p.lines[l], func(s *sharedConn) bool {
		if s.conn != nil && (s.users == 0 && !s.conn.open() || s.conn.clusterID != s.conn.cluster.ID()) {
			s.close()
		}
		return s.ctx.Err() != nil
	})
	return p.lines[l]
}

func (p *connPool) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l, conns := range p.lines {
		for _, s := range conns {
			if s.users == 0 && time.Since(s.lastUsed) > idleConnLife {
				s.close()
			}
		}
		if len(p.usable(l)) == 0 {
			delete(p.lines, l)
		}
	}
}
