package group

import (
	"log/slog"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/logx"
)

// Options are the parts of the broker that a Coordinator uses.
type Options struct {
	BrokerID int32
	Image    func() *meta.Image
	Replicas *replica.Manager
	// Peers is asked where partitions end, for the lag metric.
	Peers   *interbroker.Client
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Coordinator serves the groups whose partitions of the offsets topic this broker leads. It is safe for concurrent
// use. Its requests block until their response is committed, or their context ends.
type Coordinator struct {
	options Options
	logger  *slog.Logger
	runtime *coord.Runtime[*shard]
	metrics *metrics
	known   atomic.Pointer[imageCatalog]
}

// imageCatalog remembers which image a catalog was made from.
type imageCatalog struct {
	image *meta.Image
	*catalog
}

// New returns a Coordinator that follows the leadership of the offsets topic. Call it before the first image is applied.
func New(o Options) *Coordinator {
	c := &Coordinator{options: o, logger: logx.Limited(o.Logger)}
	c.metrics = newMetrics(c)
	c.runtime = coord.NewRuntime(coord.Options[*shard]{
		Log:     coord.ReplicatedLog{Replicas: o.Replicas, Topic: meta.OffsetsTopic},
		New:     c.newShard,
		Elected: c.elected,
		Loaded:  func(took time.Duration) { c.metrics.loads.Observe(took.Seconds()) },
		Logger:  o.Logger.With("topic", meta.OffsetsTopic),
	})
	o.Replicas.Watch(meta.OffsetsTopic, replica.Observer{Lead: c.runtime.Lead, Resign: c.runtime.Resign})
	o.Metrics.MustRegister(c.metrics)
	return c
}

// Close resigns every partition.
func (c *Coordinator) Close() { c.runtime.Close() }

// NewTopic describes the offsets topic. Its segments are small because only a closed one can be compacted, and a
// load should read little more than the live offsets.
func NewTopic(image *meta.Image) meta.NewTopic {
	factor := image.Config.OffsetsTopicFactor
	if factor == 0 {
		factor = image.BuiltInReplicationFactor()
	}
	return meta.NewTopic{
		Name:              meta.OffsetsTopic,
		Partitions:        image.Config.OffsetsTopicPartitions,
		ReplicationFactor: factor,
		Configs: meta.Values{
			"cleanup.policy":   "compact",
			"compression.type": "producer",
			"segment.bytes":    strconv.Itoa(int(image.Config.OffsetsTopicSegmentBytes)),
		},
	}
}

func (c *Coordinator) config() config {
	settings := c.options.Image().Config
	return config{
		InitialRebalanceDelay:  settings.GroupInitialRebalanceDelay,
		MinSessionTimeout:      settings.GroupMinSessionTimeout,
		MaxSessionTimeout:      settings.GroupMaxSessionTimeout,
		MaxShareSize:           int(settings.ShareMaxSize),
		MaxSize:                int(settings.GroupMaxSize),
		MaxOffsetMetadata:      int(settings.OffsetMetadataMaxBytes),
		OffsetRetention:        time.Duration(settings.OffsetsRetentionMinutes) * time.Minute,
		RetentionCheckInterval: settings.OffsetsRetentionCheck,
	}
}

func (c *Coordinator) newShard(_, _ int32, journal *coord.Journal) *shard {
	return newShard(&environment{
		config:   c.config(),
		topics:   c.topics,
		settings: func(group string) meta.GroupConfig { return c.options.Image().GroupConfig(group) },
		newID:    func() string { return meta.NewUUID().String() },
		rebalanced: func(group, protocol string, generation int32, members int) {
			c.metrics.rebalances.WithLabelValues(protocol).Inc()
			c.logger.Info("a group has a new assignment", "group", group, "protocol", protocol, "generation", generation, "members", members)
		},
		logger: c.logger,
	}, journal)
}

// topics returns the catalog of the current image. Any new image makes a new one, since permissions count too.
func (c *Coordinator) topics() *catalog {
	image := c.options.Image()
	if known := c.known.Load(); known != nil && known.image == image {
		return known.catalog
	}
	topics := make([]topic, 0, len(image.Topics))
	for _, t := range image.Topics {
		topics = append(topics, topic{name: t.Name, id: t.ID, partitions: int32(len(t.Partitions))})
	}
	next := &imageCatalog{image, newCatalog(topics)}
	c.known.Store(next)
	return next.catalog
}

// PartitionFor returns the partition of the offsets topic that holds a group, or -1 before that topic exists.
func (c *Coordinator) PartitionFor(group string) int32 {
	return coord.Offsets.PartitionFor(c.options.Image(), group)
}

func (c *Coordinator) elected(partition int32) bool {
	return coord.Offsets.Leader(c.options.Image(), partition) == c.options.BrokerID
}
