package e2e

import (
	"errors"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func topicsCheck(t *testing.T, code int16, message *string, want *kerr.Error, cause string) {
	t.Helper()
	if message == nil {
		message = new("")
	}
	if code != want.Code || !strings.Contains(*message, cause) {
		t.Errorf("got %v %q, want %s with %q", kerr.ErrorForCode(code), *message, want.Message, cause)
	}
}

func TestTopicsBadRequestsGetKafkasCodeAndTheCause(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	existing, name := harness.CreateTopic(t, cluster, 2), harness.UniqueName(t)
	conn := harness.Dial(t, cluster.Broker(1).Addr)
	for _, c := range []struct {
		name       string
		partitions int32
		factor     int16
		config     string
		want       *kerr.Error
		cause      string
	}{
		{name, 1, 2, "", kerr.InvalidReplicationFactor, "replication factor 2 is larger than the number of brokers"},
		{name, 1, 0, "", kerr.InvalidReplicationFactor, "at least 1"},
		{name, 0, 1, "", kerr.InvalidPartitions, "at least 1"},
		{name, 1 << 30, 1, "", kerr.PolicyViolation, "limit of 10000"},
		{"no spaces", 1, 1, "", kerr.InvalidTopicException, "illegal character"},
		{"..", 1, 1, "", kerr.InvalidTopicException, "not allowed"},
		{strings.Repeat("x", 250), 1, 1, "", kerr.InvalidTopicException, "limit is 249"},
		{existing, 1, 1, "", kerr.TopicAlreadyExists, "already exists"},
		{"__consumer_offsets", 1, 1, "", kerr.InvalidRequest, "internal topic"},
		{name, 1, 1, "retention.hours=1", kerr.InvalidConfig, `unknown topic config name "retention.hours"`},
		{name, 1, 1, "min.insync.replicas=0", kerr.InvalidConfig, "min.insync.replicas: it must be at least 1"},
		{name, 1, 1, "retention.ms=soon", kerr.InvalidConfig, "whole number"},
		{name, 1, 1, "cleanup.policy=shred", kerr.InvalidConfig, "delete, compact"},
	} {
		topic := kmsg.CreateTopicsRequestTopic{Topic: c.name, NumPartitions: c.partitions, ReplicationFactor: c.factor}
		if key, value, ok := strings.Cut(c.config, "="); ok {
			topic.Configs = []kmsg.CreateTopicsRequestTopicConfig{{Name: key, Value: &value}}
		}
		request := &kmsg.CreateTopicsRequest{Version: 7, TimeoutMillis: 60_000, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
		answer := harness.Call[*kmsg.CreateTopicsResponse](conn, request).Topics[0]
		topicsCheck(t, answer.ErrorCode, answer.ErrorMessage, c.want, c.cause)
	}

	const topic, broker = kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker
	for _, c := range []struct {
		kind             kmsg.ConfigResourceType
		name, key, value string
		want             *kerr.Error
		cause            string
	}{
		{topic, existing, "min.cleanable.dirty.ratio", "1.5", kerr.InvalidConfig, "at most 1"},
		{topic, name, "retention.ms", "1", kerr.UnknownTopicOrPartition, "does not exist"},
		{broker, "", "num.io.threads", "8", kerr.InvalidConfig, "unknown broker config"},
		{broker, "", "queued.max.request.bytes", "268435456", kerr.InvalidRequest, "cannot be changed while running"},
		{broker, "1", "min.insync.replicas", "2", kerr.InvalidRequest, "one value for the whole cluster"},
		{broker, "9", "log.retention.ms", "1", kerr.BrokerIDNotRegistered, "broker 9"},
	} {
		answer := harness.Call[*kmsg.IncrementalAlterConfigsResponse](conn, &kmsg.IncrementalAlterConfigsRequest{
			Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
				ResourceType: c.kind, ResourceName: c.name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: c.key, Value: &c.value}},
			}},
		}).Resources[0]
		topicsCheck(t, answer.ErrorCode, answer.ErrorMessage, c.want, c.cause)
	}
	clusterRefuses(t, cluster, "is no increase", "topic partitions %s 1", existing)
	clusterRefuses(t, cluster, "broker 7 is not registered", "topic move %s --to 7", existing)
	clusterRefuses(t, cluster, "not a setting", "topic config %s --unset retension.ms", existing)

	result := harness.Weir(t, "broker", "--id", "1", "--listen", "127.0.0.1:0", "--data-dir", "data", "--set", "log.retension.ms=1")
	if result.Code != 2 || !strings.Contains(result.Stderr, `unknown broker config "log.retension.ms"`) {
		t.Errorf("status %d: %s", result.Code, result.Stderr)
	}
}

func TestTopicsLifeFromTheCommandLine(t *testing.T) {
	t.Parallel()
	cluster, topic := harness.SharedBroker(t), harness.UniqueName(t)
	conn := harness.Dial(t, cluster.Broker(1).Addr)
	write := func(value string) error {
		return kerr.ErrorForCode(conn.Produce(topic, 0, harness.PlainBatch(value)).ErrorCode)
	}
	// Each change holds from the moment its command returns.
	for _, step := range []struct {
		command, value string
		want           error
	}{
		{"topic create %s --config max.message.bytes=100", strings.Repeat("x", 100), kerr.MessageTooLarge},
		{"topic config %s min.insync.replicas=2", "refused", kerr.NotEnoughReplicas},
		{"topic config %s --unset min.insync.replicas,max.message.bytes", strings.Repeat("x", 100), nil},
		{"topic delete %s", "nowhere", kerr.UnknownTopicOrPartition},
		{"topic create %s", "trimmed", nil},
		{"topic trim %s --partition 0 --before 1", "kept", nil},
	} {
		clusterRun(t, cluster, step.command, topic)
		if err := write(step.value); !errors.Is(err, step.want) {
			t.Fatalf("after %q a write got %v, not %v", step.command, err, step.want)
		}
	}
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), []string{"kept"})
	if list := clusterRun(t, cluster, "topic list"); !strings.Contains(list, topic) {
		t.Errorf("the list is:\n%s", list)
	}
}

func TestTopicsAreManagedBySarama(t *testing.T) {
	t.Parallel()
	topic := harness.UniqueName(t)
	admin, err := sarama.NewClusterAdmin(harness.SharedBroker(t).Bootstrap(), sarama.NewConfig())
	if err != nil {
		t.Fatal(err)
	}
	defer admin.Close()
	if err := errors.Join(
		admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1, ConfigEntries: map[string]*string{"segment.ms": new("5000")}}, false),
		admin.CreatePartitions(topic, 9, nil, true), // only validated
		admin.CreatePartitions(topic, 3, nil, false),
		admin.AlterConfig(sarama.TopicResource, topic, map[string]*string{"retention.ms": new("1234")}, false),
	); err != nil {
		t.Fatal(err)
	}
	topics, err := admin.ListTopics()
	if got := topics[topic]; err != nil || got.NumPartitions != 3 || len(got.ConfigEntries) != 1 || *got.ConfigEntries["retention.ms"] != "1234" {
		t.Fatalf("%+v, %v", got, err)
	}
	if err := admin.DeleteTopic(topic); err != nil {
		t.Fatal(err)
	}
}
