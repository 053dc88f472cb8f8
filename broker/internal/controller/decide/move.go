package decide

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// Move gives a partition other replicas. New ones are added at once, and old ones
// are dropped only when the new ones are in sync.
type Move struct {
	Partition meta.PartitionID `json:"partition"`
	// Target is nil to cancel the move in progress.
	Target []int32 `json:"target"`
	// KeepFactor refuses a Target that changes the number of replicas.
	KeepFactor bool `json:"keep_factor,omitempty"`
}

func (d *Draft) move(request Move) *meta.Error {
	t := d.img.TopicByID(request.Partition.Topic)
	index := request.Partition.Index
	p := d.partition(t, index)
	if p == nil {
		return unknownPartition(t, index)
	}
	original := meta.Without(p.Replicas, p.Adding...)
	if request.Target == nil {
		if p.Target == nil {
			return d.doneAlready(meta.Errorf(kerr.NoReassignmentInProgress, "%s-%d is not being moved", t.Name, index))
		}
	} else if refusal := d.checkReplicas(request.Target, p.Replicas); refusal != nil {
		return refusal
	} else if request.KeepFactor && len(request.Target) != len(original) {
		return meta.Errorf(kerr.InvalidReplicationFactor, "the replication factor would change from %d to %d", len(original), len(request.Target))
	}
	// What an earlier move added and this one does not want goes at once, unless the
	// partition has come to depend on it. While the ISR is too small, those that left it hold the spare copies.
	replicas := union(original, request.Target)
	needed := min(len(p.ISR), t.MinISR(p))
	safe := union(p.Eligible, p.LastKnown)
	if len(within(p.ISR, replicas)) < needed || len(within(safe, replicas)) < len(safe) {
		return meta.Errorf(kerr.InvalidReplicaAssignment,
			"%s-%d depends on the replicas %v that its move added: wait until more of %v are in sync", t.Name, index, p.Adding, original)
	}
	d.edit(t, index, func(e *edit) {
		e.Target, e.Adding = request.Target, meta.Without(request.Target, original...)
		e.keepOnly(replicas)
	})
	return nil
}

func (e *edit) keepOnly(replicas []int32) {
	e.Replicas, e.ISR = replicas, within(replicas, e.ISR)
	e.Eligible, e.LastKnown = within(e.Eligible, replicas), within(e.LastKnown, replicas)
}

// finishMove ends a move once that leaves the partition able to take acks=all writes.
// A target replica that is down is not waited for, unless the move brought it in.
func (e *edit) finishMove() {
	if e.Target == nil || len(meta.Without(e.Adding, e.ISR...)) > 0 {
		return
	}
	reordering := len(e.Adding) == 0 && len(e.Target) == len(e.Replicas)
	if !reordering && len(within(e.ISR, e.Target)) < e.topic.MinISRAt(len(e.Target)) {
		return
	}
	e.keepOnly(e.Target)
	e.Target, e.Adding = nil, nil
	e.ensureLeader()
}
