package api

// table lists every API that the broker serves, with the versions served. Nothing else is advertised.
func table() []route {
	return []route{
		// The data path.
		handleDirect(3, 13, (*Server).produce),
		handleDirect(4, 18, (*Server).fetch),
		handle(1, 10, (*Server).listOffsets),
		handle(2, 4, (*Server).offsetForLeaderEpoch),
		handle(0, 2, (*Server).deleteRecords),
		handle(1, 4, (*Server).describeLogDirs),
		handle(0, 5, (*Server).initProducerID),
		handle(0, 4, (*Server).apiVersions),

		// Metadata and administration.
		handle(0, 13, (*Server).metadata),
		handle(0, 2, (*Server).describeCluster),
		handle(0, 0, (*Server).describeTopicPartitions),
		handle(2, 7, (*Server).createTopics),
		handle(0, 3, (*Server).createPartitions),
		handle(1, 6, (*Server).deleteTopics),
		handle(1, 4, (*Server).describeConfigs),
		handle(0, 2, (*Server).alterConfigs),
		handle(0, 1, (*Server).incrementalAlterConfigs),
		handle(0, 1, (*Server).listConfigResources),
		handle(0, 1, (*Server).alterPartitionReassignments),
		handle(0, 0, (*Server).listPartitionReassignments),
		handle(0, 2, (*Server).electLeaders),
		handle(0, 2, (*Server).describeQuorum),
		handle(0, 0, (*Server).addRaftVoter),
		handle(0, 0, (*Server).removeRaftVoter),
		handle(0, 0, (*Server).unregisterBroker),
		handle(0, 2, (*Server).updateFeatures),

		// Groups.
		handle(0, 6, (*Server).findCoordinator),
		handle(0, 9, (*Server).joinGroup),
		handle(0, 5, (*Server).syncGroup),
		handle(0, 4, (*Server).heartbeat),
		handle(0, 5, (*Server).leaveGroup),
		handle(0, 1, (*Server).consumerGroupHeartbeat),
		handle(2, 10, (*Server).offsetCommit),
		handle(1, 10, (*Server).offsetFetch),
		handle(0, 0, (*Server).offsetDelete),
		handle(0, 5, (*Server).listGroups),
		handle(0, 6, (*Server).describeGroups),
		handle(0, 1, (*Server).consumerGroupDescribe),
		handle(0, 2, (*Server).deleteGroups),

		// Share groups.
		handle(1, 1, (*Server).shareGroupHeartbeat),
		handleDirect(1, 2, (*Server).shareFetch),
		handle(1, 2, (*Server).shareAcknowledge),
		handle(1, 1, (*Server).shareGroupDescribe),
		handle(0, 1, (*Server).describeShareGroupOffsets),
		handle(0, 0, (*Server).alterShareGroupOffsets),
		handle(0, 0, (*Server).deleteShareGroupOffsets),
		handle(0, 0, (*Server).readShareGroupState),
		handle(0, 0, (*Server).writeShareGroupState),

		// Transactions.
		handle(0, 5, (*Server).addPartitionsToTxn),
		handle(0, 4, (*Server).addOffsetsToTxn),
		handle(0, 5, (*Server).txnOffsetCommit),
		handle(0, 5, (*Server).endTxn),
		handle(1, 2, (*Server).writeTxnMarkers),
		handle(0, 0, (*Server).describeTransactions),
		handle(0, 2, (*Server).listTransactions),
		handle(0, 0, (*Server).describeProducers),

		// Security.
		handleDirect(0, 1, (*Server).saslHandshake),
		handleDirect(0, 2, (*Server).saslAuthenticate),
		handle(1, 3, (*Server).describeACLs),
		handle(1, 3, (*Server).createACLs),
		handle(1, 3, (*Server).deleteACLs),
		handle(0, 0, (*Server).describeUserSCRAMCredentials),
		handle(0, 0, (*Server).alterUserSCRAMCredentials),
		handle(0, 1, (*Server).describeClientQuotas),
		handle(0, 1, (*Server).alterClientQuotas),
	}
}
