package transactional

// What the sidecar asks of the coordinators for a producer, under that producer's own credential.

import (
	"context"
	"errors"
	"math"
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
	// lastEpoch is the one after which a coordinator gives another producer ID.
	lastEpoch = math.MaxInt16 - 1
)

var errCannotDescribe = errors.New("the cluster does not serve DescribeTransactions")

// Clusters are the two as one principal sees them.
type Clusters struct{ Active, Other *upstream.Cluster }

func (c Clusters) of(side standby.Side, state *standby.State) *upstream.Cluster {
	if side == state.Active() {
		return c.Active
	}
	return c.Other
}

// Move gives the producer a new epoch on the active cluster, unless it writes there already. The error is
// kerr.ProducerFenced if either cluster knows of a later instance.
func (p *Producer) Move(ctx context.Context, state *standby.State, on Clusters) (moved bool, err error) {
	if p.snapshot().number == state.Number {
		return false, nil
	}
	p.claiming.Lock()
	defer p.claiming.Unlock()
	was, active, left := p.snapshot(), state.Active(), state.Active().Other()
	switch {
	case was.number == state.Number:
		return false, nil
	case was.number > state.Number:
		return false, kerr.CoordinatorNotAvailable
	case was.fenced:
		return false, kerr.ProducerFenced
	}
	ongoing := false
	if was.held[left] != None {
		if there, err := describeLeft(ctx, on.Other, p.key.TransactionalID); err == nil {
			if p.noteFencing(left, there) {
				return false, kerr.ProducerFenced
			}
			ongoing = !was.unsettled[left] && there.State == "Ongoing" // begun past this sidecar
		}
	}
	if err := p.renew(ctx, on.Active, active); err != nil {
		return false, err
	}
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	if ongoing {
		p.begin(state)
	}
	p.number, p.home, p.bases = state.Number, active, map[store.Partition]int32{}
	return true, nil
}

// noteFencing reports whether a cluster has given the transactional ID to another instance, and remembers it.
func (p *Producer) noteFencing(side standby.Side, there description) bool {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	held := p.held[side]
	rise := int(there.ProducerEpoch) - int(held.Epoch)
	// By a time-out, or by an InitProducerId whose response was lost.
	ownRise := rise == 1 && p.unsettled[side] && (abortedFor(held, there) || there.State == "Empty")
	ownRotation := p.unsettled[side] && held.Epoch >= lastEpoch && there.State == "Empty"
	p.fenced = p.fenced || there.ProducerID != held.ID && !ownRotation || rise > 0 && !ownRise
	return p.fenced
}

// abortedFor reports whether a coordinator has aborted who's transaction itself, which raises the epoch by one.
func abortedFor(who Identity, there description) bool {
	aborted := there.State == "PrepareEpochFence" || there.State == "PrepareAbort" || there.State == "CompleteAbort"
	return aborted && there.ProducerID == who.ID && there.ProducerEpoch == who.Epoch+1
}

// renew gets the producer a new epoch on a side where it is not writing. The caller holds p.claiming.
func (p *Producer) renew(ctx context.Context, on *upstream.Cluster, side standby.Side) error {
	was := p.snapshot()
	who := was.held[side]
	if who != None && was.unsettled[side] {
		switch there, err := describe(ctx, on, p.key.TransactionalID); {
		case errors.Is(err, errCannotDescribe):
			who = None
		case err != nil && Passing(err):
			return err
		case err == nil && abortedFor(who, there):
			who.Epoch++
		}
	}
	p.hold(side, who, true)
	issued, err := p.claim(ctx, on, who)
	if err != nil {
		return err
	}
	p.hold(side, issued, false)
	return nil
}

func (p *Producer) hold(side standby.Side, who Identity, unsettled bool) {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.held[side], p.unsettled[side] = who, unsettled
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

// lacksReservation is false while the client has the other cluster's identity, even if a request is outstanding there. A run of
// the sidecar that has forgotten the producer would take a higher epoch for a later instance's, so that is left to the way back.
func (p *Producer) lacksReservation(state *standby.State) bool {
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	other := p.home.Other()
	_, withClient := state.FormerProducerID(p.shown.ID)
	return p.table.all[p.key] == p && !p.fenced && p.number == state.Number && (p.held[other] == None || p.unsettled[other] && !withClient)
}

// tryReserve first makes sure that the producer has not been fenced, unless the active cluster has just said so.
func (p *Producer) tryReserve(ctx, term context.Context, state *standby.State, on Clusters, justIssued bool) (over bool) {
	p.claiming.Lock()
	defer p.claiming.Unlock()
	if !p.lacksReservation(state) || term.Err() != nil {
		return true
	}
	active := state.Active()
	if !justIssued {
		here, err := describe(term, on.Active, p.key.TransactionalID)
		if err != nil {
			return !Passing(err)
		}
		if p.noteFencing(active, here) {
			return true
		}
		if (Identity{here.ProducerID, here.ProducerEpoch}) != p.snapshot().held[active] {
			return false // it may be getting a new epoch
		}
	}
	// A switch does not cut this short: arriving after the move, it would fence the producer itself.
	if err := p.renew(ctx, on.Other, active.Other()); err != nil {
		return !Passing(err)
	}
	// An instance that has started meanwhile may have reserved first. This one must not gain by that.
	if here, err := describe(term, on.Active, p.key.TransactionalID); err == nil {
		p.noteFencing(active, here)
	}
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

type description = kmsg.DescribeTransactionsResponseTransactionState

func describe(ctx context.Context, on *upstream.Cluster, id string) (description, error) {
	ctx, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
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

// describeLeft does not wait long for a cluster that has been left.
func describeLeft(ctx context.Context, on *upstream.Cluster, id string) (there description, err error) {
	if err := on.Health(); err != nil {
		return there, err
	}
	err = insist(ctx, leftTimeout, func(ctx context.Context) error {
		there, err = describe(ctx, on, id)
		return err
	})
	return there, err
}

// insist repeats a request for as long as its errors are Passing, and patience lasts.
func insist(ctx context.Context, patience time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := request(ctx)
		if err == nil || !Passing(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(firstPause):
		}
	}
}

// Passing reports whether another try may end otherwise.
func Passing(err error) bool {
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		return refusal.Retriable || errors.Is(err, kerr.ConcurrentTransactions)
	}
	return !errors.Is(err, errCannotDescribe)
}
