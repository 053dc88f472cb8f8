package controller

import (
	"context"
	"slices"
	"time"
)

// Quorum is the active controller's view of its Raft group.
type Quorum struct {
	Leader    int32  `json:"leader"`
	Term      uint64 `json:"term"`
	Committed uint64 `json:"committed"`
	// Observers are the brokers that do not vote.
	Voters    []QuorumMember `json:"voters"`
	Observers []QuorumMember `json:"observers"`
}

// QuorumMember is one broker in a Quorum.
type QuorumMember struct {
	ID int32 `json:"id"`
	// LogEnd is the end of its Raft log, and Heard the time of its last heartbeat;
	// zero if this controller has had none.
	LogEnd uint64    `json:"log_end"`
	Heard  time.Time `json:"heard"`
}

func (a *activeController) quorum(context.Context, struct{}) (Quorum, error) {
	img := a.state()
	voters, _ := a.consensus.members()
	q := Quorum{Leader: a.options.ID, Term: a.consensus.CurrentTerm(), Committed: a.consensus.CommitIndex()}
	a.mu.Lock()
	defer a.mu.Unlock()
	describe := func(id int32) QuorumMember {
		if s := a.sessions[id]; s != nil {
			return QuorumMember{id, s.raftIndex, s.respondedAt}
		}
		return QuorumMember{ID: id}
	}
	for _, id := range voters {
		q.Voters = append(q.Voters, describe(id))
	}
	for _, b := range img.SortedBrokers() {
		if !slices.Contains(voters, b.ID) {
			q.Observers = append(q.Observers, describe(b.ID))
		}
	}
	return q, nil
}
