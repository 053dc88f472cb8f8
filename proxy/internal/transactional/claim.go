package transactional

// What the sidecar asks of the coordinators for a producer, under that producer's own credential.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	claimTimeout = 5 * time.Second
	// leftTimeout is how long a move waits for the word of the cluster that has been left.
	leftTimeout = time.Second
	// A reservation is tried again at pauses that double from the first to the last.
	firstPause = 50 * time.Millisecond
	lastPause  = 5 * time.Second
)

var errCannotDescribe = errors.New("the cluster does not serve DescribeTransactions")

// Clusters are the two as one principal sees them.
type Clusters struct{ Active, Other *upstream.Cluster }

// Move gives the producer a new epoch on the active cluster, unless it writes there already. The error is
// kerr.ProducerFenced if either cluster knows of a later instance.
func (p *Producer) Move(ctx context.Context, state *standby.State, on Clusters) (moved bool, err error) {
	if p.snapshot().number == state.Number {
		return false, nil
	}
	p.claiming.Lock()
	defer p.claiming.Unlock()
	was, active := p.snapshot(), state.Active()
	switch {
	case was.number == state.Number:
		return false, nil
	case was.number > state.Number:
		return false, kerr.CoordinatorNotAvailable
	}
	ongoing := false
	if was.held[active.Other()] != None && on.Other.Health() == nil {
		ctx, cancel := context.WithTimeout(ctx, leftTimeout)
		defer cancel()
		if there, err := describe(ctx, on.Other, p.key.TransactionalID); err == nil {
			if was.supersededOn(active.Other(), there) {
				return false, kerr.ProducerFenced
			}
			ongoing = was.settled && there.State == "Ongoing" // begun past this sidecar
		}
	}
	if !was.settled {
		was.held[was.home] = None // a time-out there raises the epoch, which would read as a later instance
	}
	was.held[active], err = p.claim(ctx, on.Active, was.held[active])
	if err != nil {
		return false, err
	}
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	if ongoing {
		p.begin(state)
	}
	p.number, p.home, p.held, p.settled = state.Number, active, was.held, true
	p.bases = map[store.Partition]int32{}
	return true, nil
}

// supersededOn reports whether a cluster has given the transactional ID to another instance.
func (p *Producer) supersededOn(side standby.Side, there description) bool {
	held := p.held[side]
	rise := int(there.ProducerEpoch) - int(held.Epoch)
	ownRise := rise == 1 && side == p.home && !p.settled // by a time-out, or a request whose response was lost
	return there.ProducerID != held.ID || rise > 0 && !ownRise
}

// Reserve gets the producer an identity on the cluster that is not active, which fences the earlier instances there.
// It tries until that is done or refused, the producer has been replaced, or the decision or ctx has ended.
func (p *Producer) Reserve(ctx context.Context, state *standby.State, on Clusters) {
	term, cancel := state.Within(ctx)
	defer cancel()
	p.table.mu.Lock()
	p.reservers++
	turn := p.reservers
	p.table.mu.Unlock()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		if on.Other.Health() == nil && p.tryReserve(ctx, term, state, on, pause == firstPause) {
			return
		}
		select {
		case <-term.Done():
			return
		case <-time.After(pause):
		}
		if !p.lacksReservation(state) || p.snapshot().reservers != turn {
			return
		}
	}
}

func (p *Producer) lacksReservation(state *standby.State) bool {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	return p.table.all[p.key] == p && p.number == state.Number && p.held[p.home.Other()] == None
}

// tryReserve first makes sure that the producer has not been fenced, unless the active cluster has just said so.
func (p *Producer) tryReserve(ctx, term context.Context, state *standby.State, on Clusters, justIssued bool) (over bool) {
	p.claiming.Lock()
	defer p.claiming.Unlock()
	if !p.lacksReservation(state) || term.Err() != nil {
		return true
	}
	if !justIssued {
		term, cancel := context.WithTimeout(term, claimTimeout)
		defer cancel()
		here, err := describe(term, on.Active, p.key.TransactionalID)
		if err != nil {
			return !Passing(err)
		}
		if now := p.snapshot(); (Identity{here.ProducerID, here.ProducerEpoch}) != now.held[now.home] {
			return now.settled // otherwise it may be getting a new epoch
		}
	}
	// A switch does not cut this short: arriving after the move, it would fence the producer itself.
	reserved, err := p.claim(ctx, on.Other, None)
	if err != nil {
		return !Passing(err)
	}
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.held[state.Active().Other()] = reserved
	return true
}

// claim sends InitProducerId. A coordinator refuses who if it has given the ID to another since, and takes it if the ID has expired.
func (p *Producer) claim(ctx context.Context, on *upstream.Cluster, who Identity) (Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	id := p.key.TransactionalID
	resp, err := on.RequestTransactionCoordinator(ctx, id, &kmsg.InitProducerIDRequest{
		TransactionalID: &id, TransactionTimeoutMillis: p.timeoutMillis, ProducerID: who.ID, ProducerEpoch: who.Epoch,
	})
	if err != nil {
		return None, err
	}
	issued := resp.(*kmsg.InitProducerIDResponse)
	if issued.ErrorCode == kerr.InvalidProducerEpoch.Code { // before version 4
		return None, kerr.ProducerFenced
	}
	return Identity{issued.ProducerID, issued.ProducerEpoch}, kerr.ErrorForCode(issued.ErrorCode)
}

// CommittedSince reports whether a transactional ID's last transaction began after a time, and has committed.
func CommittedSince(ctx context.Context, on *upstream.Cluster, id string, since time.Time) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	last, err := describe(ctx, on, id)
	if err != nil && Passing(err) {
		return false, err
	}
	return (last.State == "PrepareCommit" || last.State == "CompleteCommit") && last.StartTimestamp >= since.UnixMilli(), nil
}

type description = kmsg.DescribeTransactionsResponseTransactionState

func describe(ctx context.Context, on *upstream.Cluster, id string) (description, error) {
	serves := func(api kmsg.ApiVersionsResponseApiKey) bool { return api.ApiKey == kmsg.DescribeTransactions.Int16() }
	if versions := on.Versions(); versions != nil && !slices.ContainsFunc(versions.ApiKeys, serves) {
		return description{}, errCannotDescribe
	}
	resp, err := on.RequestTransactionCoordinator(ctx, id, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}})
	if err != nil {
		return description{}, err
	}
	states := resp.(*kmsg.DescribeTransactionsResponse).TransactionStates
	if len(states) != 1 {
		return description{}, errCannotDescribe
	}
	return states[0], kerr.ErrorForCode(states[0].ErrorCode)
}

// Passing reports whether another try may end otherwise.
func Passing(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Retriable || errors.Is(err, kerr.ConcurrentTransactions)
	}
	return !errors.Is(err, errCannotDescribe)
}
