package txn

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/vfs/vfstest"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/test/seeds"
)

// simulation runs producers that share a transactional ID against a real shard and
// real logs. Any message may be lost, or arrive late and more than once.
type simulation struct {
	*rig
	rng     *rand.Rand
	bump    bool // the clients speak the protocol that has an epoch for each transaction
	logs    []*log.Log
	clients []*client
	network []func()
	// written holds, for each transaction, the writes that its client saw succeed.
	written map[string][]string
	// asked holds the transactions that a client asked to commit, and whether it heard yes.
	asked map[string]bool
}

// client has one request out at a time.
type client struct {
	producer  Producer
	name      string // of its transaction
	sequences [2]int32
	calls     int    // completed so far
	request   func() // is sent again until it has a response
	dead      bool
}

// send puts a message on the network.
func (s *simulation) send(deliver func()) { s.network = append(s.network, deliver) }

// call makes a client's request. Only the first response to reach the client counts.
func (s *simulation) call(c *client, serve func(reply func(then func()))) {
	call := c.calls
	c.request = s.unlessOutlived(c, func() {
		serve(func(then func()) {
			s.send(func() {
				if c.calls == call && !c.dead {
					c.calls, c.request = call+1, nil
					then()
				}
			})
		})
	})
}

// unlessOutlived drops a request of the old protocol that arrives after its response. Nothing in it tells which
// transaction it belongs to, so no broker could keep it out of the next one.
func (s *simulation) unlessOutlived(c *client, deliver func()) func() {
	call := c.calls
	return func() {
		if s.bump || c.calls == call {
			deliver()
		}
	}
}

func (s *simulation) launch() {
	c := &client{}
	s.clients = append(s.clients, c)
	s.call(c, func(reply func(func())) {
		if a := s.init(NoProducer); a.err == nil {
			reply(func() { s.next(c, a.producer) })
		}
	})
}

func (s *simulation) next(c *client, p Producer) {
	if p != c.producer {
		c.producer, c.sequences = p, [2]int32{}
	}
	c.name = fmt.Sprint("transaction ", len(s.written))
	s.written[c.name] = nil
}

func (s *simulation) addPartition(who Producer, partition int) *kerr.Error {
	return s.askShard(func(int64) result { return s.add(testID, who, []replica.TopicPartition{{Partition: int32(partition)}}) }).err
}

// addAndWrite is how a client of the old protocol writes.
func (s *simulation) addAndWrite(c *client, partition int) {
	s.call(c, func(reply func(func())) {
		switch s.addPartition(c.producer, partition) {
		case kerr.ConcurrentTransactions:
		case nil:
			reply(func() { s.write(c, partition) })
		default:
			reply(func() { c.dead = true })
		}
	})
}

func (s *simulation) write(c *client, partition int) {
	who, name := c.producer, c.name
	sequence, l := c.sequences[partition], s.logs[partition]
	value := fmt.Sprint(name, " write ", len(s.written[name]))
	s.call(c, func(reply func(func())) {
		done := func(err error) {
			if err == nil {
				reply(func() { c.sequences[partition]++; s.written[name] = append(s.written[name], value) })
			} else if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) {
				reply(func() { s.conclude(c, false) })
			}
		}
		guard, err := l.BeginVerification(who.ID, who.Epoch, sequence, s.bump, s.journal.Now)
		store := s.unlessOutlived(c, func() {
			batch := wire.BuildBatch(wire.BatchHeader{
				Attributes: wire.AttrTransactional, FirstTimestamp: s.now(), ProducerID: who.ID, ProducerEpoch: who.Epoch, BaseSequence: sequence,
			}, []wire.Record{{Timestamp: s.now(), Key: []byte(name), Value: []byte(value)}})
			p, err := l.Prepare(batch, log.FromClient, s.journal.Now)
			p.Guard = guard
			if err == nil {
				_, err = l.Append(p, 0, s.journal.Now)
			}
			done(err)
		})
		switch {
		case err != nil:
			done(err)
		case guard == 0:
			s.send(store)
		default:
			s.send(s.unlessOutlived(c, func() {
				if err := s.addPartition(who, partition); err != nil {
					done(err)
				} else {
					s.send(store)
				}
			}))
		}
	})
}

func (s *simulation) conclude(c *client, commit bool) {
	who, name := c.producer, c.name
	if commit {
		s.asked[name] = false
	}
	s.call(c, func(reply func(func())) {
		switch a := s.stop(who, commit, s.bump); a.err {
		case kerr.ConcurrentTransactions:
		case nil:
			if commit {
				s.asked[name] = true
			}
			reply(func() { s.next(c, a.producer) })
		default:
			reply(func() { c.dead = true })
		}
	})
}

