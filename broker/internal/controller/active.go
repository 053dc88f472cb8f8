package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

// activeController is one term of this broker as the active controller. It starts with no memory of earlier terms:
// sessions and watermarks are learnt again from the brokers.
//
// Locks are taken in this order: fencing or changingVoters, deciding, mu.
type activeController struct {
	*Node
	// term ends when this broker stops being the active controller.
	term context.Context

	deciding       sync.Mutex // held from reading the Image until its Delta is committed
	fencing        sync.Mutex
	changingVoters sync.Mutex // held while Raft's members change; taken before deciding

	mu         sync.Mutex
	sessions   map[int32]*session
	watermarks map[meta.PartitionID]int64
	// hungUp says that a broker dropped its heartbeat, as one that dies does.
	hungUp chan struct{}
	// reports changes whenever a broker says that it applied an Image.
	reports watched[struct{}]
}

// followLeadership makes this broker the active controller for as long as it is Raft's leader.
func (n *Node) followLeadership() {
	leave := func() {}
	for {
		select {
		case <-n.ctx.Done():
			leave()
			return
		case leading := <-n.consensus.LeaderCh():
			leave()
			leave = func() {}
			if leading {
				term, cancel := context.WithCancel(n.ctx)
				var held sync.WaitGroup
				held.Go(func() { n.runAsActive(term) })
				leave = func() { cancel(); held.Wait() }
			}
		}
	}
}

func (n *Node) runAsActive(term context.Context) {
	a := &activeController{Node: n, term: term, hungUp: make(chan struct{}, 1), sessions: map[int32]*session{}, watermarks: map[meta.PartitionID]int64{}}
	a.reports.set(struct{}{})
	for a.activate() != nil {
		if !pause(term, 100*time.Millisecond) {
			return
		}
	}
	n.log.Info("this broker is now the controller", "term", n.consensus.CurrentTerm())
	n.active.Store(a)
	var duties sync.WaitGroup
	duties.Go(a.watchSessions)
	duties.Go(a.recoverPartitions)
	duties.Go(a.balanceLeaders)
	duties.Go(a.reconcileVoters)
	<-term.Done()
	n.active.Store(nil)
	duties.Wait()
	n.log.Info("this broker is no longer the controller")
}

func (a *activeController) activate() error {
	// Decisions must start from everything that earlier controllers committed.
	if err := a.wait(a.consensus.Barrier(0)); err != nil {
		return err
	}
	voters, _ := a.consensus.members()
	return a.commit(func(d *decide.Draft) { d.Activate(meta.NewUUID(), voters, a.options.Static.ClusterWide()) })
}

// wait returns a future's result. Raft leaves some futures unfinished when it shuts down.
func (a *activeController) wait(future raft.Future) error {
	result := make(chan error, 1)
	go func() { result <- future.Error() }()
	select {
	case err := <-result:
		return err
	case <-a.term.Done():
		return errStopped
	}
}

func (a *activeController) state() *meta.Image { return a.consensus.fsm.image.get() }

// commit makes one decision and returns once a majority of the voters hold it.
func (a *activeController) commit(decision func(*decide.Draft)) error {
	a.deciding.Lock()
	defer a.deciding.Unlock()
	if a.term.Err() != nil {
		return errStopped
	}
	before := a.state()
	draft := decide.On(before)
	decision(draft)
	delta := draft.Delta()
	if delta == nil {
		return nil
	}
	entry, err := encodeDelta(delta, before.Format)
	if err != nil {
		return err
	}
	future := a.consensus.Apply(entry, 0)
	if a.wait(future) != nil {
		return errStopped
	}
	if err, refused := future.Response().(error); refused {
		return fmt.Errorf("the decision was not applied: %w", err)
	}
	a.logDecision(before, delta, draft.Elections)
	return nil
}

const (
	// How long a response waits for every broker to apply the change: a slow one must
	// not hold up an operator for long, nor a broker that is stopping at all.
	applyTimeout     = 2 * time.Second
	stopApplyTimeout = 200 * time.Millisecond
)

func (a *activeController) command(ctx context.Context, c command) (response commandResponse, err error) {
	if c.Command == nil {
		c.Command = &decide.Command{}
	}
	if c.Version > a.state().Version {
		return response, errStopped
	}
	patience := applyTimeout
	switch {
	case c.ValidateOnly:
		return commandResponse{Outcome: decide.On(a.state()).Run(c.Command)}, nil
	case c.Register != nil:
		return a.register(c.Register)
	case c.AlterISR != nil:
		patience = 0
	case c.ProducerIDs:
		c.LeastProducerID, patience = decide.LeastProducerID(time.Now()), 0
	case c.Stop != nil:
		c.Stop.Acknowledged, patience = a.acknowledged(), stopApplyTimeout
	case c.Elect != nil && c.Elect.Unclean:
		c.Elect.LogEndQueries = a.queriesFor(c.Elect.Partitions)
	}
	response, err = a.execute(c.Command)
	if err != nil {
		return response, err
	}
	if response.Refusal == nil && (c.AddVoter != nil || c.RemoveVoter != nil) {
		a.awaitVoters(ctx)
	}
	a.awaitApplied(ctx, response.Version, patience)
	return response, nil
}

func (a *activeController) execute(c *decide.Command) (response commandResponse, err error) {
	err = a.commit(func(d *decide.Draft) { response.Outcome = d.Run(c) })
	response.Version = a.state().Version
	return response, err
}

// awaitApplied waits until every live broker has applied a version, so that whichever one a
// client asks next knows of the change.
func (a *activeController) awaitApplied(ctx context.Context, version int64, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = a.reports.await(ctx, a.term, func(struct{}) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, b := range a.state().Brokers {
			if s := a.session(b); !b.Fenced && s.applied < version {
				return false
			}
		}
		return true
	})
}
