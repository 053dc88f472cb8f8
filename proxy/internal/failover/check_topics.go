package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
)

const probeTimeoutMillis = 5000

func (c *checker) checkTopics(ctx context.Context) {
	counts := c.partitionCounts(ctx)
	var missing, unequal []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		here, there := counts[name], len(c.targetTopics[name].Partitions)
		if there == 0 {
			missing = append(missing, name)
			continue
		}
		if there != here {
			unequal = append(unequal, fmt.Sprintf("%s has %d and not %d", name, there, here))
		}
		c.shared = append(c.shared, name)
		for index := range int32(min(here, there)) {
			c.mirrored = append(c.mirrored, partition{name, index})
		}
	}
	c.hidden = append(c.hidden, hiddenAmong(ctx, c.target, missing)...)
	if len(counts) == 0 && c.sourceErr != nil { // nothing is known of the source
		c.shared = slices.Sorted(maps.Keys(c.targetTopics))
	}
	switch {
	case len(missing) > 0 && len(c.shared) == 0:
		c.add(httpapi.Failure, "topics", "it lacks, or hides from the sidecar, every topic: "+some(missing),
			"mirror them under the same names, which for MirrorMaker 2 takes IdentityReplicationPolicy")
	case len(missing) > 0:
		c.add(httpapi.Warning, "topics", "it lacks, or hides from the sidecar, "+some(missing)+"; their records would stay spooled", "mirror them, or create them")
	default:
		c.add(httpapi.Fine, "topics", "it has "+countOf(len(c.shared), "topic")+", and lacks none", "")
	}
	if len(unequal) > 0 {
		c.add(httpapi.Failure, "partitions", some(unequal)+", so keys would change their partition", "add partitions on the cluster that has fewer")
	} else if len(c.mirrored) > 0 {
		c.add(httpapi.Fine, "partitions", "each topic has as many as on the "+c.Side.Other().String(), "")
	}
}

func (c *checker) checkRequire() {
	short := nonEmpty(inParallel(c.shared, c.shortfall))
	if len(short) > 0 {
		c.add(httpapi.Failure, "require", "writes would be refused: "+some(short), "change these topics' settings there, or the rules' require")
		return
	}
	c.add(httpapi.Fine, "require", "its topics meet the rules", "")
}

// shortfall says why a topic would not be admitted, or is "".
func (c *checker) shortfall(topic string) string {
	for _, rule := range c.Policies.RulesFor(topic) {
		if rule.Mode != policy.Enforce || rule.Require == (policy.Require{}) {
			continue
		}
		settings, err := c.target.TopicSettings(topic)
		switch why := guarantee.TopicSettings(settings).Shortfall(rule.Require); {
		case errors.Is(err, upstream.ErrSettingsUnsupported):
		case err != nil:
			return fmt.Sprintf("%s (%v)", topic, err)
		case why != "":
			return fmt.Sprintf("%s (%s)", topic, why)
		}
	}
	return ""
}

// checkPermissions demands what the source allows. Without the source it cannot tell what is needed.
func (c *checker) checkPermissions(ctx context.Context) {
	denied := slices.Concat(inParallel(c.shared, func(name string) (denied []string) {
		here, listed := c.sourceTopics[name]
		if !c.target.MayWrite(ctx, c.targetTopics[name]) && (!listed || c.source.MayWrite(ctx, here)) {
			denied = append(denied, "Write on "+name)
		}
		if !c.target.MayRead(ctx, c.targetTopics[name]) && (!listed || c.source.MayRead(ctx, here)) {
			denied = append(denied, "Read on "+name)
		}
		return denied
	})...)
	verdict := httpapi.Failure
	if c.sourceErr != nil {
		verdict = httpapi.Warning
	}
	if len(denied) > 0 {
		c.add(verdict, "permissions", "the sidecar lacks "+some(denied), "grant them there; MirrorMaker 2 copies no permission to write")
	}
	refused := nonEmpty(inParallel(c.Writers, func(w Writer) string { return c.refusalOf(ctx, w) }))
	if len(refused) > 0 {
		c.add(httpapi.Failure, "permissions", some(refused), "give these principals the same secrets and permissions there")
	}
	if len(denied)+len(refused) == 0 {
		c.add(httpapi.Fine, "permissions", "it denies no topic that the sidecar uses", "")
	}
}

