package meta

import "time"

// Every setting is one field below, and its tag says the rest:
//
//	key      Kafka's name
//	broker   for a topic setting, the broker setting that gives its default
//	def      the default; without one the field's zero value means "not set"
//	min, max the range, in the setting's own unit; oneof lists the choices, and not a value within it that is refused
//	listed   "if set" keeps a topic setting out of DescribeConfigs otherwise
//	live     "broker": changeable while running, for one broker or for all
//	         "cluster": likewise, but one value for all; otherwise set at start only
//	format   the Format that a change while running needs, if an earlier release would not obey it
//
// A time.Duration is given in milliseconds and saturates at about 292 years, so compare
// with it rather than adding it to a time. Add a field only with the code that obeys it.

// MinInsyncReplicas is the key of TopicConfig.MinInsyncReplicas.
const MinInsyncReplicas = "min.insync.replicas"

// rackAwareSelector is the value of BrokerConfig.ReplicaSelector that lets consumers read from followers.
const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

// TopicConfig holds the settings in force for one topic. All can change while running.
type TopicConfig struct {
	// Use Topic.MinISR and Topic.RequiredISR, which know the default.
	MinInsyncReplicas int32 `key:"min.insync.replicas" broker:"min.insync.replicas" live:"cluster" min:"1" doc:"In-sync replicas that an acks=all write needs. Default: 2 at replication factor 3 and up, otherwise 1."`
	UncleanElection   bool  `key:"unclean.leader.election.enable" broker:"unclean.leader.election.enable" live:"cluster" def:"false" doc:"Lets a replica that lacks acknowledged records lead when no other can."`

	CleanupPolicy     CleanupPolicy `key:"cleanup.policy" broker:"log.cleanup.policy" def:"delete" doc:"delete, compact or both."`
	Retention         time.Duration `key:"retention.ms" broker:"log.retention.ms" def:"604800000" min:"-1" doc:"Age past which segments are deleted; -1 for no limit."`
	RetentionBytes    int64         `key:"retention.bytes" broker:"log.retention.bytes" def:"-1" min:"-1" doc:"Size of a partition past which segments are deleted; -1 for no limit."`
	DeleteRetention   time.Duration `key:"delete.retention.ms" broker:"log.cleaner.delete.retention.ms" def:"86400000" min:"0" doc:"How long compaction keeps a tombstone."`
	MinCompactionLag  time.Duration `key:"min.compaction.lag.ms" broker:"log.cleaner.min.compaction.lag.ms" def:"0" min:"0" doc:"Age below which a record is not compacted."`
	MaxCompactionLag  time.Duration `key:"max.compaction.lag.ms" broker:"log.cleaner.max.compaction.lag.ms" def:"9223372036854775807" min:"1" doc:"Age at which a record is compacted whatever the dirty ratio."`
	MinCleanableRatio float64       `key:"min.cleanable.dirty.ratio" broker:"log.cleaner.min.cleanable.ratio" def:"0.5" min:"0" max:"1" doc:"Share of a log that must be uncompacted before compaction runs."`

	SegmentBytes       int32         `key:"segment.bytes" broker:"log.segment.bytes" def:"1073741824" min:"1024" doc:"Size at which a new segment starts."`
	SegmentAge         time.Duration `key:"segment.ms" broker:"log.roll.ms" def:"604800000" min:"1" doc:"Age at which a new segment starts."`
	SegmentJitter      time.Duration `key:"segment.jitter.ms" broker:"log.roll.jitter.ms" def:"0" min:"0" format:"2" doc:"Most by which a segment starts sooner than segment.ms says, so that partitions do not roll together."`
	SegmentIndexBytes  int32         `key:"segment.index.bytes" broker:"log.index.size.max.bytes" def:"10485760" min:"4" format:"2" doc:"Size of an index at which a new segment starts."`
	FileDeleteDelay    time.Duration `key:"file.delete.delay.ms" broker:"log.segment.delete.delay.ms" def:"0" min:"0" format:"2" doc:"How long a deleted or compacted segment, or the folder of a removed replica, stays on disk, unless the broker restarts."`
	IndexIntervalBytes int32         `key:"index.interval.bytes" broker:"log.index.interval.bytes" def:"4096" min:"0" doc:"Bytes of log between two index entries."`
	FlushMessages      int64         `key:"flush.messages" broker:"log.flush.interval.messages" def:"9223372036854775807" min:"1" doc:"Records between two syncs; 1 syncs before acknowledging."`
	FlushInterval      time.Duration `key:"flush.ms" broker:"log.flush.interval.ms" def:"9223372036854775807" min:"0" doc:"Longest time between a write and its sync."`

	MaxMessageBytes      int32         `key:"max.message.bytes" broker:"message.max.bytes" def:"1048588" min:"0" doc:"Largest record batch."`
	CompressionType      string        `key:"compression.type" broker:"compression.type" def:"producer" oneof:"producer,uncompressed,gzip,snappy,lz4,zstd" doc:"Codec that batches are stored in; producer keeps the one they came in."`
	GzipLevel            int32         `key:"compression.gzip.level" broker:"compression.gzip.level" def:"-1" min:"-1" max:"9" not:"0" format:"2" doc:"Effort when the broker compresses a batch with gzip: 1 to 9, or -1 for the usual."`
	LZ4Level             int32         `key:"compression.lz4.level" broker:"compression.lz4.level" def:"9" min:"1" max:"17" format:"2" doc:"The same for lz4; 9 is the quickest."`
	ZstdLevel            int32         `key:"compression.zstd.level" broker:"compression.zstd.level" def:"3" min:"-131072" max:"22" format:"2" doc:"The same for zstd, in four steps."`
	MaxDecompressedBytes int32         `key:"max.decompressed.message.bytes" broker:"max.decompressed.message.bytes" def:"2147483639" min:"1" max:"2147483639" format:"2" doc:"Largest key, value and headers of one record in a compressed batch."`
	TimestampType        string        `key:"message.timestamp.type" broker:"log.message.timestamp.type" def:"CreateTime" oneof:"CreateTime,LogAppendTime" doc:"Whose clock stamps a record: the producer's or the leader's."`
	TimestampBeforeMax   time.Duration `key:"message.timestamp.before.max.ms" broker:"log.message.timestamp.before.max.ms" def:"9223372036854775807" min:"0" doc:"How far in the past a record's timestamp may lie."`
	TimestampAfterMax    time.Duration `key:"message.timestamp.after.max.ms" broker:"log.message.timestamp.after.max.ms" def:"3600000" min:"0" doc:"How far in the future a record's timestamp may lie."`

	LeaderThrottled   ThrottledReplicas `key:"leader.replication.throttled.replicas" def:"" doc:"Replicas that send at the throttled rate: partition:broker,... or *."`
	FollowerThrottled ThrottledReplicas `key:"follower.replication.throttled.replicas" def:"" doc:"Replicas that fetch at the throttled rate: partition:broker,... or *."`

	// Topics that are copied from Kafka bring these along. Each value that is taken asks for what Weir does anyway.
	Preallocate           bool  `key:"preallocate" def:"false" oneof:"false" format:"2" doc:"A segment's file grows as it is written."`
	DeadLetterQueue       bool  `key:"errors.deadletterqueue.group.enable" def:"false" oneof:"false" format:"2" doc:"Brokers write no share group's dead letters to a topic."`
	RemoteStorage         bool  `key:"remote.storage.enable" def:"false" oneof:"false" format:"2" doc:"There is no tiered storage."`
	RemoteCopyDisable     bool  `key:"remote.log.copy.disable" def:"false" format:"2" doc:"As in Kafka, no effect without tiered storage."`
	RemoteDeleteOnDisable bool  `key:"remote.log.delete.on.disable" def:"false" format:"2" doc:"As in Kafka, no effect without tiered storage."`
	RemoteCopyLag         int64 `key:"remote.copy.lag.ms" def:"0" min:"-1" format:"2" doc:"As in Kafka, no effect without tiered storage."`
	RemoteCopyLagBytes    int64 `key:"remote.copy.lag.bytes" def:"-1" min:"-1" format:"2" doc:"As in Kafka, no effect without tiered storage."`
	LocalRetention        int64 `key:"local.retention.ms" def:"-2" min:"-2" format:"2" doc:"As in Kafka, no effect without tiered storage."`
	LocalRetentionBytes   int64 `key:"local.retention.bytes" def:"-2" min:"-2" format:"2" doc:"As in Kafka, no effect without tiered storage."`

	// Kafka 4 has dropped these of Kafka 3.
	TimestampDifferenceMax time.Duration `key:"message.timestamp.difference.max.ms" def:"9223372036854775807" min:"0" listed:"if set" format:"2" doc:"From Kafka 3: lowers the two limits on timestamps to this."`
	MessageFormat          string        `key:"message.format.version" def:"3.0-IV1" listed:"if set" format:"2" doc:"As in Kafka 3, no effect: batches are stored in format 2."`
	Downconversion         bool          `key:"message.downconversion.enable" def:"true" listed:"if set" format:"2" doc:"From Kafka 3. No effect, since no fetch is served that would need an older format."`
}

