// Package idempotency writes each record once. A [Lane] keeps one producer's stream into one partition free of duplicates
// and in order, while its batches are retried, stored, dropped or failed. Package outbox delivers what was stored, and
// package delivery holds what the two share. docs/change/custody.md says how they behave, and why.
//
// Both are state machines with no sockets and no clock, which reach the world through their Host.
// All three packages are exported for package proxy, which provides that Host, and not for outside programs.
//
// # Rules
//
//  1. A lane decides batches oldest first, and accepts none past a gap. At most five are out, counted from the oldest.
//     Only one is out until the broker has acknowledged that ID and epoch, and so again after a failure, a restart or five
//     idle minutes: a broker takes any first sequence from a producer that it does not know.
//  2. A batch is in doubt if any attempt may have been written. So is each of an idempotent lane's first five since the
//     sidecar started, unless its producer got its ID through this run and the idle lane has not been forgotten since.
//     A rule's verdict, or a broker's refusal for size or validity, overrides that second kind of doubt. But a size limit
//     may have been lowered. So a batch that is too large is looked for in the log before it is split or stored, or is
//     refused after an attempt that may have been written.
//  3. An exhausted batch in doubt enters the outbox with its identity, even under drop, and the lane keeps its ID.
//     Resending it ends the doubt. Under retry_later and reject, or if the store fails, all waiting batches get a retriable
//     error. An idempotent lane then keeps their checksums and doubt for the resend, and a stamped lane retires its ID.
//  4. Any other batch that is stored, dropped or failed is a hole. A hole retires the ID, and clears the doubt of later
//     batches. The next batch sent takes a new identity at sequence 0, once that binding is synced. Batches that wait behind
//     a failed one get OUT_OF_ORDER_SEQUENCE_NUMBER, as from a broker.
//  5. The entry, the binding, the mark and the checksums of the last 64 batches are synced in one transaction before the
//     client gets its response. A resend below the mark gets success.
//  6. A sequence or epoch error on a batch that was sent as the oldest retires the ID, and the batch is resent. If it is in
//     doubt, the outbox first looks for it in the log; under retry_later and reject, the client gets the error. It does so
//     too if this was the first batch that the lane saw, in mid-stream, since an earlier one may still be on its way. For the
//     same reason such a batch gets one retriable error before it is stored, or sent for a producer ID that the sidecar made
//     up: a client then resends its oldest batch first.
//  7. While the outbox holds anything for a partition, replays aside, no lane sends there.
//  8. The outbox sends in order, one ID at a time, under rule 1. It syncs identities before it sends, and confirmations
//     before it moves on. It merges entries that have no identity yet.
//  9. A higher epoch discards the older one's unstored batches. Other records under a used sequence discard the waiting
//     batches, retire the ID and lower the mark.
//
// A resend gets the response that its first copy got. A batch counts as a resend only if its CRC matches or, failing that,
// its records do, timestamps aside. For a delivered batch that means reading it back; where the sidecar may not, the
// broker's verdict stands.
//
// Under retry_later and reject there is no outbox, so the lane itself looks in the log before it resends records whose
// producer the broker may have forgotten. Where the log cannot tell, it resends them, as the client would. Where the log
// shows other records, the client gets a sequence error.
//
// A producer ID that the sidecar made up in an outage starts retired, and is never sent. A lane whose rule is removed goes
// on translating identities while its client keeps that epoch, but stores nothing more.
package idempotency
