package upstream

import (
	"bytes"
	"strings"
	"testing"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// queued returns a pipe with a call of this size for each of the partitions.
func queued(topic *Topic, size int, partitions ...int32) *pipe {
	p, routes, pin := &pipe{r: &router{}}, map[int32]*route{}, &Pin{Version: firstProduceByID - 1}
	for _, partition := range partitions {
		if routes[partition] == nil {
			routes[partition] = &route{}
		}
		p.queue = append(p.queue, &ProduceCall{Topic: topic, Partition: partition, Body: make([]byte, size), Pin: pin, route: routes[partition]})
	}
	return p
}

func TestASharedRequestStaysUnderAMillionBytes(t *testing.T) {
	topic := &Topic{Name: strings.Repeat("t", 249)}
	partitions := make([]int32, 100)
	for i := range partitions {
		partitions[i] = int32(i)
	}
	for _, size := range []int{9_999, 10_000, 99_990, 333_330, 499_990} {
		for p := queued(topic, size, partitions...); len(p.queue) > 0; {
			if got := len(bytes.Join(p.nextRequest().encode(), nil)); got >= 1_000_000 {
				t.Fatalf("batches of %d bytes made a request of %d", size, got)
			}
		}
	}
}

func TestCallsWaitOnlyToShareARequest(t *testing.T) {
	for name, c := range map[string]struct {
		size, inFlight int
		partitions     []int32
		goes           bool
	}{
		"with room":                  {1, maxPipelined - 1, []int32{0, 1}, true},
		"that can share":             {1, maxPipelined, []int32{0, 1}, false},
		"for one partition":          {1, maxPipelined, []int32{0, 1, 0}, true},
		"too large for one request":  {600_000, maxPipelined, []int32{0, 1}, true},
		"at the connection's bounds": {1, maxInFlight, []int32{0, 0}, false},
	} {
		p := queued(&Topic{}, c.size, c.partitions...)
		p.inFlight = make([]*request, c.inFlight)
		for _, call := range p.queue {
			call.Pin = nil
		}
		if p.hasRoom() != c.goes {
			t.Errorf("calls %s: want going %v", name, c.goes)
		}
	}
}

func TestAProducerKeepsItsConnectionAndOthersNeedNot(t *testing.T) {
	of := func(producerID int64) *ProduceCall {
		batch := wire.NewBatch(wire.CodecNone, []wire.Record{{}})
		batch.Stamp(producerID, 0, 0)
		return &ProduceCall{Body: batch, Acks: -1, OwnProducer: producerID >= 0}
	}
	for _, id := range []int64{-1, 0, 7} {
		rt, p := &route{}, &pipe{}
		rt.add(of(id), p)
		rt.add(of(id), p)
		rt.remove(of(id))
		if ok(rt.follow(of(id), 0)) != p || ok(rt.follow(of(id+1), 0)) != nil || !rt.waiting() {
			t.Errorf("producer %d: only its own calls should follow the one in flight", id)
		}
		rt.remove(of(id))
		if ok(rt.follow(of(id), 0)) != nil || rt.waiting() {
			t.Errorf("producer %d is still tied", id)
		}
	}
}
