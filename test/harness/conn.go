package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dev/relay"
)

// Conn is one connection that sends requests exactly as given, at the version
// set in each, with none of a client's routing or retries.
type Conn struct {
	net.Conn
	ClientID string

	t      testing.TB
	lastID int32
}

// Dial connects to a broker or sidecar until the test ends.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	conn, err := net.DialTimeout("tcp", addr, Patience)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &Conn{Conn: conn, ClientID: "raw", t: t}
}

// Send writes a request without waiting, and returns its correlation ID.
func (c *Conn) Send(request kmsg.Request) int32 {
	c.t.Helper()
	must(c.t, c.send(request))
	return c.lastID
}

func (c *Conn) send(request kmsg.Request) error {
	c.lastID++
	c.SetWriteDeadline(time.Now().Add(Patience))
	_, err := c.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID(c.ClientID)).AppendRequest(nil, request, c.lastID))
	return err
}

// Receive reads the next answer, which must be the one to that request and correlation ID.
func (c *Conn) Receive(request kmsg.Request, correlationID int32) (kmsg.Response, error) {
	c.SetReadDeadline(time.Now().Add(Patience))
	frame, err := relay.ReadFrame(c)
	if err != nil {
		return nil, err
	}
	response := request.ResponseKind()
	got, err := relay.DecodeResponse(frame, response)
	if got != correlationID {
		return nil, fmt.Errorf("the answer has correlation ID %d, not %d", got, correlationID)
	}
	return response, err
}

// Try sends a request and reads its answer. It is safe on any one goroutine.
func (c *Conn) Try(request kmsg.Request) (kmsg.Response, error) {
	if err := c.send(request); err != nil {
		return nil, err
	}
	return c.Receive(request, c.lastID)
}

// Call is [Conn.Try] for a request that has to be answered: Call[*kmsg.MetadataResponse](conn, request).
func Call[Response kmsg.Response](c *Conn, request kmsg.Request) Response {
	c.t.Helper()
	response, err := c.Try(request)
	if err != nil {
		c.t.Fatalf("%s v%d: %v", kmsg.NameForKey(request.Key()), request.GetVersion(), err)
	}
	return response.(Response)
}

// WaitClosed demands that the peer closes the connection without sending anything more.
func (c *Conn) WaitClosed() {
	c.t.Helper()
	c.SetReadDeadline(time.Now().Add(Patience))
	n, err := io.Copy(io.Discard, c)
	if n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatalf("want a closed connection, got %d bytes and the error %v", n, err)
	}
}

// InitProducerID returns a new idempotent producer's ID and epoch.
func (c *Conn) InitProducerID() (id int64, epoch int16) {
	c.t.Helper()
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = 4
	Retry(c.t, "a producer ID", func() error {
		response := Call[*kmsg.InitProducerIDResponse](c, request)
		id, epoch = response.ProducerID, response.ProducerEpoch
		return kerr.ErrorForCode(response.ErrorCode)
	})
	return id, epoch
}

// ProduceRequest returns a Produce v9 request for one batch, with a timeout of 30 s.
func ProduceRequest(topic string, partition int32, acks int16, batch []byte) *kmsg.ProduceRequest {
	request := kmsg.NewPtrProduceRequest()
	request.Version, request.Acks, request.TimeoutMillis = 9, acks, 30_000
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}
	return request
}

// Produce sends one batch with acks=all and returns its partition's answer.
func (c *Conn) Produce(topic string, partition int32, batch []byte) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return Call[*kmsg.ProduceResponse](c, ProduceRequest(topic, partition, -1, batch)).Topics[0].Partitions[0]
}
