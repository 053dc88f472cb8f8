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

		// Groups.

		// Transactions.

		// Security.
	}
}
