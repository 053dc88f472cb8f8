package server

import "time"

const hangUpPoll = 100 * time.Millisecond

// hangUpForDeadBrokers ends the connections of producers that have no other way to learn that their broker has gone.
func (s *Server) hangUpForDeadBrokers() {
	tick := time.NewTicker(hangUpPoll)
	defer tick.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-tick.C:
		}
		s.mu.Lock()
		for c := range s.conns.All() {
			if c.producer.ShouldHangUp() {
				c.stopReading()
			}
		}
		s.mu.Unlock()
	}
}

// stopReading ends the connection between two requests, once it has responded to those that it has read.
func (c *conn) stopReading() {
	c.reader.stopped.Store(true)
	_ = c.tcp.SetReadDeadline(longAgo)
}
