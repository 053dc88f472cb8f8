package txn

import (
	"context"
	"log/slog"
	"math"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/logx"
)

// requestWait is how long a request waits for the last transaction's markers, or
// for a producer ID, before its client is told to ask again. Markers usually take
// a round of replication, far less than a client's pause between attempts.
const requestWait = 2 * time.Second

// Options are the parts of the broker that a Coordinator uses.
type Options struct {
	BrokerID int32
	// Log is __transaction_state.
	Log   coord.Log
	Image func() *meta.Image
	// CatchUp returns once Image shows every change that was committed before the call.
	CatchUp       func(context.Context) error
	NewProducerID func(context.Context) (int64, error)
	// SendMarkers makes one attempt at a broker, this one included.
	SendMarkers func(ctx context.Context, broker int32, req *kmsg.WriteTxnMarkersRequest) (*kmsg.WriteTxnMarkersResponse, error)
	Logger      *slog.Logger
	Metrics     prometheus.Registerer
}

// Coordinator serves the transactional IDs whose partitions this broker leads. It
// is safe for concurrent use, and responds only with what is committed.
type Coordinator struct {
	options Options
	logger  *slog.Logger
	runtime *coord.Runtime[*shard]
	metrics *metrics
	serials atomic.Int64
}

// New returns a Coordinator that serves nothing until Lead is called.
func New(o Options) *Coordinator {
	c := &Coordinator{options: o, logger: logx.Limited(o.Logger)}
	c.runtime = coord.NewRuntime(coord.Options[*shard]{
		Log:     o.Log,
		New:     c.newShard,
		Elected: c.elected,
		Loaded:  func(took time.Duration) { c.metrics.loads.Observe(took.Seconds()) },
		Logger:  o.Logger.With("topic", meta.TransactionsTopic),
	})
	c.metrics = newMetrics(o.Metrics, c.countOpen)
	return c
}

// Lead loads a partition of __transaction_state and then serves it. It does not block.
func (c *Coordinator) Lead(partition, leaderEpoch int32) { c.runtime.Lead(partition, leaderEpoch) }

// Resign drops a partition. Its markers are left to the next leader. It does not block.
func (c *Coordinator) Resign(partition int32) { c.runtime.Resign(partition) }

// Close resigns every partition.
func (c *Coordinator) Close() { c.runtime.Close() }

// NewTopic describes __transaction_state.
func NewTopic(image *meta.Image) meta.NewTopic {
	settings := image.Config
	topic := meta.NewTopic{
		Name:       meta.TransactionsTopic,
		Partitions: settings.TransactionTopicPartitions, ReplicationFactor: settings.TransactionTopicFactor,
		Configs: meta.Values{
			"cleanup.policy":                 "compact",
			"compression.type":               "uncompressed",
			"unclean.leader.election.enable": "false",
			"segment.bytes":                  strconv.Itoa(int(settings.TransactionTopicSegmentBytes)),
		},
	}
	if topic.ReplicationFactor == 0 {
		topic.ReplicationFactor = image.BuiltInReplicationFactor()
	}
	if settings.TransactionTopicMinISR > 0 {
		topic.Configs[meta.MinInsyncReplicas] = strconv.Itoa(int(settings.TransactionTopicMinISR))
	}
	return topic
}

func (c *Coordinator) newShard(partition, leaderEpoch int32, journal *coord.Journal) *shard {
	s := newShard(journal, leaderEpoch, c.options.Image().Config.TransactionalIDExpiration, &c.serials)
	s.deliver = func(ctx context.Context, s *shard, d decision) { c.deliver(ctx, partition, s, d) }
	s.ended = func(id string, how outcome) {
		c.metrics.ended.WithLabelValues(string(how)).Inc()
		if how == timedOut {
			c.logger.Warn("aborted a transaction that outlasted its transaction.timeout.ms", "transactional_id", id)
		}
	}
	return s
}

func leaderOf(image *meta.Image, tp replica.TopicPartition) (leader int32, exists bool) {
	p := image.Topics[tp.Topic].Partition(tp.Partition)
	if p == nil {
		return meta.NoBroker, false
	}
	return p.Leader, true
}

func (c *Coordinator) elected(partition int32) bool {
	return coord.Transactions.Leader(c.options.Image(), partition) == c.options.BrokerID
}

