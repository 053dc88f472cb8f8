package decide

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// cluster commits decisions as the controller does: through their encoding.
type cluster struct {
	t         *testing.T
	img       *meta.Image
	elections []Election
}

const topicName = "t"

// newCluster has brokers 1 to n, and a topic with one partition on the given replicas.
func newCluster(t *testing.T, n int32, replicas []int32, configs meta.Values) *cluster {
	c := &cluster{t: t, img: meta.Empty(1, nil)}
	c.decide(func(d *Draft) { d.Activate(meta.NewUUID(), []int32{1, 2, 3}, nil) })
	for id := int32(1); id <= n; id++ {
		c.start(id, wiped)
	}
	if replicas != nil {
		c.must(&Command{CreateTopics: []meta.NewTopic{{
			Name: topicName, ID: meta.NewUUID(), Partitions: -1, ReplicationFactor: -1, Assignment: [][]int32{replicas}, Configs: configs,
		}}})
	}
	return c
}

func (c *cluster) decide(decision func(*Draft)) {
	c.t.Helper()
	d := On(c.img)
	decision(d)
	if d.Delta() == nil {
		return
	}
	var delta meta.Delta
	raw, err := json.Marshal(d.Delta())
	err = errors.Join(err, json.Unmarshal(raw, &delta))
	if err == nil {
		c.img, err = c.img.Apply(&delta)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	c.elections = append(c.elections, d.Elections...)
}

func (c *cluster) run(command *Command) (outcome Outcome) {
	c.t.Helper()
	c.decide(func(d *Draft) { outcome = d.Run(command) })
	return outcome
}

func (c *cluster) must(command *Command) Outcome {
	c.t.Helper()
	outcome := c.run(command)
	if refusal := outcome.Error(0); refusal != nil {
		c.t.Fatalf("refused: %v", refusal)
	}
	return outcome
}

func (c *cluster) refused(command *Command, kind *kerr.Error) {
	c.t.Helper()
	if err := c.run(command).Error(0).Err(); !errors.Is(err, kind) {
		c.t.Fatalf("got %v, want %s", err, kind.Message)
	}
}

type disk int

const (
	intact disk = iota
	crashed
	wiped
)

func (c *cluster) registration(id int32, state disk) *Command {
	request := &Register{Broker: meta.Broker{ID: id, Run: meta.NewUUID(), Folder: meta.NewUUID(), Format: meta.LatestFormat}}
	if old := c.img.Brokers[id]; state != wiped {
		request.Broker.Folder = old.Folder
		if state == intact {
			request.CleanEpoch = old.Epoch
		}
	}
	return &Command{Register: request}
}

func (c *cluster) start(id int32, state disk) { c.t.Helper(); c.must(c.registration(id, state)) }

func (c *cluster) fence(ids ...int32) { c.decide(func(d *Draft) { d.Fence(ids, nil) }) }

func (c *cluster) member(id int32) meta.Member {
	return meta.Member{ID: id, Epoch: c.img.Brokers[id].Epoch}
}

func (c *cluster) id() meta.PartitionID { return meta.PartitionID{Topic: c.img.Topics[topicName].ID} }

func (c *cluster) partition() *meta.Partition { return c.img.Topics[topicName].Partitions[0] }

// proposal is what the current leader would send.
func (c *cluster) proposal(isr ...int32) *Command {
	p := c.partition()
	change := meta.ISRChange{Partition: c.id(), LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.Epoch}
	for _, id := range isr {
		change.ISR = append(change.ISR, c.member(id))
	}
	return &Command{AlterISR: &AlterISR{Leader: c.member(p.Leader), Changes: []meta.ISRChange{change}}}
}

// compareLogs fills in the controller's queries for those brokers that logs has.
func (c *cluster) compareLogs(logs map[int32]meta.LogEnd) {
	queries := LogEndQueries(c.img)
	for i, query := range queries {
		for _, id := range query.Ask {
			if end, ok := logs[id]; ok {
				queries[i].Reports = append(queries[i].Reports, LogEndReport{c.member(id), end})
			}
		}
	}
	c.decide(func(d *Draft) { d.Recover(queries) })
}

func (c *cluster) configure(values meta.Values) {
	c.t.Helper()
	c.must(&Command{Configure: []ConfigChange{{Topic: new(topicName), Edits: setAll(values)}}})
}

func (c *cluster) move(target ...int32) *Command {
	return &Command{Move: []Move{{Partition: c.id(), Target: target}}}
}

// expect compares the partition with a line such as "leader 1 isr [1] eligible [2]".
func (c *cluster) expect(want string) {
	c.t.Helper()
	p := c.partition()
	got := fmt.Sprintf("leader %d isr %v", p.Leader, p.ISR)
	for i, list := range [][]int32{p.Eligible, p.LastKnown, p.Target} {
		if len(list) > 0 {
			got += fmt.Sprintf(" %s %v", []string{"eligible", "last known", "moving to"}[i], list)
		}
	}
	if got != want {
		c.t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func (c *cluster) lastElection() Election { return c.elections[len(c.elections)-1] }
