// Package position keeps consumers from skipping records when the sidecar switches to another cluster.
//
// An offset means something only on the cluster that it came from, and a request does not say which that was. So a
// Ledger notes what the active cluster has told each client, and after a switch it lets nothing else pass.
// A Ledger lasts for one decision and does no I/O. The Keeper holds the current one, and saves it.
//
// # Where a position comes from
//
// A fetch names no group, so a client is its client ID and principal. It may fetch or commit:
//
//	a start    an offset that OffsetFetch or ListOffsets gave it under this decision, or 0
//	its range  what a connection of its own has been served since a start. A new connection goes on in the range of one
//	           that has closed or leads to another broker, so two consumers with one client ID do not vouch for each other.
//	           Once two have been seen, it goes on only from where that range stopped
//	carried    under same_offsets, any offset up to where the cluster ended at the decision
//
// Any other fetch is held, and any other commit is refused, as is one with a leader epoch that the client was not given.
// Responses are read, so a range's end is exact. One from an earlier run has none until its consumer fetches again.
//
// # Invariants
//
//   - A member is known only if it joined under this decision, through this run of the sidecar. Any other must rejoin,
//     which makes its client ask for the group's offsets.
//   - A group that read the other cluster and has no offsets here does not join. It stays empty, so that the mirror or
//     an operator can still set them.
//   - The latest offset is no start for a group that may have read the other cluster and lacks an offset here.
//   - A group's offset beyond where the partition ended at the decision counts only if a sidecar committed it (mark.go).
//   - Time ends neither a hold nor the checking. Only a release does.
//
// # Example
//
// A consumer is at 900 on the primary. The mirror has put its group at 395 on the standby, which ends at 1000.
//
//	request       outcome
//	Fetch 900     held: it would skip 500 records
//	Heartbeat     UNKNOWN_MEMBER_ID, and the client joins again
//	OffsetFetch   395, which is now a start
//	Fetch 395     served up to 450: the range is 395 to 450
//	commit 900    refused, though the member is known: a worker has finished a record from the primary
//	commit 450    lands
package position