// askShard puts a request to an ID's shard until the response is final, or requestWait is over.
func (c *Coordinator) askShard(ctx context.Context, id string, request func(s *shard, freshID int64) result) result {
	if id == "" || len(id) > math.MaxInt16 {
		return refusal(kerr.InvalidRequest)
	}
	waiting, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	partition, freshID := coord.Transactions.PartitionFor(c.options.Image(), id), int64(-1)
	for {
		var a result
		if err := c.runtime.Do(ctx, partition, func(s *shard) { a = request(s, freshID) }); err != nil {
			return refusal(err)
		}
		switch {
		case a.needsID:
			var err error
			freshID, err = c.options.NewProducerID(waiting)
			if err != nil {
				c.logger.Warn("cannot get a producer ID from the controller", "error", err)
				return refusal(kerr.CoordinatorLoadInProgress)
			}
		case a.busy != nil:
			select {
			case <-a.busy:
			case <-waiting.Done():
				return a
			}
		default:
			return a
		}
	}
}

// InitProducer gives a transactional ID's producer its ID and a new epoch. A
// transaction left open is aborted first. who is NoProducer for a new instance.
func (c *Coordinator) InitProducer(ctx context.Context, id string, who Producer, timeoutMillis int32) (Producer, *kerr.Error) {
	if limit := c.options.Image().Config.TransactionMaxTimeout; id != "" && (timeoutMillis <= 0 || int64(timeoutMillis) > limit.Milliseconds()) {
		c.logger.Warn("refused a producer: its transaction.timeout.ms must be from 1 to the broker's transaction.max.timeout.ms",
			"transactional_id", id, "timeout_ms", timeoutMillis, "max_ms", limit.Milliseconds())
		return NoProducer, kerr.InvalidTransactionTimeout
	}
	a := c.askShard(ctx, id, func(s *shard, freshID int64) result { return s.initProducer(id, who, timeoutMillis, freshID) })
	return a.producer, a.err
}

// End commits or aborts a transaction. It returns once the decision is committed;
// the markers follow. Under bump it returns the producer's next ID and epoch.
func (c *Coordinator) End(ctx context.Context, id string, who Producer, commit, bump bool) (Producer, *kerr.Error) {
	a := c.askShard(ctx, id, func(s *shard, freshID int64) result { return s.end(id, who, commit, bump, freshID) })
	return a.producer, a.err
}

// Addition asks to add partitions to a transaction, or only whether they are in it.
type Addition struct {
	ID         string
	Producer   Producer
	Partitions []replica.TopicPartition
	VerifyOnly bool
}

// PartitionErrors holds the error of each partition that has one.
type PartitionErrors map[replica.TopicPartition]*kerr.Error

func failAll(partitions []replica.TopicPartition, err *kerr.Error) PartitionErrors {
	if err == nil {
		return nil
	}
	errs := make(PartitionErrors, len(partitions))
	for _, tp := range partitions {
		errs[tp] = err
	}
	return errs
}

// Add adds all of the partitions or none.
func (c *Coordinator) Add(ctx context.Context, a Addition) PartitionErrors {
	var errs PartitionErrors
	image := c.options.Image()
	for _, tp := range a.Partitions {
		if _, exists := leaderOf(image, tp); !exists || tp.Topic == meta.TransactionsTopic {
			if errs == nil {
				errs = failAll(a.Partitions, kerr.OperationNotAttempted)
			}
			errs[tp] = kerr.UnknownTopicOrPartition
		}
	}
	if errs != nil {
		return errs
	}
	var missing []replica.TopicPartition
	err := c.askShard(ctx, a.ID, func(s *shard, _ int64) (check result) {
		if !a.VerifyOnly {
			return s.add(a.ID, a.Producer, a.Partitions)
		}
		missing, check = s.verify(a.ID, a.Producer, a.Partitions)
		return check
	}).err
	if err == kerr.PolicyViolation {
		c.logger.Warn("refused to add to a transaction whose list of partitions would pass the limit; commit more often",
			"transactional_id", a.ID, "limit_bytes", maxRecordBytes)
	}
	if err != nil {
		return failAll(a.Partitions, err)
	}
	return failAll(missing, kerr.TransactionAbortable)
}