func (c *checker) refusalOf(ctx context.Context, w Writer) string {
	request := kmsg.NewPtrMetadataRequest()
	request.IncludeTopicAuthorizedOperations, request.Topics = true, []kmsg.MetadataRequestTopic{}
	for _, name := range w.Topics {
		if !c.skips(name) {
			request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		}
	}
	metadata, err := w.Target.Metadata(ctx, request)
	if err != nil {
		return fmt.Sprintf("%s cannot connect (%v)", w.Principal, err)
	}
	for _, topic := range metadata.Topics {
		if topic.ErrorCode == kerr.TopicAuthorizationFailed.Code || topic.ErrorCode == 0 && !w.Target.MayWrite(ctx, topic) {
			return fmt.Sprintf("%s may not write to %s", w.Principal, *topic.Topic)
		}
	}
	return ""
}

func (c *checker) checkWrites(ctx context.Context) {
	if _, _, err := c.target.NewProducerID(ctx); err != nil {
		c.add(httpapi.Failure, "writes", err.Error(), "mend that first: every write under a rule needs a producer ID")
		return
	}
	refused := nonEmpty(inParallel(c.shared, func(name string) string {
		if err := c.probe(ctx, c.targetTopics[name]); err != nil {
			return fmt.Sprintf("%s (%v)", name, err)
		}
		return ""
	}))
	switch {
	case len(refused) == 0:
		c.add(httpapi.Fine, "writes", "it gives producer IDs, and each topic's leaders would take a write", "")
	case c.SameOffsets:
		c.add(httpapi.Warning, "writes", "it takes none to "+some(refused), "promote the mirror's topics right after the switch; until then their records are spooled")
	default:
		c.add(httpapi.Failure, "writes", "it takes none to "+some(refused), "bring back its brokers, or lower min.insync.replicas there")
	}
}

// probe sends each leader a batch that cannot be written. A broker logs and counts each.
func (c *checker) probe(ctx context.Context, topic kmsg.MetadataResponseTopic) error {
	// Some brokers count the replicas only once a batch has proved sound.
	settings, _ := c.target.TopicSettings(*topic.Topic)    // unknown ones demand nothing
	led := map[int32]kmsg.MetadataResponseTopicPartition{} // by leader
	for _, p := range topic.Partitions {
		if p.Leader == upstream.NoLeader {
			return upstream.ErrNoLeader
		}
		if len(p.ISR) < settings.MinInsyncReplicas {
			return fmt.Errorf("%s in sync, and min.insync.replicas is %d", countOf(len(p.ISR), "replica"), settings.MinInsyncReplicas)
		}
		led[p.Leader] = p
	}
	for leader, p := range led {
		request := kmsg.NewPtrProduceRequest()
		request.Acks, request.TimeoutMillis = -1, probeTimeoutMillis
		request.Topics = []kmsg.ProduceRequestTopic{{
			Topic: *topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: p.Partition, Records: wire.ProbeBatch()}},
		}}
		response, err := c.target.Request(ctx, leader, request)
		if err != nil {
			return err
		}
		for _, responded := range response.(*kmsg.ProduceResponse).Topics {
			for _, verdict := range responded.Partitions {
				switch verdict.ErrorCode {
				case 0, kerr.CorruptMessage.Code, kerr.InvalidRecord.Code:
				case kerr.TopicAuthorizationFailed.Code: // checkPermissions knows whether that matters
				default:
					return errors.New(kerr.TypedErrorForCode(verdict.ErrorCode).Message)
				}
			}
		}
	}
	return nil
}

func nonEmpty(texts []string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}
