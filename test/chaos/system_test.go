//go:build chaos && linux

package chaos

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const (
	brokerCount = 4 // three vote; the fourth gives replicas somewhere to move
	partitions  = 3
	// gateway is the address of the run's own namespace, where clients, sidecars and Redis are, on its bridge to the brokers.
	gateway = "10.77.0.100"

	spoolTopic, lettersTopic, txnTopic = "spooled", "lettered", "transacted"
)

var topics = []string{spoolTopic, lettersTopic, txnTopic}

// system is everything under test. The first sidecar has an embedded store; the others share Redis.
type system struct {
	t        *testing.T
	history  *history.History
	brokers  []*broker
	sidecars []*harness.Sidecar
	redis    *harness.Redis
	disks    []string // those of the brokers, then the first sidecar's
}

// broker is a process on a host of its own.
type broker struct {
	*harness.Process
	id       int
	ip, disk string
	enter    string // the flag that takes nsenter to its host
}

func (s *system) Bootstrap() (addrs []string) {
	for _, b := range s.brokers {
		addrs = append(addrs, b.ip+":9092")
	}
	return addrs
}

func startSystem(t *testing.T) *system {
	s := &system{t: t, history: history.New()}
	harness.IP(t, "link set lo up", "link add bridge type bridge", "addr add "+gateway+"/24 dev bridge", "link set bridge up")
	for id := 1; id <= brokerCount; id++ {
		s.startBroker(id)
	}
	s.waitWhole()
	for _, topic := range topics {
		harness.CreateNamedTopic(t, s, topic, partitions, 3, "segment.bytes=1048576")
	}

	s.redis = harness.StartRedis(t)
	shared := fmt.Sprintf("store: {namespace: chaos, redis: {url: '%s', lease: 2s}}", s.redis.URL)
	for i, config := range []string{"data_dir: " + s.newDisk(), shared, shared} {
		options := harness.SidecarOptions{Policies: map[string]string{"chaos.yaml": policy(0)}, Config: config + "\nshutdown_grace: 1s"}
		sidecar := harness.NewSidecar(t, s, options)
		sidecar.Name = fmt.Sprintf("sidecar %d", i+1)
		sidecar.Restart()
		s.sidecars = append(s.sidecars, sidecar)
	}
	return s
}

// policy returns one of a few policies that all keep the same promises.
func policy(variant int) string {
	retry := fmt.Sprintf("retry: {attempts: %d, backoff: 50ms, deadline: %dms}", 10-3*(variant%3), 1500-500*(variant%3))
	return fmt.Sprintf("team: chaos\nrules:\n  - {topics: [%s], on_exhausted: spool, %s}\n  - {topics: ['*'], %s}\n", spoolTopic, retry, retry)
}

// newDisk mounts a small file system that a fault can fill, and returns a folder on it.
func (s *system) newDisk() string {
	disk := s.t.TempDir()
	if err := syscall.Mount("none", disk, "tmpfs", 0, "size=256m"); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	s.disks = append(s.disks, disk)
	return filepath.Join(disk, "data")
}

func (s *system) startBroker(id int) {
	host := harness.NewHost(s.t)
	b := &broker{id: id, ip: fmt.Sprintf("10.77.0.%d", id), disk: s.newDisk(), enter: fmt.Sprintf("--net=/proc/%d/task/%d/ns/net", os.Getpid(), host.Thread)}
	link := fmt.Sprintf("broker%d", id)
	harness.IP(s.t, fmt.Sprintf("link add %s type veth peer name eth0 netns %d", link, host.Thread), "link set "+link+" master bridge up")
	host.Do(func() { harness.IP(s.t, "link set lo up", "addr add "+b.ip+"/24 dev eth0", "link set eth0 up") })
	b.Process = harness.Start(s.t, harness.Command{Name: fmt.Sprintf("broker %d", id), Path: "nsenter", Args: []string{
		b.enter, harness.Binary(s.t), "broker", "--id", fmt.Sprint(id), "--data-dir", b.disk,
		"--listen", b.ip + ":9092", "--metrics", b.ip + ":9645", "--peer-listen", b.ip + ":9093",
		"--peers", "1=10.77.0.1:9093,2=10.77.0.2:9093,3=10.77.0.3:9093", "--set", "allow.unauthenticated=true",
		"--set", "replica.lag.time.max.ms=3000", "--set", "offsets.topic.num.partitions=4", "--set", "transaction.state.log.num.partitions=4",
	}})
	s.brokers = append(s.brokers, b)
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

// filter replaces the packet rules of a broker's host. With no rules all passes.
func (s *system) filter(b *broker, input, output string) {
	script := fmt.Sprintf("flush ruleset\ntable ip chaos {\nchain in { type filter hook input priority 0;\n%s\n}\nchain out { type filter hook output priority 0;\n%s\n}\n}\n", input, output)
	harness.MustRun(s.t, harness.Command{Path: "nsenter", Args: []string{b.enter, "nft", "-f", "-"}, Stdin: script})
}

// waitWhole waits until every broker says that all brokers are there and all replicas in sync.
func (s *system) waitWhole() {
	for _, b := range s.brokers {
		client := harness.NewAdmin(s.t, harness.Addr(b.ip+":9092"))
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
