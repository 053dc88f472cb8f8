package upstream

import (
	"encoding/binary"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	firstProduceWithTxn = 3
	// Before this version a broker throttles by delaying its response, so that nothing is left to wait for.
	firstProduceThrottledLater = 6
	firstFlexibleProduce       = 9
	firstProduceByID           = 13
	newestProduce              = 13 // the newest that encode knows

	// A request that calls share stays under maxMergedBytes. Event Hubs closes the connection on one that
	// is a little larger, which would leave all of them in doubt.
	maxMergedBytes = 1_000_000
	maxMergedCalls = 128
	mergeLookahead = 512 // queued calls looked at for one request
)

// request is one Produce request, holding at most one call for each partition.
type request struct {
	number  uint64 // its low bits are the correlation ID
	version int16
	acks    int16
	timeout time.Duration
	calls   []*ProduceCall // those of one topic are adjacent
	sent    time.Time
	extra   bool // it does not count towards maxPipelined

	framing []byte // everything but the batches' bodies
	cuts    []int  // where in framing each body belongs
	vectors [][]byte
}

// nextRequest takes the oldest queued call, and those that can go with it.
func (p *pipe) nextRequest() *request {
	req := &request{}
	if n := len(p.spare); n > 0 {
		req, p.spare = p.spare[n-1], p.spare[:n-1]
	}
	first := p.queue[0]
	p.requests++
	req.number, req.acks, req.timeout, req.calls = p.requests, first.Acks, first.Timeout, append(req.calls[:0], first)

	plan := p.planRequest()
	kept := p.queue[:0]
	rest := p.queue[1:]
	for looked := 0; len(rest) > 0 && looked < mergeLookahead && len(req.calls) < maxMergedCalls; looked++ {
		call := rest[0]
		rest = rest[1:]
		if !plan.add(call) {
			kept = append(kept, call)
			continue
		}
		req.timeout = min(req.timeout, call.Timeout)
		at := slices.IndexFunc(req.calls, func(other *ProduceCall) bool { return other.Topic.Name == call.Topic.Name })
		if at < 0 {
			at = len(req.calls)
		}
		req.calls = slices.Insert(req.calls, at, call)
	}
	kept = append(kept, rest...)
	clear(p.queue[len(kept):])
	p.queue = kept

	if first.Pin != nil {
		req.version = first.Pin.Version
	} else {
		_, newest := supported(p.conn.versions, kmsg.Produce.Int16())
		req.version = min(newest, newestProduce)
		if slices.ContainsFunc(req.calls, func(call *ProduceCall) bool { return call.Topic.ID == [16]byte{} }) {
			req.version = min(req.version, firstProduceByID-1)
		}
	}
	return req
}

// fitsOneRequest reports whether the next request would take all queued calls.
func (p *pipe) fitsOneRequest() bool {
	plan := p.planRequest()
	return len(p.queue) <= maxMergedCalls && !slices.ContainsFunc(p.queue[1:], func(call *ProduceCall) bool { return !plan.add(call) })
}

// requestPlan decides which calls share a request with the oldest. It must be offered them in the queue's order.
type requestPlan struct {
	number uint64
	first  *ProduceCall
	bytes  int
}

func (p *pipe) planRequest() requestPlan {
	const header = 32 // at most, beside the two IDs
	first := p.queue[0]
	p.r.plans++
	first.route.seen = p.r.plans
	bytes := header + max(len(first.ClientID), len(OwnClientID)) + first.encodedBytes()
	if first.Pin != nil && first.Pin.TransactionalID != nil {
		bytes += len(*first.Pin.TransactionalID)
	}
	return requestPlan{p.r.plans, first, bytes}
}

// add reports whether the call goes in the request. Only a partition's oldest queued call may, or its order would break.
func (plan *requestPlan) add(call *ProduceCall) bool {
	oldest := call.route.seen != plan.number
	call.route.seen = plan.number
	if !oldest || !mergeable(plan.first, call) || plan.bytes+call.encodedBytes() >= maxMergedBytes {
		return false
	}
	plan.bytes += call.encodedBytes()
	return true
}

