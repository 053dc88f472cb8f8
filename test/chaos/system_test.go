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

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const (
	brokerCount = 4 // the fourth gives replicas somewhere to move

	// spareBytes is what a disk that can be filled holds besides a broker's logs.
	spareBytes = 256 << 20

	spoolTopic, lettersTopic, txnTopic, dedupeTopic = "spooled", "lettered", "transacted", "deduplicated"
	bareTopic, keyedTopic, typedTopic, retryTopic   = "bare", "keyed", "typed", "retried"

	idHeader = "message-id"

	adminUser, sidecarUser, readingUser = "admin", "sidecar", "reader"

	primary, standby = 0, 1
)

var (
	topics    = []string{spoolTopic, lettersTopic, txnTopic, dedupeTopic, bareTopic, keyedTopic, typedTopic, retryTopic}
	sideNames = [2]string{"primary", "standby"}
	// clientUsers may do anything with topics, groups and transactions.
	clientUsers = []string{"payments", "orders", "refunds"}
)

func login(user string) harness.Login {
	return harness.Login{Mechanism: "PLAIN", User: user, Password: user + "-password"}
}

// system is everything under test.
type system struct {
	site
	plan
	t        *testing.T
	history  *history.Recorder
	clusters [2]cluster
	mirrors  [2]*harness.Mirror // from each cluster, once the standby is in use
	sidecars []*sidecar
	redis    *redisPair
	registry *schematest.Registry
	disks    []disk // those that can be filled

	usersFile, passwordFile, keyFile string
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
	binary                 string // a link
}

func (b *broker) install(t *testing.T, binary string) {
	_ = os.Remove(b.binary)
	if err := os.Symlink(binary, b.binary); err != nil {
		t.Fatal(err)
	}
}

type cluster []*broker

func (c cluster) Bootstrap() (addrs []string) {
	for _, b := range c {
		addrs = append(addrs, b.addr)
	}
	return addrs
}

func (s *system) brokers() cluster { return slices.Concat(s.clusters[:]...) }

func (s *system) asAdmin(side int) harness.Endpoint {
	return harness.Secured{Endpoint: s.clusters[side], Login: login(adminUser)}
}

// against completes the arguments of a command that goes to a cluster.
func (s *system) against(side int, args ...string) []string {
	return append(args, "--bootstrap", strings.Join(s.clusters[side].Bootstrap(), ","), "--mechanism", "PLAIN", "--user", adminUser, "--password-file", s.passwordFile)
}

// startSystem starts the primary and the sidecars on the first release.
func startSystem(t *testing.T, site site, plan plan) *system {
	s := &system{site: site, plan: plan, t: t, history: newHistory(t, plan.dir), registry: schematest.Start(t)}
	var users string
	for _, user := range append([]string{adminUser, sidecarUser, readingUser}, clientUsers...) {
		users += user + ":" + login(user).Password + "\n"
	}
	dir := t.TempDir()
	s.usersFile = harness.WriteFile(t, filepath.Join(dir, "users"), users)
	s.passwordFile = harness.WriteFile(t, filepath.Join(dir, "password"), login(adminUser).Password)
	s.keyFile = harness.WriteFile(t, filepath.Join(dir, "store.key"), strings.Repeat("5a", 32))

	for h := host(1); h <= standbyHost; h++ {
		s.startBroker(h)
	}
	s.redis = startRedis(t)
	s.waitWhole()
	for side := range s.clusters {
		s.grant(side)
		harness.CreateNamedTopic(t, s.asAdmin(side), keyedTopic, s.partitions(keyedTopic), -1,
			"cleanup.policy=compact", "segment.bytes=2048", "min.cleanable.dirty.ratio=0.1", "min.compaction.lag.ms=15000")
	}
	for _, topic := range topics {
		if topic != keyedTopic {
			harness.CreateNamedTopic(t, s.asAdmin(primary), topic, s.partitions(topic), 3, "segment.bytes=1048576")
		}
	}
	s.startSidecars()
	return s
}

