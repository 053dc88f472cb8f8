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

// activeController is one term of this broker as the active controller.
type activeController struct {
	*Node
	// term ends when this broker stops being the active controller.
	term context.Context

	deciding       sync.Mutex // held from reading the Image until its Delta is committed
	fencing        sync.Mutex
	changingVoters sync.Mutex // held while Raft's members change; taken before deciding

	mu       sync.Mutex
	sessions map[int32]*session
	marks    map[meta.PartitionID]int64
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
	o := &activeController{Node: n, term: term, hungUp: make(chan struct{}, 1), sessions: map[int32]*session{}, marks: map[meta.PartitionID]int64{}}
	o.reports.set(struct{}{})
	for o.activate() != nil {
		if !pause(term, 100*time.Millisecond) {
			return
		}
	}
	n.log.Info("this broker is now the controller", "term", n.consensus.CurrentTerm())
	n.active.Store(o)
	var duties sync.WaitGroup
	duties.Go(o.watchSessions)
	duties.Go(o.recoverPartitions)
	duties.Go(o.balanceLeaders)
	duties.Go(o.reconcileVoters)
	<-term.Done()
	n.active.Store(nil)
	duties.Wait()
	n.log.Info("this broker is no longer the controller")
}

func (o *activeController) activate() error {
	// Decisions must start from everything that earlier controllers committed.
	if err := o.wait(o.consensus.Barrier(0)); err != nil {
		return err
	}
	voters, _ := o.consensus.members()
	return o.commit(func(d *decide.Draft) { d.Activate(meta.NewUUID(), voters, o.options.Static.ClusterWide()) })
}

// wait returns a future's result. Raft leaves some futures unfinished when it shuts down.
func (o *activeController) wait(future raft.Future) error {
	result := make(chan error, 1)
	go func() { result <- future.Error() }()
	select {
	case err := <-result:
		return err
	case <-o.term.Done():
		return errStopped
	}
}

func (o *activeController) state() *meta.Image { return o.consensus.fsm.image.get() }

// commit makes one decision and returns once a majority of the voters hold it.
func (o *activeController) commit(decision func(*decide.Draft)) error {
	o.deciding.Lock()
	defer o.deciding.Unlock()
	if o.term.Err() != nil {
		return errStopped
	}
	before := o.state()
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
	future := o.consensus.Apply(entry, 0)
	if o.wait(future) != nil {
		return errStopped
	}
	if err, refused := future.Response().(error); refused {
		return fmt.Errorf("the decision was not applied: %w", err)
	}
	o.logDecision(before, delta, draft.Elections)
	return nil
}

const (
	// How long a response waits for every broker to apply the change: a slow one must
	// not hold up an operator for long, nor a broker that is stopping at all.
	applyTimeout     = 2 * time.Second
	stopApplyTimeout = 200 * time.Millisecond
)

func (o *activeController) command(ctx context.Context, c command) (response commandResponse, err error) {
	if c.Command == nil {
		c.Command = &decide.Command{}
	}
	if c.Version > o.state().Version {
		return response, errStopped
	}
	patience := applyTimeout
	switch {
	case c.ValidateOnly:
		return commandResponse{Outcome: decide.On(o.state()).Run(c.Command)}, nil
	case c.Register != nil:
		return o.register(c.Register)
	case c.AlterISR != nil:
		patience = 0
	case c.ProducerIDs:
		c.LeastProducerID, patience = decide.LeastProducerID(time.Now()), 0
	case c.Stop != nil:
		c.Stop.Acknowledged, patience = o.acknowledged(), stopApplyTimeout
	case c.Elect != nil && c.Elect.Unclean:
		c.Elect.LogEndQueries = o.queriesFor(c.Elect.Partitions)
	}
	response, err = o.execute(c.Command)
	if err != nil {
		return response, err
	}
	if response.Refusal == nil && (c.AddVoter != nil || c.RemoveVoter != nil) {
		o.awaitVoters(ctx)
	}
	o.awaitApplied(ctx, response.Version, patience)
	return response, nil
}

func (o *activeController) execute(c *decide.Command) (response commandResponse, err error) {
	err = o.commit(func(d *decide.Draft) { response.Outcome = d.Run(c) })
	response.Version = o.state().Version
	return response, err
}

// awaitApplied waits until every live broker has applied a version, so that whichever one a
// client asks next knows of the change.
func (o *activeController) awaitApplied(ctx context.Context, version int64, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, _ = o.reports.await(ctx, o.term, func(struct{}) bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		for _, b := range o.state().Brokers {
			if s := o.session(b); !b.Fenced && s.applied < version {
				return false
			}
		}
		return true
	})
}
