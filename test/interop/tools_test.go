//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// tool is the main class behind one of Kafka's bin/kafka-*.sh scripts.
type tool struct {
	t     *testing.T
	class string
	to    harness.Endpoint // nil for a tool that needs no cluster
}

func (k tool) command(args string) harness.Command {
	if k.to != nil {
		args = "--bootstrap-server " + k.to.Bootstrap()[0] + " " + args
	}
	return harness.Java(k.t, "org.apache.kafka.tools."+k.class, strings.Fields(args)...)
}

// run demands success, and that the output matches each pattern.
func (k tool) run(args string, patterns ...string) harness.Result {
	k.t.Helper()
	result := harness.MustRun(k.t, k.command(args))
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(result.Stdout) {
			k.t.Fatalf("%s %s printed nothing like %q:\n%s%s", k.class, args, pattern, result.Stdout, result.Stderr)
		}
	}
	return result
}

func TestToolsManageTopicsAndConfigs(t *testing.T) {
	t.Parallel()
	cluster, topic := sharedCluster(t), harness.UniqueName(t)
	topics, configs := tool{t, "TopicCommand", cluster}, tool{t, "ConfigCommand", cluster}

	topics.run("--create --partitions 2 --replication-factor 3 --config retention.ms=3600000 --topic "+topic, "Created topic")
	topics.run("--list", "^"+topic+"$")
	topics.run("--alter --partitions 4 --topic " + topic)
	harness.Leader(t, cluster, topic, 3)
	topics.run("--describe --topic "+topic,
		`PartitionCount: 4\s+ReplicationFactor: 3\s.*retention.ms=3600000`, `Partition: 3\s+Leader: \d\s+Replicas: \d,\d,\d\s+Isr: \d,\d,\d`)

	entity := "--entity-type topics --entity-name " + topic
	configs.run("--alter --add-config min.insync.replicas=3,cleanup.policy=[compact,delete] --delete-config retention.ms "+entity, "Completed updating")
	described := configs.run("--describe "+entity, `^\s+min.insync.replicas=3 `, `^\s+cleanup.policy=compact,delete `)
	if strings.Contains(described.Stdout, "retention.ms=3600000") {
		t.Errorf("a deleted config is still shown:\n%s", described.Stdout)
	}
	configs.run("--describe --all --entity-type brokers --entity-name 2", `^\s+default.replication.factor=3 `)

	refused := harness.Run(t, topics.command("--create --replication-factor 4 --topic too-wide"))
	if refused.Code == 0 || !strings.Contains(refused.Stderr, "InvalidReplicationFactorException") {
		t.Errorf("four replicas on three brokers: status %d\n%s", refused.Code, refused.Stderr)
	}
	topics.run("--delete --topic " + topic)
	harness.Eventually(t, "the topic to be gone", func() bool {
		listed, err := harness.NewAdmin(t, cluster).ListTopics(t.Context())
		return err == nil && !listed.Has(topic)
	})
}

func TestToolsUseTheConsoleAndManageGroups(t *testing.T) {
	t.Parallel()
	cluster := sharedCluster(t)
	topic, group := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
	groups := tool{t, "consumer.group.ConsumerGroupCommand", cluster}
	want := harness.Numbered("line", 30)

	producer := tool{t, "ConsoleProducer", cluster}.command("--topic " + topic)
	producer.Stdin = strings.Join(want, "\n")
	harness.MustRun(t, producer)
	read := tool{t, "consumer.ConsoleConsumer", cluster}.run("--from-beginning --max-messages 20 --topic " + topic + " --group " + group)
	if !slices.Equal(read.Lines(), want[:20]) {
		t.Errorf("the console consumer printed %q", read.Lines())
	}

	groups.run("--list --state", group+`\s+Empty`)
	groups.run("--describe --group "+group, topic+`\s+0\s+20\s+30\s+10\s`)
	groups.run("--reset-offsets --shift-by -5 --execute --all-topics --group "+group, topic+`\s+0\s+15`)
	if committed := committedRecords(t, cluster, group); committed != 15 {
		t.Errorf("the group's offset is %d after the reset, want 15", committed)
	}
	groups.run("--delete --group "+group, "was successful")
	tool{t, "GetOffsetShell", cluster}.run("--topic "+topic, topic+":0:30")
}

func TestToolsReassignReplicas(t *testing.T) {
	t.Parallel()
	cluster, topic := harness.StartBrokers(t, 3, harness.BrokerOptions{}), "moved" // throttles are settings of the brokers
	harness.CreateNamedTopic(t, cluster, topic, 1, 1)
	want := harness.Numbered("record", 100)
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, want...)
	from := harness.Leader(t, cluster, topic, 0)
	to := []int32{from%3 + 1, (from+1)%3 + 1}

	plan := " --reassignment-json-file " + harness.WriteFile(t, filepath.Join(t.TempDir(), "plan.json"),
		fmt.Sprintf(`{"version": 1, "partitions": [{"topic": %q, "partition": 0, "replicas": [%d, %d]}]}`, topic, to[0], to[1]))
	reassign := tool{t, "reassign.ReassignPartitionsCommand", cluster}
	reassign.run("--execute --throttle 1000000"+plan, "Successfully started partition reassignment")
	harness.Leader(t, cluster, topic, 0, from)
	reassign.run("--verify"+plan, "moved-0 is completed", "Clearing topic-level throttles")
	tool{t, "LogDirsCommand", cluster}.run(fmt.Sprintf("--describe --topic-list moved --broker-list %d", to[1]), `"partition":"moved-0","size":[1-9]`)
	tool{t, "LeaderElectionCommand", cluster}.run("--election-type preferred --all-topic-partitions")
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
}

func TestToolsMeasurePerformance(t *testing.T) {
	t.Parallel()
	cluster := sharedCluster(t)
	topic := harness.CreateTopic(t, cluster, partitions)
	tool{t, "ProducerPerformance", cluster}.run("--num-records 20000 --record-size 500 --throughput -1 --topic "+topic, "^20000 records sent")
	tool{t, "ConsumerPerformance", cluster}.run("--num-records 20000 --timeout 60000 --topic "+topic, ", 20000, ")
}

func TestToolsDumpOurSegments(t *testing.T) {
	t.Parallel()
	cluster := sharedCluster(t)
	topic := harness.CreateTopic(t, cluster, 1)
	var patterns []string
	for offset, codec := range allCodecs {
		value := codec + strings.Repeat("x", 300)
		producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{Compression: strings.TrimPrefix(codec, "none")})
		harness.MustSend(t, producer, topic, value)
		patterns = append(patterns, fmt.Sprintf(`^baseOffset: %d .* compresscodec: %s .* isvalid: true\n\| offset: %[1]d .* payload: %[3]s$`, offset, codec, value))
	}
	client, ctx := harness.NewClient(t, cluster, kgo.TransactionalID(topic)), harness.Context(t)
	if err := client.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := client.ProduceSync(ctx, harness.Records(topic, "committed")...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	if err := client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the marker", func() bool { return len(harness.ReadCommitted(t, cluster, topic)) > len(allCodecs) })

	leader := cluster.Broker(harness.Leader(t, cluster, topic, 0))
	segment := filepath.Join(leader.DataDir, topic+"-0", "00000000000000000000.log")
	tool{t, "DumpLogSegments", nil}.run("--deep-iteration --print-data-log --files "+segment, append(patterns, "endTxnMarker: COMMIT")...)
}
