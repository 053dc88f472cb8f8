package sim

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/vfs/vfstest"
)

const (
	topic   = "payments"
	dataDir = "/data"
	maxLag  = 3 * time.Second
)

var dawn = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// cluster is brokers and a controller that do nothing unless a test makes them. Raft is left out: the controller
// is the sequence of decisions that it would have committed, and brokers hear of them when the test says so.
type cluster struct {
	t      *testing.T
	now    time.Time
	static meta.Values
	image  *meta.Image // the controller's
	deltas []*meta.Delta
	nodes  []*node // nodes[i] has ID i+1
	ids    uint64
	alarms strings.Builder // what the brokers have logged as errors
}

// node is one broker.
type node struct {
	*cluster
	id      int32
	fs      *vfstest.Mem
	folder  meta.UUID
	manager *replica.Manager // nil while it is down
	jobs    []func()

	unreadable bool // its disk fails reads

	run        meta.UUID
	epoch      int64 // 0 until this run has registered
	cleanEpoch int64
	heard      *meta.Image
	links      map[int32]*link // by leader
}

func newCluster(t *testing.T, brokers int, settings ...string) *cluster {
	t.Helper()
	common := []string{
		fmt.Sprint("replica.lag.time.max.ms=", maxLag.Milliseconds()), "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
	}
	static, err := meta.ParseStatic(values(append(common, settings...)))
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{t: t, now: dawn, static: static, image: meta.Empty(0, static)}
	c.decide(func(d *decide.Draft) { d.Activate(c.newID(), []int32{1}, static.ClusterWide()) })
	for i := range brokers {
		n := &node{cluster: c, id: int32(i + 1)}
		c.nodes = append(c.nodes, n)
		n.wipe()
		n.start()
	}
	return c
}

func values(settings []string) meta.Values {
	v := meta.Values{}
	for _, s := range settings {
		key, value, _ := strings.Cut(s, "=")
		v[key] = value
	}
	return v
}

func (c *cluster) newID() (id meta.UUID) {
	c.ids++
	binary.BigEndian.PutUint64(id[8:], c.ids)
	return id
}

// lossReports returns the lines in which brokers have told the operator of lost records.
func (c *cluster) lossReports() []string {
	return slices.DeleteFunc(strings.Split(c.alarms.String(), "\n"), func(line string) bool { return !strings.Contains(line, "gave up committed records") })
}

func (c *cluster) node(id int32) *node { return c.nodes[id-1] }

func (c *cluster) decide(decision func(*decide.Draft)) {
	draft := decide.On(c.image)
	decision(draft)
	if delta := draft.Delta(); delta != nil {
		c.image, c.deltas = c.next(c.image, delta), append(c.deltas, delta)
	}
}

func (c *cluster) next(image *meta.Image, delta *meta.Delta) *meta.Image {
	next, err := image.Apply(delta)
	if err != nil {
		c.t.Fatal(err)
	}
	return next
}

func (c *cluster) command(command decide.Command) (outcome decide.Outcome) {
	c.decide(func(d *decide.Draft) { outcome = d.Run(&command) })
	return outcome
}

func (c *cluster) createTopic(assignment [][]int32, configs ...string) {
	c.t.Helper()
	outcome := c.command(decide.Command{CreateTopics: []meta.NewTopic{
		{Name: topic, ID: c.newID(), Partitions: -1, ReplicationFactor: -1, Assignment: assignment, Configs: values(configs)},
	}})
	if err := outcome.Error(0); err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) fence(ids ...int32) { c.decide(func(d *decide.Draft) { d.Fence(ids, nil) }) }

// placed is the controller's word on a partition.
func (c *cluster) placed(partition int32) *meta.Partition {
	return c.image.Topics[topic].Partition(partition)
}

func (c *cluster) partitionID(partition int32) meta.PartitionID {
	return meta.PartitionID{Topic: c.image.Topics[topic].ID, Index: partition}
}

