package harness

import (
	"bufio"
	"context"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// exchange is a request that is owed an answer.
type exchange struct {
	Request
	fault Fault
}

// delayed is a response on its way.
type delayed struct {
	frame []byte
	due   time.Time
}

func (d *delayed) arrives(ctx context.Context) bool {
	wait := time.Until(d.due)
	if wait <= 0 {
		return ctx.Err() == nil
	}
	select {
	case <-time.After(wait):
		return true
	case <-ctx.Done():
		return false
	}
}

// serve relays one connection until either side, a fault or an outage ends it.
func (r *Relay) serve(up context.Context, client net.Conn, target string) {
	defer client.Close()
	ctx, cut := context.WithCancel(up)
	defer cut()
	broker, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() {
		client.Close()
		broker.Close()
	})

	owed, answers := make(chan *exchange, 1024), make(chan []byte)
	travelling := make(chan *delayed, 1024)
	var clientLeft atomic.Bool
	r.running.Go(func() {
		defer close(answers)
		for next := range travelling {
			if !next.arrives(ctx) || !offer(ctx, answers, next.frame) {
				return
			}
		}
	})
	r.running.Go(func() {
		defer close(travelling)
		for in := bufio.NewReader(broker); ; {
			frame, err := readFrame(in)
			if err != nil && ctx.Err() == nil && !clientLeft.Load() {
				r.hangups.Add(1)
			}
			if err != nil || !offer(ctx, travelling, &delayed{frame, time.Now().Add(time.Duration(r.delay.Load()))}) {
				return
			}
		}
	})
	r.running.Go(func() {
		defer cut()
		r.relayResponses(ctx, client, owed, answers)
	})
	if r.relayRequests(ctx, client, broker, target, owed) {
		clientLeft.Store(true)
		// The broker still carries out what it was sent, and then hangs up.
		_ = broker.(*net.TCPConn).CloseWrite() // on failure its reader ends too
		<-ctx.Done()
	}
}

// relayRequests reports whether it ended because the client hung up.
func (r *Relay) relayRequests(ctx context.Context, client, broker net.Conn, target string, owed chan<- *exchange) bool {
	// Requests that came together go on together, so that the relay is quicker than a broker.
	out := bufio.NewWriter(broker)
	defer out.Flush()
	in := bufio.NewReader(flushingReader{client, out})
	for {
		frame, err := readFrame(in)
		if err != nil {
			return out.Flush() == nil
		}
		request := decodeRequest(frame, target)
		fault := r.decide(request)
		mayWait := fault.holdRequest != nil || len(owed) == cap(owed)
		if mayWait && out.Flush() != nil {
			return false
		}
		if fault.refusal != nil && request.Produce == nil {
			r.t.Errorf("relay: only Produce can be refused, not %s", request.Key.Name())
			return false
		}
		silent := request.Produce != nil && request.Produce.Acks == 0
		if fault.loseRequest || silent && fault.refusal != nil || !released(ctx, fault.holdRequest) {
			return false
		}
		if !silent && !offer(ctx, owed, &exchange{request, fault}) {
			return false
		}
		if fault.refusal == nil {
			if _, err := out.Write(frame); err != nil {
				return false
			}
		}
	}
}

// flushingReader sends what has been written before it waits for more to read.
type flushingReader struct {
	from net.Conn
	to   *bufio.Writer
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.to.Flush(); err != nil {
		return 0, err
	}
	return f.from.Read(p)
}

// relayResponses answers in request order, whether the broker or the relay made the answer.
func (r *Relay) relayResponses(ctx context.Context, client net.Conn, owed <-chan *exchange, answers <-chan []byte) {
	var early []byte // an answer that was taken before its exchange, which is queued by then
	for {
		var next *exchange
		if early != nil {
			select {
			case next = <-owed:
			default:
				return
			}
		} else {
			select {
			case next = <-owed:
			case early = <-answers:
				if early == nil {
					return
				}
				continue
			}
		}

		var frame []byte
		if next.fault.refusal != nil {
			frame = encodeResponse(next.correlationID, refusal(next.Produce, next.fault.refusal))
		} else {
			if frame, early = early, nil; frame == nil {
				frame = <-answers
			}
			if frame == nil {
				return
			}
			frame = r.rewrite(next, frame)
		}
		if next.fault.loseResponse || ctx.Err() != nil {
			return
		}
		// A client that has gone ends the connection from the side of its requests.
		_, _ = client.Write(frame)
	}
}

func decodeRequest(frame []byte, target string) Request {
	reader := kbin.Reader{Src: frame[4:]}
	request := Request{Key: kmsg.Key(reader.Int16()), Version: reader.Int16(), correlationID: reader.Int32(), Broker: target, frame: frame}
	if id := reader.NullableString(); id != nil {
		request.ClientID = *id
	}
	if request.Key == kmsg.Produce {
		produce := &kmsg.ProduceRequest{Version: request.Version}
		if produce.IsFlexible() {
			kmsg.SkipTags(&reader)
		}
		if produce.ReadFrom(reader.Src) == nil {
			request.Produce = produce
		}
	}
	return request
}

// rewrite points the broker addresses in an answer at the relay, and adds a throttle time.
func (r *Relay) rewrite(request *exchange, frame []byte) []byte {
	switch request.Key {
	case kmsg.Metadata, kmsg.FindCoordinator, kmsg.DescribeCluster, kmsg.Produce, kmsg.Fetch:
	default:
		return frame
	}
	response := request.Key.Response()
	response.SetVersion(request.Version)
	if _, err := decodeResponse(frame, response); err != nil {
		r.t.Errorf("relay: decoding the answer to %s v%d: %v", request.Key.Name(), request.Version, err)
		return frame
	}
	changed := false
	redirect := func(host *string, port *int32) {
		if *port > 0 {
			addr, _ := net.ResolveTCPAddr("tcp", r.addrFor(net.JoinHostPort(*host, strconv.Itoa(int(*port)))))
			*host, *port, changed = addr.IP.String(), int32(addr.Port), true
		}
	}
	switch response := response.(type) {
	case *kmsg.MetadataResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		redirect(&response.Host, &response.Port)
		for i := range response.Coordinators {
			redirect(&response.Coordinators[i].Host, &response.Coordinators[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.ProduceResponse:
		if throttle := request.fault.throttle; throttle > 0 {
			response.ThrottleMillis, changed = int32(throttle.Milliseconds()), true
		}
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	case *kmsg.FetchResponse:
		for i := range response.Brokers {
			redirect(&response.Brokers[i].Host, &response.Brokers[i].Port)
		}
	}
	if !changed {
		return frame
	}
	return encodeResponse(request.correlationID, response)
}

func offer[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}

// released waits until a hold, if there is one, is over, and reports whether the connection still lives.
func released(ctx context.Context, hold <-chan struct{}) bool {
	if hold != nil {
		select {
		case <-hold:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
