// Package transactional carries transactional producers across a switch of clusters, between two transactions.
//
// A client keeps the ID and epoch that it was given. Behind them, its producer has an identity on each cluster: the one
// that it writes under, and one that is reserved for it on the other. So a new instance fences the old ones on both, and
// the cluster that becomes active can tell them apart without the one that was lost.
//
// Invariants:
//   - A transaction's requests pass only under the decision under which it began. So none commits in part.
//   - A producer is carried only if this run of the sidecar gave it its ID, and so knows whether a transaction is open.
//   - Each move gives it a new epoch, under which each partition's sequence begins at 0.
//   - A producer that has had an identity on a cluster presents it there, so that the coordinator can refuse it.
//   - A client is told to abort only a transaction that has not committed, or whose cluster cannot be asked.
package transactional

import (
	"container/list"
	"sync"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// A producer past these limits aborts once after a switch.
const (
	maxProducers = 1 << 14
	maxIDBytes   = 1024
)

// Identity is a producer ID and its epoch.
type Identity struct {
	ID    int64
	Epoch int16
}

// None is what a new instance presents.
var None = Identity{-1, -1}

// Key has the principal, so that no client changes what is known of another's producer.
type Key struct{ Principal, TransactionalID string }

// Producers has the latest instance of each transactional ID. The zero value is ready, and safe for concurrent use.
type Producers struct {
	mu    sync.Mutex // guards each Producer too
	all   map[Key]*Producer
	byUse list.List // the keys of all, from the idlest on
}

// Producer is one instance.
type Producer struct {
	table         *Producers
	key           Key
	timeoutMillis int32
	// claiming is held while the sidecar asks a cluster for an identity. The instances of a key share it.
	claiming  *sync.Mutex
	reservers uint64 // counts the calls of Reserve, of which only the last goes on

	shown, previous Identity      // as its client has it, and had it before it last asked for a new epoch
	place           *list.Element // in table.byUse, or in no list once the producer is replaced or forgotten

	number int64        // the decision under which it writes
	home   standby.Side // the side that is active under number
	held   [2]Identity  // by side, or None
	// bases has the client's sequence that is 0 at home. It is nil if the client has its identity there.
	bases map[store.Partition]int32

	open      bool  // its client takes a transaction to be under way
	openUnder int64 // the decision under which that began
	commit    commitState
	// unsettled says, by side, that a transaction or a request is outstanding there, which may have raised the epoch by one.
	unsettled [2]bool
	requests  uint64 // counts them, so that a late response to EndTxn does not end the next transaction
	fenced    bool   // a cluster has shown a later instance, which counts even once that cluster is lost
}

// commitState is what is known of the commit of a producer's last transaction.
type commitState uint8

const (
	notSent commitState = iota
	inDoubt
	confirmed
)

// Find returns the producer whose client has who. Otherwise superseded says whether another instance has the key.
// An InitProducerId may be a repeat, which names the identity that it has replaced.
func (t *Producers) Find(key Key, who Identity, isInit bool) (p *Producer, superseded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p = t.all[key]
	switch {
	case p == nil || who == None:
		return nil, false
	case who == p.shown || isInit && who == p.previous:
		t.byUse.MoveToBack(p.place)
		return p, false
	}
	return nil, who != p.previous
}

// Issued notes a successful InitProducerId, in which the client presented asked. p is nil unless Find knew that.
// It returns nil for a producer that is not remembered.
func (t *Producers) Issued(key Key, p *Producer, state *standby.State, asked, issued Identity, timeoutMillis int32) *Producer {
	if len(key.TransactionalID) > maxIDBytes {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if p == nil {
		if earlier := t.all[key]; earlier != nil && earlier.isNewerThan(state, issued) {
			return nil // its response has been overtaken
		}
		p = &Producer{table: t, key: key, timeoutMillis: timeoutMillis, claiming: &sync.Mutex{}, held: [2]Identity{None, None}}
		t.add(p)
	} else if state.Number < p.number {
		return nil // its client has given this request up, and gone on
	}
	p.shown, p.previous = Identity{state.ShowProducerID(issued.ID), issued.Epoch}, asked
	t.byUse.MoveToBack(p.place)
	p.number, p.home, p.bases = state.Number, state.Active(), nil
	p.held[p.home], p.unsettled[p.home], p.open, p.commit = issued, false, false, notSent
	p.fenced = false // the coordinator has just taken it for the latest
	return p
}

func (p *Producer) isNewerThan(state *standby.State, issued Identity) bool {
	held := p.held[p.home]
	return p.number == state.Number && held.ID == issued.ID && held.Epoch > issued.Epoch
}

func (t *Producers) add(p *Producer) {
	if t.all == nil {
		t.all = map[Key]*Producer{}
	}
	if earlier := t.all[p.key]; earlier != nil {
		p.claiming = earlier.claiming
		t.byUse.Remove(earlier.place)
	} else if len(t.all) == maxProducers {
		delete(t.all, t.byUse.Remove(t.byUse.Front()).(Key))
	}
	t.all[p.key], p.place = p, t.byUse.PushBack(p.key)
}

// snapshot returns a copy, whose bases must not be used.
func (p *Producer) snapshot() Producer {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	return *p
}

// Idle reports whether the producer is between two transactions.
func (p *Producer) Idle() bool { return !p.snapshot().open }

// Pass is a request's leave to go to the active cluster.
type Pass struct {
	As      Identity
	request uint64
}

// Pass reports false if the producer, or its open transaction, is of another decision.
func (p *Producer) Pass(state *standby.State) (Pass, bool) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	return p.pass(state)
}

func (p *Producer) pass(state *standby.State) (Pass, bool) {
	p.requests++
	if p.number != state.Number || p.open && p.openUnder != state.Number {
		return Pass{request: p.requests}, false
	}
	p.unsettled[p.home] = true
	return Pass{p.held[p.home], p.requests}, true
}

// Renewing returns the identity to present in an InitProducerId, after Move. That ends whatever is open.
func (p *Producer) Renewing() Identity {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.unsettled[p.home] = true
	return p.held[p.home]
}

// Began notes that the client takes something to be part of a transaction.
func (p *Producer) Began(state *standby.State) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.begin(state)
}

func (p *Producer) begin(state *standby.State) {
	p.commit = notSent
	if !p.open {
		p.open, p.openUnder = true, min(p.number, state.Number)
	}
}

// Committing notes that a commit is about to go to the active cluster.
func (p *Producer) Committing() {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	if p.open {
		p.commit = inDoubt
	}
}

// Ended notes that the client is being told of a commit or an abort, by its coordinator or by the sidecar.
func (p *Producer) Ended(pass Pass, committed, byCoordinator bool) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	if pass.request != p.requests {
		return
	}
	p.open, p.commit = false, notSent
	if committed {
		p.commit = confirmed
	}
	if byCoordinator {
		p.unsettled[p.home] = false
	}
}

// Write returns the identity and the sequence that a batch has on the active cluster, or false as Pass does.
func (p *Producer) Write(state *standby.State, to store.Partition, sequence int32) (Identity, int32, bool) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.begin(state)
	pass, passes := p.pass(state)
	if !passes || p.bases == nil {
		return pass.As, sequence, passes
	}
	base, known := p.bases[to]
	if !known {
		base, p.bases[to] = sequence, sequence
	}
	return pass.As, wire.AddSequence(sequence, -base), true
}
