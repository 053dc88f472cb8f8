package upstream

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

const (
	// OwnClientID is how the sidecar presents itself when it speaks for no client, and always its software's name.
	OwnClientID = "weir"
	// dialTimeout is for each step of a new connection, which takes many round trips in all: TCP, TLS, and each request.
	dialTimeout = 5 * time.Second
	// maxResponse bounds a response that is held whole. Relayed ones stream, and have no bound.
	maxResponse = 128 << 20
	// maxAPIVersions is the newest ApiVersions that needs no cluster or node ID.
	maxAPIVersions = 4
)

// target is an address to dial: a broker's, or a seed (broker is AnyBroker).
type target struct {
	broker int32
	addr   string
}

// Conn is a connection to a broker of the right cluster, ready for requests. It
// is not safe for concurrent use. Nothing is buffered between requests, so its
// user may write a frame to Socket and read the response from there.
type Conn struct {
	Socket net.Conn

	cluster     *Cluster
	clusterID   string // as the broker reported it
	target      target
	versions    *kmsg.ApiVersionsResponse
	correlation int32
	step        *time.Timer // that each request starts anew, while the connection is being set up
	renewAt     time.Time   // of the SASL session; zero: never
	lastUsed    time.Time
	closeOnce   sync.Once
}

// Dial opens a connection of the caller's own to a broker, or to AnyBroker.
func (c *Cluster) Dial(ctx context.Context, broker int32) (*Conn, error) {
	if broker == AnyBroker {
		return c.dialFirst(ctx, c.candidates())
	}
	if _, known := c.Broker(broker); !known { // FindCoordinator may name a broker before Metadata has
		if _, err := c.Metadata(ctx, brokersOnly()); err != nil {
			return nil, err
		}
	}
	to, err := c.targetFor(broker)
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx, to)
	if err != nil {
		c.Refresh()
	}
	return conn, err
}

func (c *Cluster) targetFor(broker int32) (target, error) {
	addr, ok := c.memory.address(broker)
	if !ok {
		c.Refresh()
		return target{}, fmt.Errorf("the address of broker %d is not known", broker)
	}
	return target{broker, addr}, nil
}

// dial makes sure of the broker's cluster. Producer IDs repeat from one cluster to the next, so no batch may reach another.
func (c *Cluster) dial(ctx context.Context, to target) (*Conn, error) {
	conn, metadata, err := c.dialUnchecked(ctx, to)
	if err != nil {
		return nil, err
	}
	if err := c.learn(to.addr, metadata, nil); err != nil {
		conn.Close()
		c.metrics.dialFailures.Inc()
		return nil, err
	}
	c.changed(c.memory.learnVersions(conn.versions))
	return conn, nil
}

// dialUnchecked returns a connection to whichever cluster is at the address, and that cluster's brokers.
func (c *Cluster) dialUnchecked(ctx context.Context, to target) (*Conn, *kmsg.MetadataResponse, error) {
	conn, metadata, err := c.connect(ctx, to)
	if err != nil && ctx.Err() == nil {
		c.metrics.dialFailures.Inc()
		c.reportRefusal(to, err)
	}
	return conn, metadata, err
}

func (c *Cluster) connect(ctx context.Context, to target) (*Conn, *kmsg.MetadataResponse, error) {
	limited, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := sock.Dial(limited, to.addr)
	if err != nil {
		return nil, nil, err
	}
	ctx, cutOff := context.WithCancelCause(ctx)
	defer cutOff(nil)
	step := time.AfterFunc(dialTimeout, func() { cutOff(ErrOverdue) })
	defer step.Stop()
	failed := func(err error) error {
		if errors.Is(context.Cause(ctx), ErrOverdue) { // the broker is there, and may only be slow
			err = ErrOverdue
		}
		return fmt.Errorf("connecting to %s: %w", to.addr, err)
	}
	local := socket.LocalAddr().String()
	c.greeting.Store(local, true)
	defer c.greeting.Delete(local)
	if c.opts.TLS != nil {
		socket, err = c.opts.TLS.Secure(ctx, socket, to.addr)
		if err != nil {
			return nil, nil, failed(err)
		}
	}
	c.metrics.connections.Inc()
	conn := &Conn{Socket: socket, cluster: c, target: to, step: step}
	metadata, err := conn.greet(ctx)
	conn.step = nil
	if err != nil {
		conn.Close()
		return nil, nil, failed(err)
	}
	conn.clusterID = clusterIDOf(metadata)
	return conn, metadata, nil
}

