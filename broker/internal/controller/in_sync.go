package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weirmq/weir/broker/internal/meta"
)

// InSync returns why the cluster cannot yet lean on this broker as on the others, or nil.
func (n *Node) InSync(ctx context.Context) error {
	if !n.HasController() {
		return errors.New("no controller responds")
	}
	img := n.Image()
	if err := replicasInSync(img, n.options.ID, n.epoch.Load()); err != nil {
		return err
	}
	if !slices.Contains(img.Voters, n.options.ID) {
		return nil
	}
	// A voter that lost its folder is out of Raft for a while.
	quorum, err := n.Quorum(ctx)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(quorum.Voters, func(voter QuorumMember) bool { return voter.ID == n.options.ID }) {
		return errors.New("this voter has not rejoined the controller's Raft group")
	}
	return nil
}

// replicasInSync leaves out replicas that a move is adding: nothing depends on them yet, and a move may take days. It also
// leaves out partitions without a leader, which no waiting brings into sync, and which would stop every update and drain.
func replicasInSync(img *meta.Image, id int32, epoch int64) error {
	// An Image from before this run registered may show the ISRs of the run before.
	if !img.Live(id) || img.Brokers[id].Epoch != epoch {
		return errors.New("the controller does not count this broker as running")
	}
	behind := 0
	for _, topic := range img.Topics {
		for _, p := range topic.Partitions {
			if len(p.ISR) > 0 && slices.Contains(p.Replicas, id) && !slices.Contains(p.Adding, id) && !slices.Contains(p.ISR, id) {
				behind++
			}
		}
	}
	if behind > 0 {
		return fmt.Errorf("replicas of this broker that are not in sync: %d; 'weir cluster status' names them", behind)
	}
	return nil
}

// MayStop returns what the cluster would lose if this broker stopped now and not once the others are back, or nil.
func (n *Node) MayStop() error {
	if !n.HasController() { // nothing can get better while this broker waits
		return nil
	}
	return mayStop(n.Image(), n.options.ID)
}

func mayStop(img *meta.Image, id int32) error {
	live := slices.DeleteFunc(slices.Clone(img.Voters), func(voter int32) bool { return !img.Live(voter) })
	if slices.Contains(live, id) && len(live) < len(img.Voters) && len(live)-1 <= len(img.Voters)/2 {
		return errors.New("another voter is down, and the controller's majority needs this one")
	}
	needed := 0
	for _, topic := range img.Topics {
		for _, p := range topic.Partitions {
			behind := meta.Without(meta.Without(p.Replicas, p.Adding...), p.ISR...)
			if len(behind) > 0 && slices.Contains(p.ISR, id) && len(p.ISR) <= topic.MinISR(p) {
				needed++
			}
		}
	}
	if needed > 0 {
		return fmt.Errorf("partitions that need this broker while another is not in sync: %d; 'weir cluster status' names them", needed)
	}
	return nil
}
