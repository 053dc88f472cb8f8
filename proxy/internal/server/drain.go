package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// lastRequestWait is how long a connection that is being closed may be quiet before its client is taken to have sent all.
const lastRequestWait = 100 * time.Millisecond

// Drain takes no more connections, and no more requests that expect a response. Until ctx ends, it responds
// to those already read, takes the acks=0 writes that clients have sent, and delivers what it can of the outboxes.
func (s *Server) Drain(ctx context.Context) error {
	conns := s.stop()
	for _, c := range conns {
		c.stopReading()
	}
	// Only producers are worth waiting for: a relayed request may wait at its broker for minutes.
	return s.engine.Drain(ctx, func() bool {
		return slices.ContainsFunc(conns, func(c *conn) bool { return c.produced.Load() && !c.finished.Load() })
	})
}

// endsForShutdown reports whether a producer's connection has stopped serving for a shutdown, between two frames.
func (c *conn) endsForShutdown(err error) bool {
	return c.produced.Load() && c.reader.stopped.Load() && (err == nil || errors.Is(err, errStopping) || errors.Is(err, errClientGone))
}

// readToTheEnd tells the client that no more responses come, and reads what it has sent until it hangs up or is quiet.
// A socket that is closed with unread bytes is reset, which can cost the client responses that it has not read, and make it
// send those batches again. And an acks=0 client counts the unread writes as done, so those are served. It resends all others.
func (c *conn) readToTheEnd() {
	_ = c.socket.(interface{ CloseWrite() error }).CloseWrite() // the reads below fail too
	c.reader.inFrame = true
	for start := time.Now(); c.responses.awaitRoom(); {
		if c.dismissal.Load() != nil && time.Since(start) > stopPatience { // a removed user must not write for ever
			break
		}
		c.reader.within(lastRequestWait)
		c.reader.arm() // the stop has moved the socket's deadline
		if _, err := c.in.Peek(1); err != nil {
			break
		}
		c.reader.within(stopPatience)
		frame, err := c.readFrame()
		if err != nil {
			break
		}
		if expectsNoResponse(frame.B) {
			_ = c.handle(frame) // a Produce request reports its faults itself
		} else {
			c.server.budget.Release(len(frame.B))
		}
		frame.Release()
	}
	c.responses.awaitEmpty()
}

func expectsNoResponse(frame []byte) bool {
	h, body, err := wire.ParseRequestHeader(frame)
	if err != nil || h.Key != kmsg.Produce.Int16() || !known(h.Key, h.Version) {
		return false
	}
	request, err := wire.DecodeRequest(h, body)
	return err == nil && request.(*kmsg.ProduceRequest).Acks == 0
}
