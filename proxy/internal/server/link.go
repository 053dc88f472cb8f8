package server

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

const (
	// relayCheck is how often a wait for a broker is broken to see whether it still has a point.
	relayCheck = 2 * time.Second
	// maxRelayWait is far above the longest rebalance that anybody configures.
	maxRelayWait = 2 * time.Hour
	// silenceMargin is how long after its own wait a Fetch is given up, and any other request in an outage.
	silenceMargin = 15 * time.Second
)

// brokerLink is a connection's own way to its broker, dialled on first need.
type brokerLink struct {
	link     *upstream.Conn
	keepLink func() bool // stops the link from being closed with the sidecar
	held     []*wire.Buffer
}

// forward sends a request and waits for its response to begin. It reads n bytes of
// the response into buf, at least its size.
func (c *conn) forward(r request, buf []byte) (size, n int, err error) {
	if err := c.openLink(r); err != nil {
		return 0, 0, err
	}
	socket, now := c.link.Socket, time.Now()
	socket.SetDeadline(now.Add(relayCheck))
	if len(r.frame) > wire.SmallFrame {
		socket.SetWriteDeadline(now.Add(frameTimeout))
	}
	if err := sock.Write(socket, [][]byte{binary.BigEndian.AppendUint32(nil, uint32(len(r.frame))), r.frame}); err != nil {
		return 0, 0, err
	}
	if r.api() == kmsg.ShareFetch {
		defer c.passOnHangUp()()
	}
	for giveUp := now.Add(patienceFor(r.RequestHeader, r.body)); n < 4; {
		m, err := socket.Read(buf[n:])
		n += m
		switch {
		case err == nil:
		case errors.Is(err, io.EOF):
			return 0, 0, errors.New("the broker closed the connection")
		case !errors.Is(err, os.ErrDeadlineExceeded), time.Now().After(giveUp):
			return 0, 0, err
		case r.api() != kmsg.Fetch && time.Since(now) > silenceMargin && c.cluster.Health() != nil:
			return 0, 0, err
		case r.api() == kmsg.ShareFetch && r.wantsResponse && time.Since(now) < silenceMargin:
			// Even for a client that has gone, the response may hold a record's last delivery.
			socket.SetReadDeadline(time.Now().Add(relayCheck))
		case c.clientGone():
			return 0, 0, errClientGone
		default:
			socket.SetReadDeadline(time.Now().Add(relayCheck))
		}
	}
	size = int(int32(binary.BigEndian.Uint32(buf)))
	if size < 4 || n-4 > size {
		return 0, 0, errBadResponse
	}
	return size, n, nil
}

// passOnHangUp lets the broker know at once if the client goes, until stop is called. Otherwise its ShareFetch would
// acquire records that nobody sees, and use up their deliveries. A response that is on its way can still be read.
func (c *conn) passOnHangUp() (stop func()) {
	link, done := c.link.Socket, make(chan struct{})
	c.reader.arm() // an earlier deadline may still be set
	go func() {
		defer close(done)
		if c.tcp.AwaitHangUp() {
			sock.HangUp(link)
			c.server.log.Debug("a share group's member left while its fetch waited", "client", c.tcp.RemoteAddr().String())
		}
	}()
	return func() {
		_ = c.tcp.SetReadDeadline(longAgo) // the next read sets its own again
		<-done
	}
}

// patienceFor gives up on a silent broker before a consumer would, since a producer
// may share its connection. For other APIs only the client knows how long is too long.
func patienceFor(h wire.RequestHeader, body []byte) time.Duration {
	const firstWithoutReplicaID = 15
	if h.Key != kmsg.Fetch.Int16() || len(body) < 8 {
		return maxRelayWait
	}
	if h.Version < firstWithoutReplicaID {
		body = body[4:]
	}
	return time.Duration(max(int32(binary.BigEndian.Uint32(body)), 0))*time.Millisecond + silenceMargin
}

func (c *conn) openLink(r request) error {
	if c.link != nil && c.link.Ready(c.context()) {
		return nil
	}
	c.dropLink()
	link, err := c.cluster.Dial(r.context(), c.relayTarget())
	if err != nil {
		return err
	}
	c.link = link
	c.keepLink = context.AfterFunc(c.context(), link.Close)
	return nil
}

func (c *conn) dropLink() {
	if c.link != nil {
		c.keepLink()
		c.link.Close()
		c.link = nil
	}
}
