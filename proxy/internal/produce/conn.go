package produce

import (
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const maxTurnedAway = 4096

// Conn is what the engine knows of a client's connection.
type Conn struct {
	Remote    string // for log lines
	Principal string // "" if the client did not authenticate
	// Owner is whose lanes and outboxes it uses: Principal, or "" under a shared credential. Cluster is as that one sees it.
	Owner   string
	Cluster *upstream.Cluster
	// With a standby, State is the decision that Cluster is active under, and Left the other cluster once there has been
	// a switch. Follow brings all three up to date. Stopping is closed at shutdown.
	State    *standby.State
	Left     *upstream.Cluster
	Follow   func()
	Stopping <-chan struct{}
	// Abandoned is set once the connection reads no more requests, as when its client has hung up.
	Abandoned atomic.Bool

	// turnedAway holds the streams that had a batch refused before a lane saw it. A new
	// lane would take the batch behind that one for the start of the stream.
	turnedAway map[stream]*delivery.Hold

	hadRule  bool
	passedTo atomic.Pointer[destination] // nil unless the connection is to end when that leader goes

	passed      passed
	passedUnder int64     // the decision under which passed was last waited for
	waitedUntil time.Time // when the last wait for a switch was to be given up
}

type stream struct {
	topic      string
	topicID    [16]byte
	partition  int32
	producerID int64
}

func (p part) stream(b wire.Batch) stream {
	return stream{p.in.Topic, p.in.TopicID, p.out.Partition, b.ProducerID()}
}

// turnAway responds with an error, and holds back what follows the batch in its stream.
func (p part) turnAway(records []byte, o delivery.Outcome) {
	if b, _, err := wire.ParseBatch(records); err == nil && b.Idempotent() {
		if p.conn.turnedAway == nil || len(p.conn.turnedAway) == maxTurnedAway {
			p.conn.turnedAway = map[stream]*delivery.Hold{}
		}
		key := p.stream(b)
		if p.conn.turnedAway[key] == nil {
			p.conn.turnedAway[key] = &delivery.Hold{}
		}
		p.conn.turnedAway[key].Start(b, p.arrived)
	}
	p.respond(o)
}

// overtakes reports whether b lies behind a batch that was turned away and has not come again.
func (p part) overtakes(b wire.Batch) bool {
	hold := p.conn.turnedAway[p.stream(b)]
	return hold != nil && hold.Holds(b, p.arrived)
}
