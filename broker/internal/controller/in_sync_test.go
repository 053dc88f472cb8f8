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
		"no leader":               {running, meta.Partition{Replicas: all, LastKnown: all}, true},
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

func TestMayStop(t *testing.T) {
	all := []int32{1, 2, 3}
	for name, c := range map[string]struct {
		voters    []int32
		down      int32
		partition meta.Partition
		want      bool
	}{
		"all in sync":                {all, 0, meta.Partition{Replicas: all, ISR: all}, true},
		"another is behind":          {all, 0, meta.Partition{Replicas: all, ISR: []int32{1, 2}}, false},
		"itself behind":              {all, 0, meta.Partition{Replicas: all, ISR: []int32{2, 3}}, true},
		"enough others in sync":      {all, 0, meta.Partition{Replicas: []int32{1, 2, 3, 4}, ISR: all}, true},
		"the only replica":           {all, 0, meta.Partition{Replicas: []int32{1}, ISR: []int32{1}}, true},
		"a move is adding another":   {all, 0, meta.Partition{Replicas: []int32{1, 2}, ISR: []int32{1}, Adding: []int32{2}, Target: []int32{2}}, true},
		"no leader":                  {all, 0, meta.Partition{Replicas: all}, true},
		"another voter is down":      {all, 2, meta.Partition{}, false},
		"one of five voters is down": {[]int32{1, 2, 3, 4, 5}, 2, meta.Partition{}, true},
		"the only voter":             {[]int32{1}, 0, meta.Partition{}, true},
		"no voter itself":            {[]int32{2, 3, 4}, 2, meta.Partition{}, true},
	} {
		img := &meta.Image{
			Voters: c.voters, Brokers: map[int32]*meta.Broker{},
			Topics: map[string]*meta.Topic{"orders": {Config: &meta.TopicConfig{}, Partitions: []*meta.Partition{&c.partition}}},
		}
		for _, id := range []int32{1, 2, 3, 4, 5} {
			img.Brokers[id] = &meta.Broker{Fenced: id == c.down}
		}
		if err := mayStop(img, 1); (err == nil) != c.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
