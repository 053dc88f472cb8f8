package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// NewClient returns a franz-go client that notices changes quickly, and closes with the test.
func NewClient(t testing.TB, to Endpoint, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	defaults := []kgo.Opt{
		kgo.SeedBrokers(to.Bootstrap()...),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries+1, 10)) * 25 * time.Millisecond }),
		kgo.DisableClientMetrics(),
	}
	if cluster, ok := to.(*Cluster); ok {
		defaults = append(defaults, cluster.options.ClientOptions...)
	}
	if secured, ok := to.(Secured); ok {
		defaults = append(defaults, secured.Options()...)
	}
	client, err := kgo.NewClient(append(defaults, options...)...)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

// NewAdmin returns an admin client that closes with the test.
func NewAdmin(t testing.TB, to Endpoint, options ...kgo.Opt) *kadm.Client {
	t.Helper()
	return kadm.NewClient(NewClient(t, to, options...))
}

var illegalInName = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// UniqueName returns a legal name for a topic or group that no other test uses.
func UniqueName(t testing.TB) string {
	name := illegalInName.ReplaceAllString(t.Name(), "-")
	return fmt.Sprintf("%s-%08x", name[:min(len(name), 80)], rand.Uint32())
}

// CreateTopic makes a topic with a unique name, the cluster's default
// replication factor and configs given as "name=value", and returns its name.
func CreateTopic(t testing.TB, in Endpoint, partitions int32, configs ...string) string {
	t.Helper()
	name := UniqueName(t)
	CreateNamedTopic(t, in, name, partitions, -1, configs...)
	return name
}

// CreateNamedTopic makes a topic and waits until each partition's leader serves it.
func CreateNamedTopic(t testing.TB, in Endpoint, name string, partitions int32, replicas int16, configs ...string) {
	t.Helper()
	settings := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	client := NewClient(t, in)
	defer client.Close()
	ctx := Context(t)
	created, err := kadm.NewClient(client).CreateTopic(ctx, partitions, replicas, settings, name)
	if err != nil {
		t.Fatalf("creating topic %s: %v %s", name, err, created.ErrMessage)
	}
	Retry(t, "the leaders of "+name, func() error {
		_, err := offsets(ctx, kadm.NewClient(client).ListEndOffsets, name)
		return err
	})
}

// Leader waits until a partition has a leader other than those in except, and returns its ID.
func Leader(t testing.TB, in Endpoint, topic string, partition int32, except ...int32) int32 {
	t.Helper()
	client := NewClient(t, in)
	defer client.Close()
	ctx := Context(t)
	var leader int32
	Retry(t, fmt.Sprintf("a leader of %s/%d", topic, partition), func() error {
		request := kmsg.NewPtrMetadataRequest()
		request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
		metadata, err := request.RequestWith(ctx, client)
		if err != nil {
			return err
		}
		for _, p := range metadata.Topics[0].Partitions {
			if p.Partition == partition && p.Leader >= 0 && !slices.Contains(except, p.Leader) {
				leader = p.Leader
				return nil
			}
		}
		return fmt.Errorf("there is none (the topic's error: %w)", kerr.ErrorForCode(metadata.Topics[0].ErrorCode))
	})
	return leader
}

// offsets lists one offset for each partition of a topic, or fails if any has none.
func offsets(ctx context.Context, list func(context.Context, ...string) (kadm.ListedOffsets, error), topic string) (map[int32]kadm.ListedOffset, error) {
	listed, err := list(ctx, topic)
	if err == nil {
		err = listed.Error()
	}
	if err == nil && len(listed[topic]) == 0 {
		err = kerr.UnknownTopicOrPartition
	}
	return listed[topic], err
}
