// Package dlq is a client for the records that sidecars hold: dead letters, and what waits in their outboxes.
//
// An outside program makes a [Client] with [NewClient], for one sidecar or a fleet. It counts, lists, exports, imports,
// replays and purges the records that a [Filter] chooses. The command weir dlq is this client with flags and prompts.
//
// Everything here is for outside programs, except what only package proxy and the subpackage manager need to serve
// the client: [Backend], [Sidecar], [NewRemote], [NewClientOf], [NewLocalClient], [StoreInfo], [Page], [AuditLog], [ProgressLine],
// [VerifyLine], [SumRows], [MaxRemaining], [ParseField], the paths of the admin API, the Query methods and [PurgeOptions.Reach].
package dlq
