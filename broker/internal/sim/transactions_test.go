package sim

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/test/history"
)

// transactor is a transactional client together with a coordinator that forgets nothing. The real coordinator has a
// simulation of its own; this one is about what leaders and followers do with verifications, markers and aborts.
type transactor struct {
	id               int64
	bumps            bool // it speaks the protocol that has an epoch for each transaction
	epoch            int16
	coordinatorEpoch int32
	producers        []*producer // by partition
	txn              *transaction
	attempts         []markerAttempt
	completed        int
}

type transaction struct {
	name             string
	epoch            int16
	unmarked         []int32 // its partitions that have not confirmed a marker
	decided, commits bool
	marker           log.Marker
	// sentUnder is the leader epoch of each partition's latest marker. The real coordinator gives an attempt
	// up before it makes the next, so it never hears of a success under an earlier one.
	sentUnder map[int32]int32
}

type markerAttempt struct {
	write       *replica.Write
	marker      log.Marker
	partition   int32
	leaderEpoch int32
}

func (s *simulation) addTransactor(id int64, bumps bool) {
	c := &transactor{id: id, bumps: bumps}
	for _, h := range s.ledgers {
		p := &producer{id: id, client: c}
		h.producers, c.producers = append(h.producers, p), append(c.producers, p)
	}
	s.transactors = append(s.transactors, c)
}

// join adds a partition to the open transaction. There is none while the last one's markers are being written.
func (s *simulation) join(c *transactor, h *ledger) *transaction {
	if c.txn == nil {
		c.txn = &transaction{name: fmt.Sprintf("transaction %d/%d", c.id, len(s.sent)), epoch: c.epoch, sentUnder: map[int32]int32{}}
	}
	if c.txn.decided {
		return nil
	}
	if !slices.Contains(c.txn.unmarked, h.partition) {
		c.txn.unmarked = append(c.txn.unmarked, h.partition)
	}
	return c.txn
}

// verifyAndAppend is a leader's part in a transactional write. The coordinator's yes may itself be late.
func (s *simulation) verifyAndAppend(h *ledger, p *producer, b *batch, n *node) {
	c, epoch := p.client, b.header.ProducerEpoch
	guard, err := n.manager.BeginVerification(name(h.partition), c.id, epoch, b.header.BaseSequence, c.bumps)
	switch txn := c.txn; {
	case err != nil:
	case guard == 0:
		s.append(h, p, b, n, 0)
	case txn != nil && !txn.decided && txn.epoch == epoch && slices.Contains(txn.unmarked, h.partition):
		asker := n.manager
		s.send(n, func() {
			if n.manager == asker {
				s.append(h, p, b, n, guard)
			}
		})
	}
}

// coordinate ends a transaction whose writes all have their responses, or sends one of its markers.
func (s *simulation) coordinate(c *transactor) {
	switch txn := c.txn; {
	case txn == nil:
	case txn.decided:
		s.sendMarker(c, pick(s.rng, txn.unmarked))
	case !slices.ContainsFunc(c.producers, func(p *producer) bool { return p.batch != nil }):
		s.endTransaction(c, s.rng.IntN(3) > 0, c.bumps)
	case s.quiet:
		s.timeOut(c)
	}
}

// timeOut aborts a transaction while its writes may still be on their way.
func (s *simulation) timeOut(c *transactor) {
	if c.txn != nil && !c.txn.decided {
		s.endTransaction(c, false, true)
	}
}

func (s *simulation) endTransaction(c *transactor, commit, bump bool) {
	if bump {
		c.epoch++
		for _, p := range c.producers {
			p.sequence, p.batch = 0, nil
		}
	}
	s.ids++
	txn := c.txn
	txn.decided, txn.commits = true, commit
	txn.marker = log.Marker{
		ProducerID: c.id, ProducerEpoch: c.epoch, CoordinatorEpoch: c.coordinatorEpoch, Commit: commit, BumpsEpoch: bump, Serial: int64(s.ids),
	}
	kind := history.Abort
	if commit {
		kind = history.Commit
	}
	s.logf("%s of %s", kind, txn.name)
	s.observe(history.Event{Kind: kind, Txn: txn.name})
}

// replaceCoordinator fences the markers that are on their way, once one of the successor's is written.
func (s *simulation) replaceCoordinator(c *transactor) {
	c.coordinatorEpoch++
	if c.txn != nil {
		c.txn.marker.CoordinatorEpoch = c.coordinatorEpoch
	}
}

func (s *simulation) sendMarker(c *transactor, partition int32) {
	placed, marker := s.placed(partition), c.txn.marker
	if placed.Leader < 0 {
		return
	}
	n := s.node(placed.Leader)
	c.txn.sentUnder[partition] = placed.LeaderEpoch
	s.send(n, func() {
		write, err := n.manager.AppendMarker(name(partition), placed.LeaderEpoch, marker)
		s.logf("marker %+v to partition %d on %d: %v", marker, partition, n.id, err)
		if err == nil {
			c.attempts = append(c.attempts, markerAttempt{write, marker, partition, placed.LeaderEpoch})
		} else if c.awaits(marker) && !kerr.IsRetriable(err) {
			s.fail("broker %d refuses the marker of a pending decision: %v", n.id, err)
		}
	})
}

func (c *transactor) awaits(m log.Marker) bool {
	return c.txn != nil && c.txn.decided && c.txn.marker == m
}

func (s *simulation) collectMarkers(c *transactor) {
	c.attempts = slices.DeleteFunc(c.attempts, func(a markerAttempt) bool {
		if !a.write.Finished() {
			return false
		}
		if a.write.Wait(s.t.Context()) != nil {
			return true
		}
		s.learn(s.ledgers[a.partition], a.write.BaseOffset, aMarker)
		if c.awaits(a.marker) && a.leaderEpoch == c.txn.sentUnder[a.partition] {
			c.txn.unmarked = slices.DeleteFunc(c.txn.unmarked, func(p int32) bool { return p == a.partition })
			if len(c.txn.unmarked) == 0 {
				c.txn, c.completed = nil, c.completed+1
			}
		}
		return true
	})
}
