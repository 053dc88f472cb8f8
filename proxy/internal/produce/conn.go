package produce

import (
	"time"

	"github.com/weirmq/weir/internal/delivery"
	"github.com/weirmq/weir/internal/wire"
)

const (
	maxTurnedAway = 4096
	// turnedAwayFor is longer than a pipelined request takes to be read, and frees a client that skips the sequence.
	turnedAwayFor = 10 * time.Second
)

// Conn is what the engine knows of a client's connection.
type Conn struct {
	Remote    string // for log lines
	Principal string // "" if the client did not authenticate

	// turnedAway holds idempotent batches that were refused before a lane saw them. A new
	// lane would take the batch behind one for the start of the stream, and acknowledge
	// it; some clients then count the refused batch as delivered too.
	turnedAway map[stream]turnedAway
}

type stream struct {
	topic      string
	topicID    [16]byte
	partition  int32
	producerID int64
	epoch      int16
}

type turnedAway struct {
	sequence int32
	at       time.Time
}

func (p part) stream(b wire.Batch) stream {
	return stream{p.in.Topic, p.in.TopicID, p.out.Partition, b.ProducerID(), b.ProducerEpoch()}
}

// turnAway answers with an error, and remembers the batch if it is the first of its stream to get one.
func (p part) turnAway(records []byte, o delivery.Outcome) {
	if b, _, err := wire.ParseBatch(records); err == nil && b.Idempotent() && !p.overtakes(b) {
		if p.conn.turnedAway == nil || len(p.conn.turnedAway) == maxTurnedAway {
			p.conn.turnedAway = map[stream]turnedAway{}
		}
		p.conn.turnedAway[p.stream(b)] = turnedAway{b.BaseSequence(), p.arrived}
	}
	p.answer(o)
}

// overtakes reports whether b lies behind a batch that was turned away and has not come again.
func (p part) overtakes(b wire.Batch) bool {
	if len(p.conn.turnedAway) == 0 {
		return false
	}
	earlier, ok := p.conn.turnedAway[p.stream(b)]
	if ok && wire.SequenceDistance(earlier.sequence, b.BaseSequence()) > 0 && p.arrived.Sub(earlier.at) < turnedAwayFor {
		return true
	}
	delete(p.conn.turnedAway, p.stream(b))
	return false
}