// BrokerConfig holds the settings in force on one broker, topics' defaults aside.
// Read a live setting from the current Image each time it is needed.
type BrokerConfig struct {
	// Topics and leaders.
	AutoCreateTopics         bool          `key:"auto.create.topics.enable" live:"cluster" def:"true" doc:"Makes a topic when a client first asks for it."`
	DeleteTopics             bool          `key:"delete.topic.enable" live:"cluster" def:"true" doc:"Allows topics to be deleted."`
	NumPartitions            int32         `key:"num.partitions" live:"cluster" def:"1" min:"1" max:"10000" doc:"Partitions of a topic that names no number."`
	DefaultReplicationFactor int16         `key:"default.replication.factor" live:"cluster" min:"1" doc:"Replicas of a topic that names no number. Default: 3, or the number of voters if fewer."`
	AutoLeaderRebalance      bool          `key:"auto.leader.rebalance.enable" live:"cluster" def:"true" doc:"Returns leadership to each partition's first replica."`
	LeaderImbalanceCheck     int32         `key:"leader.imbalance.check.interval.seconds" live:"cluster" def:"5" min:"1" doc:"Time between two such returns."`
	SessionTimeout           time.Duration `key:"broker.session.timeout.ms" live:"cluster" def:"3000" min:"200" max:"3600000" doc:"Silence after which a broker is fenced. One whose process is gone is fenced at once."`
	Cordoned                 bool          `key:"broker.cordoned" live:"broker" def:"false" doc:"Keeps new replicas off a broker that is being emptied. Set it on one running broker."`

	// Replication.
	ReplicaLagTimeMax            time.Duration `key:"replica.lag.time.max.ms" def:"10000" min:"100" doc:"How long a follower may stay behind before it leaves the ISR."`
	ReplicaFetchWaitMax          time.Duration `key:"replica.fetch.wait.max.ms" def:"500" min:"1" max:"60000" doc:"How long a follower's fetch waits for records; at most a quarter of replica.lag.time.max.ms is used."`
	ReplicaFetchMaxBytes         int32         `key:"replica.fetch.max.bytes" def:"1048576" min:"1" doc:"Bytes that a follower fetches of one partition at a time."`
	ReplicaFetchResponseMaxBytes int32         `key:"replica.fetch.response.max.bytes" def:"10485760" min:"1" doc:"Bytes that a follower fetches at a time."`
	ReplicaSelector              string        `key:"replica.selector.class" live:"cluster" format:"2" def:"none" oneof:"org.apache.kafka.common.replica.RackAwareReplicaSelector,none" doc:"Sends a consumer that names its rack to a follower there; with none, only leaders serve."`
	LeaderThrottledRate          int64         `key:"leader.replication.throttled.rate" live:"broker" def:"9223372036854775807" min:"1" doc:"Bytes a second that throttled replicas send."`
	FollowerThrottledRate        int64         `key:"follower.replication.throttled.rate" live:"broker" def:"9223372036854775807" min:"1" doc:"Bytes a second that throttled replicas fetch."`

	// Connections.
	SocketRequestMaxBytes int32         `key:"socket.request.max.bytes" def:"104857600" min:"1024" doc:"Largest request."`
	ConnectionsMaxIdle    time.Duration `key:"connections.max.idle.ms" def:"600000" min:"100" max:"31536000000" doc:"Silence after which a client's connection is closed."`
	HandshakeTimeout      time.Duration `key:"connection.handshake.timeout.ms" def:"10000" min:"100" max:"3600000" doc:"Time for a client's TLS and SASL together."`
	QueuedRequestBytes    int64         `key:"queued.max.request.bytes" def:"268435456" min:"1048576" doc:"Bytes of clients' requests held in memory, past which no more are read."`
	MaxConnections        int32         `key:"max.connections" live:"broker" format:"2" def:"10000" min:"1" doc:"Client connections open at once. Lowering it closes none."`
	MaxConnectionsPerIP   int32         `key:"max.connections.per.ip" live:"broker" format:"2" def:"2147483647" min:"1" doc:"The same for one IP address."`
	MaxConnectionsByIP    AddressLimits `key:"max.connections.per.ip.overrides" live:"broker" format:"2" def:"" doc:"Addresses with another limit, such as 10.0.0.7:500,[::1]:20."`

	// Quotas.
	QuotaWindows       int32 `key:"quota.window.num" def:"11" min:"2" max:"3600" doc:"A client may save up its quota for one window fewer than this."`
	QuotaWindowSeconds int32 `key:"quota.window.size.seconds" def:"1" min:"1" max:"3600" doc:"Length of such a window, and the longest pause for request time or a connection."`

	// Security.
	AllowUnauthenticated bool          `key:"allow.unauthenticated" def:"false" doc:"Lets a port beyond loopback be opened without authentication."`
	CertFile             string        `key:"ssl.certificate.location" def:"" doc:"PEM file with the certificate that clients are shown, and its chain. Turns TLS on."`
	KeyFile              string        `key:"ssl.key.location" def:"" doc:"PEM file with its key."`
	ClientCAFile         string        `key:"ssl.client.ca.location" def:"" doc:"PEM file with the authorities, one of which must have signed a client's certificate."`
	Mechanisms           []string      `key:"sasl.enabled.mechanisms" def:"" oneof:"PLAIN,SCRAM-SHA-256,SCRAM-SHA-512" doc:"Makes clients authenticate with one of these."`
	UsersFile            string        `key:"sasl.users.location" def:"" doc:"File of name:password lines, besides the users that the cluster keeps."`
	MaxReauth            time.Duration `key:"connections.max.reauth.ms" def:"0" min:"0" max:"31536000000" doc:"How soon a client must authenticate again; 0 for never."`
	PeerCertFile         string        `key:"peer.ssl.certificate.location" def:"" doc:"PEM file with the certificate that other brokers are shown. Turns mutual TLS on for the peer port."`
	PeerKeyFile          string        `key:"peer.ssl.key.location" def:"" doc:"PEM file with its key."`
	PeerCAFile           string        `key:"peer.ssl.ca.location" def:"" doc:"PEM file with the authorities that sign brokers' certificates."`
	PeerName             string        `key:"peer.ssl.name" def:"weir-broker" doc:"DNS name that a certificate must bear to count as a broker's."`
	ACLs                 bool          `key:"acl.enable" def:"false" doc:"Refuses whatever no ACL allows."`
	SuperUsers           Principals    `key:"super.users" def:"" doc:"Principals that ACLs do not bind, such as User:admin;User:ops."`
	AllowIfNoACL         bool          `key:"allow.everyone.if.no.acl.found" def:"false" doc:"Opens a resource that has no ACL at all to everyone."`

	// Logs.
	DiskTimeout            time.Duration `key:"broker.disk.timeout.ms" def:"60000" min:"1000" max:"86400000" doc:"How long one read, write or sync of a log may take before the broker leaves the cluster and exits."`
	RetentionCheckInterval time.Duration `key:"log.retention.check.interval.ms" def:"300000" min:"10" max:"86400000" doc:"Time between two checks for segments to delete."`
	CleanerBackoff         time.Duration `key:"log.cleaner.backoff.ms" live:"broker" format:"2" def:"15000" min:"10" max:"86400000" doc:"Time between two checks for logs to compact; at most 500 for the internal topics."`
	ProducerIDExpiration   time.Duration `key:"producer.id.expiration.ms" live:"broker" format:"2" def:"86400000" min:"1" doc:"How long a partition remembers an idle producer."`

	// Groups.
	GroupInitialRebalanceDelay time.Duration `key:"group.initial.rebalance.delay.ms" def:"500" min:"0" max:"3600000" doc:"How long a new classic group waits after each member for another."`
	GroupMinSessionTimeout     time.Duration `key:"group.min.session.timeout.ms" def:"6000" min:"1" max:"2147483647" doc:"Shortest session timeout that a classic member may ask for."`
	GroupMaxSessionTimeout     time.Duration `key:"group.max.session.timeout.ms" def:"1800000" min:"1" max:"2147483647" doc:"Longest session timeout that a classic member may ask for."`
	GroupSessionTimeout        time.Duration `key:"group.consumer.session.timeout.ms" def:"45000" min:"1" max:"2147483647" doc:"Silence after which a member of the consumer protocol is removed."`
	GroupHeartbeatInterval     time.Duration `key:"group.consumer.heartbeat.interval.ms" def:"1000" min:"1" max:"2147483647" doc:"Time between two heartbeats under the consumer protocol; at most a third of its session is used."`
	GroupMaxSize               int32         `key:"group.max.size" def:"10000" min:"1" doc:"Members of one consumer group, under either protocol."`
	OffsetMetadataMaxBytes     int32         `key:"offset.metadata.max.bytes" def:"4096" min:"0" max:"32767" doc:"Metadata that one committed offset may carry."`
	OffsetsRetentionMinutes    int32         `key:"offsets.retention.minutes" def:"10080" min:"1" max:"52560000" doc:"How long an offset is kept once no member uses it."`
	OffsetsRetentionCheck      time.Duration `key:"offsets.retention.check.interval.ms" def:"600000" min:"10" max:"86400000" doc:"Time between two checks for offsets to delete."`
	OffsetsTopicPartitions     int32         `key:"offsets.topic.num.partitions" def:"16" min:"1" max:"1000" doc:"Partitions of __consumer_offsets, when it is made."`
	OffsetsTopicFactor         int16         `key:"offsets.topic.replication.factor" min:"1" doc:"Replicas of __consumer_offsets, when it is made. Default: 3, or the number of voters if fewer."`
	OffsetsTopicSegmentBytes   int32         `key:"offsets.topic.segment.bytes" def:"4194304" min:"1024" doc:"Segment size of __consumer_offsets, when it is made. It bounds what a load reads uncompacted."`

	// Share groups.
	ShareSessionTimeout    time.Duration `key:"group.share.session.timeout.ms" def:"45000" min:"1" max:"2147483647" doc:"Silence after which a member of a share group is removed."`
	ShareHeartbeatInterval time.Duration `key:"group.share.heartbeat.interval.ms" def:"1000" min:"1" max:"2147483647" doc:"Time between two heartbeats of a share group's member; at most a third of its session is used."`
	ShareLockDuration      time.Duration `key:"group.share.record.lock.duration.ms" def:"30000" min:"1000" max:"3600000" doc:"How long a member holds a record before it goes to another."`
	ShareDeliveryLimit     int32         `key:"group.share.delivery.count.limit" def:"5" min:"2" max:"25" doc:"Deliveries after which a share group gives a record up."`
	ShareMaxLocks          int32         `key:"group.share.partition.max.record.locks" def:"2000" min:"100" max:"10000" doc:"How far a share group may read past the oldest record of a partition that is not done."`
	ShareMaxSize           int32         `key:"group.share.max.size" def:"200" min:"1" max:"1000" doc:"Members of one share group."`
	ShareMaxSessions       int32         `key:"group.share.max.share.sessions" def:"2000" min:"1" doc:"Share sessions on one broker: one for each member that fetches from it."`

	// Transactions.
	TransactionMaxTimeout        time.Duration `key:"transaction.max.timeout.ms" def:"900000" min:"1" max:"2147483647" doc:"Longest transaction.timeout.ms that a producer may ask for."`
	TransactionalIDExpiration    time.Duration `key:"transactional.id.expiration.ms" def:"604800000" min:"1" max:"2147483647" doc:"How long an unused transactional ID is remembered."`
	TransactionTopicPartitions   int32         `key:"transaction.state.log.num.partitions" def:"16" min:"1" max:"1000" doc:"Partitions of __transaction_state, when it is made."`
	TransactionTopicFactor       int16         `key:"transaction.state.log.replication.factor" min:"1" doc:"Replicas of __transaction_state, when it is made. Default: 3, or the number of voters if fewer."`
	TransactionTopicMinISR       int32         `key:"transaction.state.log.min.isr" min:"1" doc:"min.insync.replicas of __transaction_state, when it is made. Default: as for any topic."`
	TransactionTopicSegmentBytes int32         `key:"transaction.state.log.segment.bytes" def:"4194304" min:"1048576" doc:"Segment size of __transaction_state, when it is made. It bounds what a load reads uncompacted."`
}
