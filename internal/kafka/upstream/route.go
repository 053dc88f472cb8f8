package upstream

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

type routeKey struct {
	topic     string
	partition int32
}

// route keeps a partition's calls in order, by tying those that owe each other an order to one connection while any
// of them is in flight. A client's own producer has a tie to itself, and all other calls share one.
type route struct {
	shared    tie
	producers map[int64]tie // only those with calls in flight
	// unconfirmed is the number of the last acks=0 request. The broker may not have
	// read it until a later request on the shared tie's pipe is responded to.
	unconfirmed uint64

	last *pipe  // that was given a call
	seen uint64 // the last requestPlan that considered one of its calls
	used time.Time
}

type tie struct {
	pipe  *pipe
	calls int
}

func (rt *route) waiting() bool { return rt.shared.calls > 0 || len(rt.producers) > 0 }

// ownProducer returns the producer that has the call's tie to itself, if there is one.
func (call *ProduceCall) ownProducer() (id int64, own bool) {
	if !call.OwnProducer || call.Acks == 0 {
		return 0, false
	}
	if call.Head != nil {
		return wire.Batch(call.Head).ProducerID(), true
	}
	return wire.Batch(call.Body).ProducerID(), true
}

// follow returns the pipe that the call has to take, or nil if it may take any to the leader.
func (rt *route) follow(call *ProduceCall, leader int32) (*pipe, error) {
	tie := rt.shared
	if id, own := call.ownProducer(); own {
		tie = rt.producers[id]
	}
	switch p := tie.pipe; {
	case tie.calls > 0 && p.err != nil:
		return nil, p.err
	case tie.calls > 0 && p.broker != leader:
		return nil, errLeaderMoved
	case tie.calls > 0, p != nil && p.err == nil && p.broker == leader && rt.unconfirmed > p.lastResponded:
		return p, nil
	}
	return nil, nil
}

func (rt *route) add(call *ProduceCall, p *pipe) {
	call.route, rt.last = rt, p
	if id, own := call.ownProducer(); own {
		if rt.producers == nil {
			rt.producers = map[int64]tie{}
		}
		rt.producers[id] = tie{p, rt.producers[id].calls + 1}
		return
	}
	if p != rt.shared.pipe {
		rt.unconfirmed = 0
	}
	rt.shared = tie{p, rt.shared.calls + 1}
}

func (rt *route) remove(call *ProduceCall) {
	id, own := call.ownProducer()
	switch was := rt.producers[id]; {
	case !own:
		rt.shared.calls--
	case was.calls == 1:
		delete(rt.producers, id)
	default:
		rt.producers[id] = tie{was.pipe, was.calls - 1}
	}
}