// greet learns the broker's versions, authenticates, and asks for the cluster's ID and brokers.
func (conn *Conn) greet(ctx context.Context) (*kmsg.MetadataResponse, error) {
	if err := conn.askVersions(ctx); err != nil {
		if conn.cluster.opts.TLS == nil && ctx.Err() == nil {
			return nil, fmt.Errorf("no response in plaintext (if the broker asks for TLS, set upstream.tls): %w", err)
		}
		return nil, err
	}
	if err := conn.authenticate(ctx); err != nil {
		return nil, err
	}
	resp, err := conn.request(ctx, brokersOnly())
	if errors.Is(err, io.EOF) && conn.cluster.opts.SASL == nil {
		return nil, errors.New("the broker closed the connection; if it asks for SASL, set upstream.sasl")
	} else if err != nil {
		return nil, err
	}
	return resp.(*kmsg.MetadataResponse), nil
}

func brokersOnly() *kmsg.MetadataRequest {
	return &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
}

func (conn *Conn) askVersions(ctx context.Context) error {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = OwnClientID, "1"
	for req.Version = maxAPIVersions; req.Version >= 0; req.Version-- {
		body, err := conn.roundTrip(ctx, req)
		if err != nil {
			return err
		}
		if len(body) >= 2 && int16(binary.BigEndian.Uint16(body)) == kerr.UnsupportedVersion.Code {
			continue
		}
		conn.versions = req.ResponseKind().(*kmsg.ApiVersionsResponse)
		if err := conn.versions.ReadFrom(body); err != nil {
			return fmt.Errorf("reading ApiVersions: %w", err)
		}
		if conn.versions.ErrorCode != 0 {
			return fmt.Errorf("ApiVersions failed with error %d", conn.versions.ErrorCode)
		}
		return nil
	}
	return errors.New("the broker knows no version of ApiVersions")
}

// supported returns the versions of an API that the broker serves; newest is -1 if none.
func (conn *Conn) supported(key int16) (oldest, newest int16) {
	for _, api := range conn.versions.ApiKeys {
		if api.ApiKey == key {
			return api.MinVersion, api.MaxVersion
		}
	}
	return 0, -1
}

// request sends req at the newest version that both sides know.
func (conn *Conn) request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	oldest, newest := conn.supported(req.Key())
	version := min(newest, req.MaxVersion())
	if version < oldest {
		return nil, fmt.Errorf("the broker serves no version of %s that the sidecar knows", kmsg.NameForKey(req.Key()))
	}
	req.SetVersion(version)
	body, err := conn.roundTrip(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	if err := resp.ReadFrom(body); err != nil {
		return nil, fmt.Errorf("reading %s: %w", kmsg.NameForKey(req.Key()), err)
	}
	return resp, nil
}

// roundTrip returns the body of the response. After an error the connection is of no more use.
func (conn *Conn) roundTrip(ctx context.Context, req kmsg.Request) (body []byte, err error) {
	socket := conn.Socket
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	defer func() {
		if !stop() {
			body, err = nil, fmt.Errorf("no response to %s: %w", kmsg.NameForKey(req.Key()), ctx.Err())
		}
	}()
	if conn.step != nil {
		conn.step.Reset(dialTimeout)
	}
	conn.correlation++
	if _, err := socket.Write(wire.AppendRequest(nil, conn.correlation, clientIDOf(ctx), req)); err != nil {
		return nil, err
	}
	// The frame is never released, since the decoded response may point into it.
	_, body, err = readResponse(socket, conn.correlation, req.Key(), req.GetVersion())
	return body, err
}

func readResponse(r io.Reader, correlation int32, key, version int16) (*wire.Buffer, []byte, error) {
	frame, err := wire.ReadFrame(r, maxResponse)
	if err != nil {
		return nil, nil, err
	}
	got, body, err := wire.ParseResponseHeader(frame.B, key, version)
	if err == nil && got != correlation {
		err = fmt.Errorf("got the response to request %d instead of %d", got, correlation)
	}
	return frame, body, err
}

// Close closes the connection. Unlike the other methods, it may be called at any time.
func (conn *Conn) Close() {
	conn.closeOnce.Do(func() {
		_ = conn.Socket.Close()
		conn.cluster.metrics.connections.Dec()
	})
}