func (s *system) grant(side int) {
	admin := harness.NewAdmin(s.t, s.asAdmin(side))
	defer admin.Close()
	for _, acls := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow(slices.Clone(clientUsers)...).Groups("*").TransactionalIDs("*").Operations(kadm.OpAll),
		kadm.NewACLs().Allow(readingUser).Operations(kadm.OpRead, kadm.OpDescribeConfigs),
	} {
		acls.Topics("*").AllowHosts("*").ResourcePatternType(kadm.ACLPatternLiteral).PrefixUser()
		created, err := admin.CreateACLs(harness.Context(s.t), acls)
		for _, acl := range created {
			err = cmp.Or(err, acl.Err)
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}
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

// newSettings are those of a broker that the first release lacks.
var newSettings = []string{"--set", "quota.window.num=2"}

func (s *system) startBroker(h host) {
	// Disks that can be filled are in memory, so a long run has only one for a broker.
	// The last broker never has one, since a broker may exit over a full disk.
	fillable := h == 1 || h < brokerCount && s.logBytes() <= spareBytes
	own := disk{dir: s.t.TempDir(), bytes: spareBytes + s.logBytes()}
	if fillable {
		own.dir = s.newDisk(own.bytes)
	}
	b := &broker{host: h, dataDir: filepath.Join(own.dir, "data"), binary: filepath.Join(s.t.TempDir(), "weir")}
	side, id, binary := primary, int(h), harness.ReleasedBinary(s.t)
	if h == standbyHost {
		side, id, binary = standby, 1, harness.Binary(s.t)
	}
	b.install(s.t, binary)
	command := s.place(b, []string{
		"broker", "--id", fmt.Sprint(id), "--data-dir", b.dataDir,
		"--set", "replica.lag.time.max.ms=3000", "--set", "offsets.topic.num.partitions=4", "--set", "transaction.state.log.num.partitions=4",
		"--set", "sasl.enabled.mechanisms=PLAIN", "--set", "sasl.users.location=" + s.usersFile,
		"--set", "acl.enable=true", "--set", "super.users=User:" + adminUser + ";User:" + sidecarUser, "--set", "log.cleaner.backoff.ms=2000",
	})
	command.Name = h.String()
	if side == standby {
		command.Args = append(command.Args, newSettings...)
	}
	b.Process = harness.Start(s.t, command)
	s.clusters[side] = append(s.clusters[side], b)
	if fillable {
		own.owner = b.Process
		s.disks = append(s.disks, own)
	}
}

func (s *system) processes() []*harness.Process {
	all := []*harness.Process{s.redis.primary.Process, s.redis.replica.Process}
	for _, b := range s.brokers() {
		all = append(all, b.Process)
	}
	for _, sidecar := range s.sidecars {
		all = append(all, sidecar.Process)
	}
	return all
}

// waitWhole waits until every broker says that all brokers are there and all replicas in sync.
func (s *system) waitWhole() {
	for _, b := range s.brokers() {
		brokers, replicas := brokerCount, 3
		if b.host == standbyHost {
			brokers, replicas = 1, 1
		}
		client := harness.NewAdmin(s.t, harness.Addr(b.addr), login(adminUser).Options()...)
		harness.Retry(s.t, "the cluster to be whole", func() error {
			if !b.Running() {
				s.t.Fatalf("%s has exited", b.Name)
			}
			metadata, err := client.Metadata(harness.Context(s.t))
			if err == nil && len(metadata.Brokers) < brokers {
				err = fmt.Errorf("%d brokers are listed", len(metadata.Brokers))
			}
			for _, topic := range metadata.Topics {
				for _, p := range topic.Partitions {
					if p.Leader < 0 || len(p.Replicas) != replicas || slices.ContainsFunc(p.Replicas, func(id int32) bool { return !slices.Contains(p.ISR, id) }) {
						err = cmp.Or(err, fmt.Errorf("%s/%d has leader %d, and %v of %v in sync", p.Topic, p.Partition, p.Leader, p.ISR, p.Replicas))
					}
				}
			}
			return err
		})
		client.Close()
	}
}
