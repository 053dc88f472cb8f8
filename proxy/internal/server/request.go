package server

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/produce"
)

// maxDecoded bounds the requests that the sidecar decodes, other than Produce,
// since a decoded request is many times the size of its bytes.
const maxDecoded = 4 << 20

// request is a client's request on its way through the steps. It is passed by value: that allocates nothing,
// and what a step changes is seen only by the steps below it.
type request struct {
	wire.RequestHeader
	conn *conn
	// frame is the request as it would go to a broker, without its size. body is the part after the header.
	frame, body []byte
	// buffer holds the frame that the client sent. A step that needs it after handle has returned must retain it.
	buffer *wire.Buffer

	// done is set for Produce alone, which is pipelined: the steps return nil at once, and its response goes to done
	// later, on any goroutine. A step that wants to see that response wraps done, and must not block in it.
	done func(produce.Result)

	// acquired, if set, is told what a response to ShareFetch gives its member, before that is streamed to its end.
	acquired func(acquiredRange)

	rest          []step // those that it has yet to pass
	wantsResponse bool   // a step above has called exchange
}

func (r request) api() kmsg.Key { return kmsg.Key(r.Key) }

func (r request) client() policy.Client {
	return policy.Client{ID: r.ClientID, Principal: r.conn.producer.Principal}
}

// context is for what the sidecar asks of the cluster on this request's behalf.
func (r request) context() context.Context {
	return upstream.WithClientID(r.conn.context(), r.ClientID)
}

// next passes the request on. Unless a step asks for it, the broker's response goes straight to the client, spliced
// where it is large, and next returns nil.
func (r request) next() (kmsg.Response, error) {
	first := r.rest[0]
	r.rest = r.rest[1:]
	return first.handle(r)
}

// exchange passes the request on and, unless it fails, returns the response, which is held whole and decoded for that.
// A step may call it more than once. It is not for Produce.
func (r request) exchange() (kmsg.Response, error) {
	r.wantsResponse = true
	return r.next()
}

// decode returns the request's fields. A change to them has no effect until they are given to with.
func (r request) decode() (kmsg.Request, error) {
	if len(r.body) > maxDecoded {
		return nil, fault{"too_large", fmt.Errorf("a %s request of %d bytes is past the limit of %d", r.api().Name(), len(r.body), maxDecoded)}
	}
	req, err := wire.DecodeRequest(r.RequestHeader, r.body)
	if err != nil {
		return nil, fault{"malformed", err}
	}
	return req, nil
}

// with returns the request with other fields, of the same API and version.
func (r request) with(req kmsg.Request) request {
	r.frame = wire.AppendRequest(nil, r.CorrelationID, r.ClientID, req)[4:]
	_, body, err := wire.ParseRequestHeader(r.frame)
	if err != nil {
		panic(err) // it has just been encoded
	}
	r.body = body
	return r
}
