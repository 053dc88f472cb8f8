//go:build chaos && linux

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const (
	brokerCount = 4 // the fourth gives replicas somewhere to move

	// spareBytes is what a disk that can be filled holds besides a broker's logs.
	spareBytes = 256 << 20

	spoolTopic, lettersTopic, txnTopic, dedupeTopic = "spooled", "lettered", "transacted", "deduplicated"

	idHeader = "message-id"
)

var topics = []string{spoolTopic, lettersTopic, txnTopic, dedupeTopic}

// system is everything under test. The first sidecar has an embedded store; the others share Redis.
type system struct {
	site
	plan
	t        *testing.T
	history  *history.Recorder
	brokers  []*broker
	sidecars []*harness.Sidecar
	redis    *harness.Redis
	disks    []disk // those that can be filled
}

// disk is small enough to fill.
type disk struct {
	dir   string
	bytes int64
	owner *harness.Process
}

// broker is a process on a host of its own.
type broker struct {
	*harness.Process
	host                   host
	addr, metrics, dataDir string
}

func (s *system) Bootstrap() (addrs []string) {
	for _, b := range s.brokers {
		addrs = append(addrs, b.addr)
	}
	return addrs
}

func startSystem(t *testing.T, site site, plan plan) *system {
	s := &system{site: site, plan: plan, t: t, history: newHistory(t, plan.dir)}
	for h := host(1); h <= brokerCount; h++ {
		s.startBroker(h)
	}
	s.waitWhole()
	for _, topic := range topics {
		harness.CreateNamedTopic(t, s, topic, s.partitions(topic), 3, "segment.bytes=1048576")
	}

	s.redis = harness.StartRedis(t)
	shared := fmt.Sprintf("store: {namespace: chaos, redis: {url: '%s', lease: 2s}}", s.redis.URL)
	embedded := s.newDisk(spareBytes)
	for i, config := range []string{"data_dir: " + filepath.Join(embedded, "data"), shared, shared} {
		options := harness.SidecarOptions{Policies: map[string]string{"chaos.yaml": policy(0)}, Config: config + "\nshutdown_grace: 1s"}
		sidecar := harness.NewSidecar(t, s, options)
		sidecar.Name = fmt.Sprintf("sidecar %d", i+1)
		sidecar.Restart()
		s.sidecars = append(s.sidecars, sidecar)
	}
	s.disks = append(s.disks, disk{embedded, spareBytes, s.sidecars[0].Process})
	return s
}

// newHistory keeps its file beside the results, since the folder for temporary files may be in memory.
func newHistory(t *testing.T, dir string) *history.Recorder {
	file, err := os.OpenFile(harness.WriteFile(t, filepath.Join(dir, "history.blocks"), ""), os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	recorder, err := history.NewRecorder(file)
	if err = cmp.Or(err, os.Remove(file.Name())); err != nil {
		t.Fatal(err)
	}
	return recorder
}

// policy returns one of a few policies that all keep the same promises.
func policy(variant int) string {
	retry := fmt.Sprintf("retry: {attempts: %d, backoff: 50ms, deadline: %dms}", 10-3*(variant%3), 1500-500*(variant%3))
	return fmt.Sprintf(`team: chaos
rules:
  - {topics: [%[2]s], on_exhausted: spool, %[1]s}
  - {topics: [%[3]s], on_exhausted: spool, dedupe: {header: %[4]s}, %[1]s}
  - {topics: ['*'], on_exhausted: dead_letter, %[1]s}
`, retry, spoolTopic, dedupeTopic, idHeader)
}

func (s *system) startBroker(h host) {
	// Disks that can be filled are in memory, so a long run has only one for a broker.
	// The last broker never has one, since a broker may exit over a full disk.
	fillable := h == 1 || h < brokerCount && s.logBytes() <= spareBytes
	own := disk{dir: s.t.TempDir(), bytes: spareBytes + s.logBytes()}
	if fillable {
		own.dir = s.newDisk(own.bytes)
	}
	b := &broker{host: h, dataDir: filepath.Join(own.dir, "data")}
	command := s.place(b, []string{
		"broker", "--id", fmt.Sprint(int(h)), "--data-dir", b.dataDir,
		"--set", "replica.lag.time.max.ms=3000", "--set", "offsets.topic.num.partitions=4", "--set", "transaction.state.log.num.partitions=4",
		"--set", "quota.window.num=2",
	})
	command.Name = h.String()
	b.Process = harness.Start(s.t, command)
	s.brokers = append(s.brokers, b)
	if fillable {
		own.owner = b.Process
		s.disks = append(s.disks, own)
	}
}

func (s *system) processes() []*harness.Process {
	all := []*harness.Process{s.redis.Process}
	for _, b := range s.brokers {
		all = append(all, b.Process)
	}
	for _, sidecar := range s.sidecars {
		all = append(all, sidecar.Process)
	}
	return all
}

// waitWhole waits until every broker says that all brokers are there and all replicas in sync.
func (s *system) waitWhole() {
	for _, b := range s.brokers {
		client := harness.NewAdmin(s.t, harness.Addr(b.addr))
		harness.Retry(s.t, "the cluster to be whole", func() error {
			if !b.Running() {
				s.t.Fatalf("%s has exited", b.Name)
			}
			metadata, err := client.Metadata(harness.Context(s.t))
			if err == nil && len(metadata.Brokers) < brokerCount {
				err = fmt.Errorf("%d brokers are listed", len(metadata.Brokers))
			}
			for _, topic := range metadata.Topics {
				for _, p := range topic.Partitions {
					if p.Leader < 0 || len(p.Replicas) != 3 || slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(p.ISR, id) }) {
						err = cmp.Or(err, fmt.Errorf("%s/%d has leader %d, and %v of %v in sync", p.Topic, p.Partition, p.Leader, p.ISR, p.Replicas))
					}
				}
			}
			return err
		})
		client.Close()
	}
}

func (s *system) weir(args ...string) *harness.Process {
	return harness.StartWeir(s.t, append(args, "--bootstrap", strings.Join(s.Bootstrap(), ","))...)
}
