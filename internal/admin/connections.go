package admin

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

// connections keeps a server under its limit. The connection that has waited longest for a request makes room for a new
// one, so that callers who only hold connections open cannot keep a probe or an operator out.
type connections struct {
	limit int

	mu sync.Mutex
	// waitingSince is zero for a connection whose request is being answered.
	waitingSince map[net.Conn]time.Time
}

// changed is an http.Server's ConnState.
func (c *connections) changed(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, kept := c.waitingSince[conn]; !kept && state != http.StateNew {
		return
	}
	switch state {
	case http.StateNew, http.StateIdle:
		c.waitingSince[conn] = time.Now()
	case http.StateActive:
		c.waitingSince[conn] = time.Time{}
	default:
		delete(c.waitingSince, conn)
	}
	if len(c.waitingSince) > c.limit {
		c.evict(conn)
	}
}

// evict closes the newcomer only if all others are being answered.
func (c *connections) evict(newcomer net.Conn) {
	oldest := newcomer
	for conn, since := range c.waitingSince {
		if !since.IsZero() && (oldest == newcomer || since.Before(c.waitingSince[oldest])) {
			oldest = conn
		}
	}
	delete(c.waitingSince, oldest)
	if secure, ok := oldest.(*tls.Conn); ok {
		oldest = secure.NetConn() // TLS's own Close may wait for the peer
	}
	_ = oldest.Close()
}
