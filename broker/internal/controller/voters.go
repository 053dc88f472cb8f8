package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
)

// The Image says who should vote. The active controller makes Raft's configuration follow it, one
// step at a time, so that a new controller finishes what an old one began.

// caughtUp is how many entries a learner may lack when it is given its vote.
const caughtUp = 32

func (a *activeController) reconcileVoters() {
	for {
		if a.votersMatch() {
			// Only a decision can change that, and removeFromRaft is always followed by one.
			seen := a.state()
			ctx, cancel := context.WithTimeout(a.term, 5*time.Second)
			_, _ = a.consensus.fsm.image.await(ctx, a.term, func(img *meta.Image) bool { return img != seen })
			cancel()
		} else if err := a.changeOneVoter(); err != nil && a.term.Err() == nil {
			a.log.Debug("cannot change the controller's voters yet", "error", err)
		}
		if !pause(a.term, 50*time.Millisecond) {
			return
		}
	}
}

func (a *activeController) votersMatch() bool {
	voters, learners := a.consensus.members()
	return len(learners) == 0 && slices.Equal(voters, a.state().Voters)
}

func (a *activeController) awaitVoters(ctx context.Context) {
	for deadline := time.Now().Add(5 * time.Second); !a.votersMatch() && a.term.Err() == nil && time.Now().Before(deadline); {
		if !pause(ctx, 20*time.Millisecond) {
			return
		}
	}
}

func (a *activeController) changeOneVoter() error {
	a.changingVoters.Lock()
	defer a.changingVoters.Unlock()
	img := a.state()
	voters, learners := a.consensus.members()
	for _, id := range meta.Without(img.Voters, voters...) {
		if !img.Live(id) {
			continue
		}
		s := server(id)
		if !slices.Contains(learners, id) {
			return a.wait(a.consensus.AddNonvoter(s.ID, s.Address, 0, 0))
		}
		if index := a.raftIndex(img.Brokers[id]); index > 0 && index+caughtUp >= a.consensus.LastIndex() {
			a.log.Info("a broker becomes a controller voter", "voter", id)
			return a.wait(a.consensus.AddVoter(s.ID, s.Address, 0, 0))
		}
	}
	for _, id := range meta.Without(slices.Concat(learners, voters), img.Voters...) {
		if id == a.options.ID {
			return a.resign() // the next controller removes this one
		}
		rest := meta.Without(voters, id)
		if down := slices.DeleteFunc(slices.Clone(rest), img.Live); len(rest)-len(down) > len(rest)/2 {
			return a.removeFromRaft(id)
		}
	}
	return nil
}

// removeFromRaft takes a broker out of Raft's configuration. It requires a.changingVoters.
func (a *activeController) removeFromRaft(id int32) error {
	if voters, learners := a.consensus.members(); !slices.Contains(voters, id) && !slices.Contains(learners, id) {
		// The newest configuration may not be committed yet.
		return a.wait(a.consensus.Barrier(0))
	}
	a.log.Info("a broker ceases to be a controller voter", "voter", id)
	return a.wait(a.consensus.RemoveServer(serverID(id), 0, 0))
}

func (a *activeController) raftIndex(b *meta.Broker) uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.session(b).raftIndex
}

// resign passes the controller's role to a live voter, if there is one.
func (a *activeController) resign() error {
	img := a.state()
	voters, _ := a.consensus.members()
	var err error
	for _, id := range meta.Without(voters, a.options.ID) {
		if !img.Live(id) || !slices.Contains(img.Voters, id) {
			continue
		}
		s := server(id)
		err = a.wait(a.consensus.LeadershipTransferToServer(s.ID, s.Address))
		if err == nil || a.term.Err() != nil {
			return nil
		}
		err = fmt.Errorf("cannot make broker %d the controller: %w", id, err)
	}
	return err
}
