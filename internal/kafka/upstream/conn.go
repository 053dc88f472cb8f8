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
)

const (
	// OwnClientID is how the sidecar presents itself when it speaks for no client, and always its software's name.
	OwnClientID = "weir"
	// maxResponse bounds a response that is held whole. Relayed ones stream, and have no bound.
	maxResponse = 128 << 20
	// maxAPIVersions is the newest ApiVersions that needs no cluster or node ID.
	maxAPIVersions = 4
)

// Conn is a connection to a broker of the right cluster, ready for requests. It
// is not safe for concurrent use. Nothing is buffered between requests, so its
// user may write a frame to Socket and read the response from there.
type Conn struct {
	Socket net.Conn

	cluster     *Cluster
	clusterID   string // as the broker reported it
	target      target
	address     *address
	versions    *kmsg.ApiVersionsResponse
	correlation int32
	step        *time.Timer // that each request starts anew, while the connection is being set up
	renewAt     time.Time   // of the SASL session; zero: never
	closeOnce   sync.Once
}

// greet authenticates, and asks for the cluster's ID and brokers.
func (conn *Conn) greet(ctx context.Context) (*kmsg.MetadataResponse, error) {
	if err := conn.authenticate(ctx); err != nil {
		return nil, err
	}
	resp, err := conn.Request(ctx, brokersOnly())
	if errors.Is(err, io.EOF) && conn.cluster.opts.SASL == nil && conn.cluster.isRoot() {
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

// supported returns the versions of an API that a broker serves. newest is -1 if there are none, or versions is nil.
func supported(versions *kmsg.ApiVersionsResponse, key int16) (oldest, newest int16) {
	if versions == nil {
		return 0, -1
	}
	for _, api := range versions.ApiKeys {
		if api.ApiKey == key {
			return api.MinVersion, api.MaxVersion
		}
	}
	return 0, -1
}

// chooseVersion gives req the newest version that both sides know.
func (conn *Conn) chooseVersion(req kmsg.Request) error {
	oldest, newest := supported(conn.versions, req.Key())
	version := min(newest, req.MaxVersion())
	if version < oldest {
		return fmt.Errorf("the broker serves no version of %s that the sidecar knows", kmsg.NameForKey(req.Key()))
	}
	req.SetVersion(version)
	return nil
}

// Request sends req at the newest version that both sides know. After an error the connection is of no more use.
func (conn *Conn) Request(ctx context.Context, req kmsg.Request) (kmsg.Response, error) {
	if err := conn.chooseVersion(req); err != nil {
		return nil, err
	}
	body, err := conn.roundTrip(ctx, req)
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	if err := decodeResponse(body, resp); err != nil {
		return nil, err
	}
	return resp, nil
}

func decodeResponse(body []byte, resp kmsg.Response) error {
	if err := resp.ReadFrom(body); err != nil {
		return fmt.Errorf("reading %s: %w", kmsg.NameForKey(resp.Key()), err)
	}
	return nil
}

func noResponse(key int16, cause error) error {
	return fmt.Errorf("no response to %s: %w", kmsg.NameForKey(key), cause)
}

// roundTrip returns the body of the response. After an error the connection is of no more use.
func (conn *Conn) roundTrip(ctx context.Context, req kmsg.Request) (body []byte, err error) {
	socket := conn.Socket
	stop := context.AfterFunc(ctx, func() { _ = socket.SetDeadline(time.Unix(1, 0)) })
	defer func() {
		if !stop() {
			body, err = nil, noResponse(req.Key(), ctx.Err())
		}
	}()
	if conn.step != nil {
		conn.step.Reset(dialTimeout)
	}
	correlation, err := conn.send(encodeRequest(ctx, req))
	if err != nil {
		return nil, err
	}
	return conn.receive(correlation, req.Key(), req.GetVersion())
}

// encodeRequest leaves the correlation ID to send.
func encodeRequest(ctx context.Context, req kmsg.Request) []byte {
	return wire.AppendRequest(nil, 0, clientIDOf(ctx), req)
}

func (conn *Conn) send(frame []byte) (correlation int32, err error) {
	const correlationAt = 8 // after the size, the API key and the version
	conn.correlation++
	binary.BigEndian.PutUint32(frame[correlationAt:], uint32(conn.correlation))
	_, err = conn.Socket.Write(frame)
	return conn.correlation, err
}

// receive returns the body of the next response. Its frame is never released, since a decoded response may point into it.
func (conn *Conn) receive(correlation int32, key, version int16) ([]byte, error) {
	_, body, err := readResponse(conn.Socket, correlation, key, version)
	if err == nil {
		conn.address.hear(time.Now())
	}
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
