// Package manager does an operator's work on one store: it lists, exports, imports, replays, purges and verifies records.
//
// It is exported only for package proxy, which gives each sidecar a [Manager] behind its admin API and a [ReplayGuard]
// beside its outboxes. An outside program uses the client in package dlq.
//
//	selection.go, scanner.go  a walk over the records that a filter chooses, on which all the rest is built
//	import*.go                a file's lines become one transaction
//	replay*.go                dead letters are checked, moved to the outbox, and watched until they have left it
//	purge*.go                 records and their copies are deleted, and their bytes erased
//	receipts*.go, verify*.go  what the outboxes have delivered, and whether the topics have it
//
// Nothing here writes to the cluster. Only an outbox does (package idempotency/outbox).
package manager
