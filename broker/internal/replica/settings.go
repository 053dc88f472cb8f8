package replica

import (
	"slices"
	"time"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	// maxFetchBytes caps a response whatever the client asks for, at Kafka's default for fetch.max.bytes.
	maxFetchBytes = 55 << 20

	minMaintainInterval = 10 * time.Millisecond
	maxMaintainInterval = time.Second
	// firstRetentionCheck bounds the wait after a start, so that a broker which restarts often still frees its disk.
	firstRetentionCheck = 5 * time.Minute
)

// settings is what an image says about this broker as a whole.
type settings struct {
	brokerEpoch                                 int64
	rack                                        string
	maxLag, fetchWait                           time.Duration
	replicaPartitionBytes, replicaResponseBytes int32
	maintainEvery, retainEvery, compactEvery    time.Duration
}

func settingsOf(image *meta.Image, self int32) settings {
	c := image.Config
	return settings{
		brokerEpoch: followerInfoOf(image, self).brokerEpoch,
		maxLag:      c.ReplicaLagTimeMax,
		rack:        followerInfoOf(image, self).rack,
		// A follower that waited longer would look silent.
		fetchWait:             min(c.ReplicaFetchWaitMax, c.ReplicaLagTimeMax/4),
		replicaPartitionBytes: c.ReplicaFetchMaxBytes,
		replicaResponseBytes:  c.ReplicaFetchResponseMaxBytes,
		maintainEvery:         min(c.RetentionCheckInterval, maxMaintainInterval),
		retainEvery:           c.RetentionCheckInterval,
		compactEvery:          c.CleanerBackoff,
	}
}

func followerInfoOf(image *meta.Image, id int32) followerInfo {
	b := image.Brokers[id]
	if b == nil {
		return followerInfo{id: id, brokerEpoch: -1}
	}
	return followerInfo{id: id, brokerEpoch: b.Epoch, active: !b.Fenced, rack: b.Rack}
}

func (m *Manager) roleOf(image *meta.Image, name TopicPartition) *role {
	topic := image.Topics[name.Topic]
	placed := topic.Partitions[name.Partition]
	r := &role{
		leader: placed.Leader, leaderEpoch: placed.LeaderEpoch, partitionEpoch: placed.Epoch,
		minISR: topic.MinISR(placed), requiredISR: topic.RequiredISR(placed), maxLag: image.Config.ReplicaLagTimeMax,
		throttled: topic.Config.LeaderThrottled.Has(name.Partition, m.id),
		config:    logConfig(image.Config, topic.Config),
		inISR:     slices.Contains(placed.ISR, m.id),
	}
	r.config.ReplicaBehind = len(placed.ISR) < len(placed.Replicas)
	for _, id := range placed.Replicas {
		if id != m.id {
			s := followerInfoOf(image, id)
			s.inISR = slices.Contains(placed.ISR, id)
			r.followers = append(r.followers, s)
		}
	}
	return r
}

func logConfig(broker *meta.BrokerConfig, topic *meta.TopicConfig) log.Config {
	c := log.DefaultConfig()
	c.SegmentBytes, c.SegmentAge = int64(topic.SegmentBytes), topic.SegmentAge
	c.IndexIntervalBytes, c.MaxBatchBytes = int(topic.IndexIntervalBytes), int(topic.MaxMessageBytes)
	c.Delete, c.Compact = topic.CleanupPolicy.Delete, topic.CleanupPolicy.Compact
	c.RetentionAge, c.RetentionBytes = topic.Retention, topic.RetentionBytes
	c.DeleteRetention, c.MinDirtyRatio = topic.DeleteRetention, topic.MinCleanableRatio
	c.MinCompactionLag, c.MaxCompactionLag = topic.MinCompactionLag, topic.MaxCompactionLag
	c.FlushMessages, c.FlushInterval = topic.FlushMessages, topic.FlushInterval
	c.LogAppendTime, c.Compression = topic.TimestampType == "LogAppendTime", topic.CompressionType
	c.TimestampBeforeMax = min(topic.TimestampBeforeMax, topic.TimestampDifferenceMax)
	c.TimestampAfterMax = min(topic.TimestampAfterMax, topic.TimestampDifferenceMax)
	c.SegmentJitter, c.FileDeleteDelay = topic.SegmentJitter, topic.FileDeleteDelay
	c.IndexBytes, c.MaxRecordBytes = int(topic.SegmentIndexBytes), int(topic.MaxDecompressedBytes)
	c.GzipLevel, c.LZ4Level, c.ZstdLevel = int(topic.GzipLevel), int(topic.LZ4Level), int(topic.ZstdLevel)
	c.ProducerExpiry = broker.ProducerIDExpiration
	return c
}
