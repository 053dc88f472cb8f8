package proxy

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/principal"
)

// replayCluster is the cluster as a replay reads it for one principal.
type replayCluster struct {
	principals *principal.Registry
	name       string
}

func (c replayCluster) cluster() *upstream.Cluster { return c.principals.For(c.name) }

func factsOf(topic *upstream.Topic) manager.TopicFacts {
	return manager.TopicFacts{Scope: store.Scope{ClusterID: topic.ClusterID, TopicID: topic.ID}, Partitions: int32(len(topic.Partitions))}
}

func (c replayCluster) Remembered(name string) (manager.TopicFacts, bool) {
	topic, known := c.cluster().Topic(name)
	if !known {
		return manager.TopicFacts{}, false
	}
	facts := factsOf(topic)
	facts.Compacted, facts.Unknown = c.cluster().Compacted(name)
	return facts, true
}

func (c replayCluster) Topic(ctx context.Context, name string) (manager.TopicFacts, error) {
	topic, err := c.cluster().Resolve(ctx, name, [16]byte{})
	if err != nil {
		return manager.TopicFacts{}, err
	}
	facts := factsOf(topic)
	facts.Unwritable = c.mayWriteNowhere(ctx, name)
	resp, err := c.cluster().Request(ctx, upstream.AnyBroker, &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name},
	}})
	if err != nil && errors.Is(c.settingsError(name), upstream.ErrSettingsUnsupported) {
		facts.Unknown = kerr.UnsupportedVersion
		return facts, nil
	}
	if err != nil {
		return manager.TopicFacts{}, err
	}
	resources := resp.(*kmsg.DescribeConfigsResponse).Resources
	if len(resources) == 0 {
		return manager.TopicFacts{}, errors.New("the broker's response leaves out the topic's settings")
	}
	facts.Unknown = kerr.ErrorForCode(resources[0].ErrorCode)
	if kerr.IsRetriable(facts.Unknown) {
		return manager.TopicFacts{}, facts.Unknown
	}
	configs := map[string]string{}
	for _, config := range resources[0].Configs {
		if config.Value != nil {
			configs[config.Name] = *config.Value
		}
	}
	facts.TopicSettings = manager.ParseTopicSettings(configs)
	return facts, nil
}

// mayWriteNowhere asks the cluster, since a denial that is remembered may be out of date.
func (c replayCluster) mayWriteNowhere(ctx context.Context, topic string) bool {
	if !errors.Is(c.cluster().MayHold(topic), upstream.ErrWriteDenied) {
		return false
	}
	_, _, err := c.cluster().NewProducerID(ctx)
	return errors.Is(err, kerr.ClusterAuthorizationFailed)
}

func (c replayCluster) settingsError(name string) error {
	_, err := c.cluster().TopicSettings(name)
	return err
}

func (c replayCluster) ListOffset(ctx context.Context, p store.Partition, timestamp int64) (int64, error) {
	topic, known := c.cluster().Topic(p.Topic)
	if !known {
		return 0, kerr.UnknownTopicOrPartition
	}
	offset, err := c.cluster().ListOffset(ctx, topic, p.Index, timestamp)
	c.refreshAfter(ctx, p.Topic, err)
	return offset, err
}

func (c replayCluster) Fetch(ctx context.Context, p store.Partition, offset int64, readCommitted bool) (*kmsg.FetchResponseTopicPartition, error) {
	topic, known := c.cluster().Topic(p.Topic)
	if !known {
		return nil, kerr.UnknownTopicOrPartition
	}
	fetched, err := c.cluster().Fetch(ctx, topic, p.Index, offset, upstream.FetchOptions{ReadCommitted: readCommitted})
	c.refreshAfter(ctx, p.Topic, err)
	return fetched, err
}

// refreshAfter lets the next request find a leader that has moved.
func (c replayCluster) refreshAfter(ctx context.Context, topic string, err error) {
	if err != nil && !manager.IsFinal(err) && c.cluster().Health() == nil {
		_, _ = c.cluster().Resolve(ctx, topic, [16]byte{}) // the caller has an error already
	}
}
