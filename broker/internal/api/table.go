package api

// table lists every API that the broker serves, with the versions served. Nothing else is advertised.
func table() []route {
	return []route{
		// The data path.
		handle(0, 4, (*Server).apiVersions),

		// Metadata and administration.

		// Groups.

		// Transactions.

		// Security.
	}
}