// encodedBytes is the most that the call adds to a request.
func (call *ProduceCall) encodedBytes() int {
	const framing = 32 // a topic's ID, the partition, lengths and tags
	return framing + len(call.Topic.Name) + len(call.Head) + len(call.Body)
}

// mergeable keeps apart calls whose timeouts differ much, since a request has only one.
func mergeable(a, b *ProduceCall) bool {
	return a.Pin == b.Pin && a.Acks == b.Acks && a.ClientID == b.ClientID &&
		a.Timeout <= 2*b.Timeout && b.Timeout <= 2*a.Timeout
}

// encode returns the request as buffers to write, without copying any batch's body.
func (req *request) encode() [][]byte {
	first := req.calls[0]
	e := framer{b: req.framing[:0], flexible: req.version >= firstFlexibleProduce}
	e.b = kbin.AppendInt32(e.b, 0) // the length, once it is known
	e.b = kbin.AppendInt16(e.b, kmsg.Produce.Int16())
	e.b = kbin.AppendInt16(e.b, req.version)
	e.b = kbin.AppendInt32(e.b, int32(req.number))
	if first.ClientID == "" {
		e.b = kbin.AppendString(e.b, OwnClientID)
	} else {
		e.b = kbin.AppendString(e.b, first.ClientID)
	}
	e.noTags()
	if req.version >= firstProduceWithTxn {
		var transactionalID *string
		if first.Pin != nil {
			transactionalID = first.Pin.TransactionalID
		}
		e.text(transactionalID)
	}
	e.b = kbin.AppendInt16(e.b, req.acks)
	e.b = kbin.AppendInt32(e.b, int32(min(max(req.timeout.Milliseconds(), 1), math.MaxInt32)))

	topics := 0
	for rest := req.calls; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	req.cuts = req.cuts[:0]
	bodies := 0
	for rest := req.calls; len(rest) > 0; {
		n := sameTopic(rest)
		if topic := rest[0].Topic; req.version >= firstProduceByID {
			e.b = append(e.b, topic.ID[:]...)
		} else {
			e.text(&topic.Name)
		}
		e.length(n)
		for _, call := range rest[:n] {
			e.b = kbin.AppendInt32(e.b, call.Partition)
			e.length(len(call.Head) + len(call.Body))
			e.b = append(e.b, call.Head...)
			req.cuts = append(req.cuts, len(e.b))
			bodies += len(call.Body)
			e.noTags()
		}
		e.noTags()
		rest = rest[n:]
	}
	e.noTags()
	binary.BigEndian.PutUint32(e.b, uint32(len(e.b)-4+bodies))

	req.framing, req.vectors = e.b, req.vectors[:0]
	from := 0
	for i, cut := range req.cuts {
		req.vectors = append(req.vectors, e.b[from:cut], req.calls[i].Body)
		from = cut
	}
	req.vectors = append(req.vectors, e.b[from:])
	return req.vectors
}

// sameTopic counts the calls at the front that are for the first one's topic.
func sameTopic(calls []*ProduceCall) int {
	n := 1
	for n < len(calls) && calls[n].Topic.Name == calls[0].Topic.Name {
		n++
	}
	return n
}

// framer appends the fields whose encoding depends on whether the version is flexible.
type framer struct {
	b        []byte
	flexible bool
}

func (e *framer) length(n int) {
	if e.flexible {
		e.b = kbin.AppendCompactArrayLen(e.b, n)
	} else {
		e.b = kbin.AppendArrayLen(e.b, n)
	}
}

func (e *framer) text(s *string) {
	if e.flexible {
		e.b = kbin.AppendCompactNullableString(e.b, s)
	} else {
		e.b = kbin.AppendNullableString(e.b, s)
	}
}

func (e *framer) noTags() {
	if e.flexible {
		e.b = append(e.b, 0)
	}
}
