package controller

import (
	"testing"

	"github.com/weirmq/weir/broker/internal/meta"
)

func TestReplicasInSync(t *testing.T) {
	const id, epoch = 1, 7
	running, all := meta.Broker{Epoch: epoch}, []int32{1, 2, 3}
	for name, c := range map[string]struct {
		broker    meta.Broker
		partition meta.Partition
		want      bool
	}{
		"in the ISR":              {running, meta.Partition{Replicas: all, ISR: all}, true},
		"another is behind":       {running, meta.Partition{Replicas: all, ISR: []int32{1, 2}}, true},
		"not its partition":       {running, meta.Partition{Replicas: []int32{2}}, true},
		"a move is adding it":     {running, meta.Partition{Replicas: all, ISR: []int32{2, 3}, Adding: []int32{1}}, true},
		"catching up":             {running, meta.Partition{Replicas: all, ISR: []int32{2, 3}}, false},
		"no leader":               {running, meta.Partition{Replicas: all, Eligible: all}, false},
		"fenced":                  {meta.Broker{Epoch: epoch, Fenced: true}, meta.Partition{}, false},
		"the ISR of its last run": {meta.Broker{Epoch: epoch - 1}, meta.Partition{Replicas: all, ISR: all}, false},
	} {
		img := &meta.Image{
			Brokers: map[int32]*meta.Broker{id: &c.broker},
			Topics:  map[string]*meta.Topic{"orders": {Partitions: []*meta.Partition{&c.partition}}},
		}
		if err := replicasInSync(img, id, epoch); (err == nil) != c.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
