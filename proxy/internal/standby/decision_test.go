package standby

import (
	"testing"

	"pgregory.net/rapid"
)

func TestADecisionConcernsOnlyItsOwnClusters(t *testing.T) {
	toB, backToA := Decision{Number: 1, ClusterID: "b"}, Decision{Number: 2, ClusterID: "a"}
	for name, c := range map[string]struct {
		decision Decision
		ids      [2]string
		want     bool
	}{
		"the same pair":                       {toB, [2]string{"a", "b"}, true},
		"a standby that was never seen":       {toB, [2]string{"a", ""}, true},
		"a primary that was built anew":       {toB, [2]string{"c", "b"}, true},
		"the standby is the next primary":     {toB, [2]string{"b", "c"}, false},
		"and its own standby was never seen":  {toB, [2]string{"b", ""}, false},
		"the sides have been swapped":         {backToA, [2]string{"b", "a"}, false},
		"another standby, after the way back": {backToA, [2]string{"a", "c"}, true},
		"a number that no epoch can show":     {Decision{Number: maxNumber + 2, ClusterID: "b"}, [2]string{"a", "b"}, false},
	} {
		if got := c.decision.concerns(c.ids); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}

func TestShownEpochsAndProducerIDsNameTheirDecision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		was := &State{Decision: Decision{Number: rapid.Int64Range(0, maxNumber-1).Draw(t, "earlier")}, cut: &cutIDs{}}
		now := &State{Decision: Decision{Number: rapid.Int64Range(was.Number+1, maxNumber).Draw(t, "later")}, cut: &cutIDs{}}
		epochs := rapid.Int32Range(0, 1<<epochBits-1)
		old, epoch := was.ShowEpoch(epochs.Draw(t, "old epoch")), epochs.Draw(t, "epoch")
		if real, current := now.RealEpoch(now.ShowEpoch(epoch)); real != epoch || !current || now.ShowEpoch(epoch) <= old {
			t.Errorf("epoch %d is shown as %d after %d, and read as %d", epoch, now.ShowEpoch(epoch), old, real)
		}
		id := rapid.Int64Min(0).Draw(t, "producer ID")
		shown := now.ShowProducerID(id)
		if real, current := now.RealProducerID(shown); real != id || !current {
			t.Errorf("producer ID %d is read as %d, current %v", id, real, current)
		}
		_, epochCurrent := now.RealEpoch(old)
		if _, current := now.RealProducerID(was.ShowProducerID(id & producerIDMask)); current || epochCurrent {
			t.Error("an epoch or a producer ID of an earlier decision is taken for a current one")
		}
	})
}
