package meta

import (
	"slices"
	"strings"
	"testing"
)

// A broker of the first release would ignore a value for any other setting.
func TestSettingsThatTheFirstReleaseIgnoresNeedALaterFormat(t *testing.T) {
	t.Parallel()
	obeyed := strings.Fields(`
		auto.create.topics.enable auto.leader.rebalance.enable broker.cordoned broker.session.timeout.ms cleanup.policy compression.type
		default.replication.factor delete.retention.ms delete.topic.enable flush.messages flush.ms follower.replication.throttled.rate
		follower.replication.throttled.replicas index.interval.bytes leader.imbalance.check.interval.seconds
		leader.replication.throttled.rate leader.replication.throttled.replicas log.cleaner.delete.retention.ms
		log.cleaner.max.compaction.lag.ms log.cleaner.min.cleanable.ratio log.cleaner.min.compaction.lag.ms log.cleanup.policy
		log.flush.interval.messages log.flush.interval.ms log.index.interval.bytes log.message.timestamp.after.max.ms
		log.message.timestamp.before.max.ms log.message.timestamp.type log.retention.bytes log.retention.ms log.roll.ms
		log.segment.bytes max.compaction.lag.ms max.message.bytes message.max.bytes message.timestamp.after.max.ms
		message.timestamp.before.max.ms message.timestamp.type min.cleanable.dirty.ratio min.compaction.lag.ms min.insync.replicas
		num.partitions retention.bytes retention.ms segment.bytes segment.ms unclean.leader.election.enable
	`)
	for _, s := range slices.Concat(TopicSettings, BrokerSettings) {
		if s.Scope != AtStart && s.Format() == Format1 && !slices.Contains(obeyed, s.Key) {
			t.Errorf(`%s can change while running, so its field needs the tag format:"%d"`, s.Key, LatestFormat)
		}
	}
}