// sendMarker sends one marker of the pending decision. The last response completes it.
func (s *simulation) sendMarker() {
	if len(s.decided) == 0 {
		return
	}
	coordinator, d := s.shard, s.decided[0]
	pending := func() bool { return s.shard == coordinator && len(s.decided) > 0 && s.decided[0].marker == d.marker }
	if len(d.partitions) == 0 {
		s.finish()
		return
	}
	tp := d.partitions[s.rng.IntN(len(d.partitions))]
	s.send(func() {
		_, err := s.logs[tp.Partition].Append(log.PrepareMarker(d.marker, s.journal.Now), 0, s.journal.Now)
		if err != nil && pending() {
			s.t.Fatalf("a partition refused the marker of a pending decision: %v", err)
		}
		if pending() {
			s.decided[0].partitions = slices.DeleteFunc(slices.Clone(s.decided[0].partitions), func(other replica.TopicPartition) bool { return other == tp })
		}
	})
}

func (s *simulation) step() {
	c := s.clients[max(0, len(s.clients)-1-s.rng.IntN(5)/4)]
	switch n := s.rng.IntN(1000); {
	case n < 3 || s.clients[len(s.clients)-1].dead:
		s.launch()
	case n < 6:
		s.failOver()
	case n < 8:
		s.pass(time.Minute)
	case n < 100:
		s.sendMarker()
	case n < 300 && !c.dead:
		if c.request == nil && len(s.written[c.name]) > s.rng.IntN(4) {
			s.conclude(c, s.rng.IntN(4) > 0)
		} else if c.request == nil && s.bump {
			s.write(c, s.rng.IntN(len(s.logs)))
		} else if c.request == nil {
			s.addAndWrite(c, s.rng.IntN(len(s.logs)))
		}
		s.send(c.request)
	case len(s.network) > 0:
		// Mostly the newest message arrives, so that others can become very late.
		i := len(s.network) - 1
		if s.rng.IntN(4) == 0 {
			i = s.rng.IntN(len(s.network))
		}
		deliver, fate := s.network[i], s.rng.IntN(10)
		if fate > 1 {
			s.network = slices.Delete(s.network, i, i+1)
		} else {
			s.network = slices.Insert(slices.Delete(s.network, i, i+1), 0, deliver)
		}
		if fate != 9 {
			deliver()
		}
	}
}

// visible returns what a read_committed consumer sees of each transaction.
func (s *simulation) visible() map[string][]string {
	seen := map[string][]string{}
	for _, l := range s.logs {
		l.SetHighWatermark(l.Offsets().End)
		if o := l.Offsets(); o.LastStable != o.End {
			s.t.Fatalf("a transaction hangs at offset %d", o.LastStable)
		}
		read, err := l.Read(log.ReadRequest{MaxBytes: 1 << 30, Isolation: log.ToLastStable})
		data, readErr := read.Region.AppendTo(nil)
		read.Region.Release()
		if err != nil || readErr != nil {
			s.t.Fatal(err, readErr)
		}
		skipping := false
		for b, rest, err := wire.ParseBatch(data); err == nil; b, rest, err = wire.ParseBatch(rest) {
			skipping = !b.Control() && (skipping || slices.ContainsFunc(read.Aborted, func(a log.Aborted) bool { return a.FirstOffset == b.BaseOffset() }))
			if records, _ := b.Records(len(b)); !b.Control() && !skipping {
				seen[string(records[0].Key)] = append(seen[string(records[0].Key)], string(records[0].Value))
			}
		}
	}
	return seen
}

func TestSimTransactionsAreAllOrNothing(t *testing.T) {
	chosen, commits := seeds.Chosen(t, 20), 0
	for seed := range chosen.All() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { commits += simulate(t, seed) })
	}
	if uint64(commits) < chosen.Count {
		t.Errorf("only %d transactions were committed", commits)
	}
}

func simulate(t *testing.T, seed uint64) (commits int) {
	s := &simulation{
		rig: newRig(t), rng: rand.New(rand.NewPCG(seed, 0)), bump: seed%2 == 0,
		written: map[string][]string{}, asked: map[string]bool{},
	}
	for range 2 {
		l, err := log.Open(log.Options{FS: vfstest.NewMem(), Dir: "/partition", Config: log.DefaultConfig()}, s.journal.Now)
		if err != nil {
			t.Fatal(err)
		}
		s.logs = append(s.logs, l)
	}
	s.launch()
	for range 4000 {
		s.step()
	}
	// The network heals, and what is open times out.
	for s.pass(time.Minute); len(s.decided) > 0; s.network = nil {
		s.network = nil
		s.sendMarker()
		if len(s.network) > 0 {
			s.network[0]()
		}
	}
	seen := s.visible()
	for name, want := range s.written {
		confirmed, asked := s.asked[name]
		got := slices.Sorted(slices.Values(seen[name]))
		if whole := slices.Equal(got, slices.Sorted(slices.Values(want))); confirmed && !whole || len(got) > 0 && (!asked || !whole) {
			t.Errorf("%s wrote %q (commit asked %v, confirmed %v), and consumers see %q", name, want, asked, confirmed, got)
		}
		if confirmed {
			commits++
		}
	}
	return commits
}