// queryLogEnds asks the replicas that can respond how far their logs reach.
func (c *cluster) queryLogEnds(canRespond func(*node) bool) []decide.LogEndQuery {
	queries := decide.LogEndQueries(c.image)
	for i := range queries {
		query := &queries[i]
		for _, id := range query.Ask {
			if n := c.node(id); n.registered() && canRespond(n) {
				n.hearAll()
				end := n.manager.LogEnds([]meta.PartitionID{query.Partition})[0]
				query.Reports = append(query.Reports, decide.LogEndReport{Replica: n.member(), Log: end})
			}
		}
	}
	return queries
}

func (n *node) member() meta.Member { return meta.Member{ID: n.id, Epoch: n.epoch} }
func (n *node) registered() bool    { return n.manager != nil && n.epoch > 0 }
func (n *node) serving() bool       { return n.manager != nil && n.manager.Image() != nil }

// boot recovers the logs, without a word to the controller.
func (n *node) boot() error {
	m, err := replica.Open(replica.Options{
		ID: n.id, FS: n.fs, Dir: dataDir, Logger: slog.New(slog.NewTextHandler(&n.alarms, &slog.HandlerOptions{Level: slog.LevelError})),
		Now: func() time.Time { return n.now }, Spawn: func(job func()) { n.jobs = append(n.jobs, job) },
	})
	if err != nil {
		return err
	}
	if !m.Clean() {
		n.cleanEpoch = 0
	}
	n.manager, n.run, n.epoch, n.links = m, n.newID(), 0, map[int32]*link{}
	if n.heard == nil {
		n.heard = meta.Empty(n.id, n.static)
	}
	return nil
}

// register fails while the controller takes the previous run for alive.
func (n *node) register() {
	n.epoch = n.command(decide.Command{Register: &decide.Register{
		Broker: meta.Broker{ID: n.id, Run: n.run, Folder: n.folder, Host: "localhost", Port: 9092, Rack: rackOf(n.id), Format: meta.LatestFormat}, CleanEpoch: n.cleanEpoch,
	}}).BrokerEpoch
}

func (n *node) start() {
	n.t.Helper()
	if err := n.boot(); err != nil {
		n.t.Fatalf("broker %d does not start: %v", n.id, err)
	}
	n.fence(n.id)
	n.register()
	n.hearAll()
}

// hear applies the metadata at a version, skipping those between.
func (n *node) hear(version int64) {
	version = max(version, n.epoch)
	if version <= n.heard.Version && n.serving() {
		return
	}
	for n.heard.Version < version {
		n.heard = n.next(n.heard, n.deltas[n.heard.Version])
	}
	n.manager.Apply(n.heard)
}

func (n *node) hearAll() { n.hear(n.image.Version) }

func (n *node) unfence() { n.decide(func(d *decide.Draft) { d.Unfence(n.member()) }) }

func (n *node) runJobs() {
	for len(n.jobs) > 0 {
		job := n.jobs[0]
		n.jobs = n.jobs[1:]
		job()
	}
}

func (n *node) die(fs *vfstest.Mem) {
	for _, l := range n.sortedLinks() {
		l.hangUp()
	}
	n.manager, n.jobs, n.links, n.fs = nil, nil, nil, fs
}

func (n *node) kill() { n.die(n.fs.AfterKill()) }

// losePower forgets some of what was not synced, or with a nil rng all of it.
func (n *node) losePower(rng *rand.Rand) { n.die(n.fs.AfterPowerLoss(rng)) }

// stop is an orderly stop. It syncs, so losing power afterwards must lose nothing.
func (n *node) stop() {
	if n.manager.Close() != nil {
		n.kill()
		return
	}
	if n.epoch > 0 {
		n.cleanEpoch = n.epoch
	}
	n.losePower(nil)
}

func (n *node) wipe() {
	n.die(vfstest.NewMem())
	n.folder, n.cleanEpoch = n.newID(), 0
	if n.fs.MkdirAll(dataDir) != nil || n.fs.SyncDir("/") != nil {
		n.t.Fatal("cannot make the data folder")
	}
}

func (n *node) sortedLinks() (links []*link) {
	for _, l := range n.links {
		links = append(links, l)
	}
	slices.SortFunc(links, func(a, b *link) int { return int(a.fetcher.Leader - b.fetcher.Leader) })
	return links
}
