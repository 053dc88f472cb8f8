// Package replica keeps this broker's copies of partitions in step with the controller and with each other.
// Manager is what Kafka calls the ReplicaManager, and each of its partitions is one replica.
//
// A Manager has no socket, timer or goroutine of its own. Metadata images, requests, responses and ticks are handed
// to it, and it reads the time and reaches the disk only through its Options. Run connects it to the real world, and
// package sim to a made-up one.
//
// # States
//
// Only an image from the controller gives a replica a role, or takes it away.
//
//	state      the replica                                        next
//	offline    has no log: it is new, or the disk refused one     leader or follower, once the log is made
//	recovered  was found on disk at the start; it serves nobody   leader, follower or retired, by the first image
//	leader     appends, serves fetches, proposes the ISR          follower, or leader in a later epoch
//	follower   fetches from the leader; serves its rack           leader, or follower in a later epoch
//	retired    was deleted or moved away, or the broker stops     none; any state can end here
//
// # Invariants
//
//   - A record is committed once it is below the high watermark. Consumers see only such records, and only such
//     records are acknowledged under acks=all.
//   - A leader's high watermark never falls. It rises to the lowest log end in the maximal ISR: the ISR, every
//     follower in a proposal that may still take effect, and every follower that is about to qualify. So whichever
//     ISR the controller holds, each of its members has all that is committed.
//   - While the ISR is below its minimum, the high watermark stands still.
//   - A leader only proposes an ISR. The ISR changes when an image says so.
//   - A fetch at offset n tells the leader that the follower holds all below n. It counts only if the two logs agree
//     on the leader epoch there. Where the topic asks for syncs, neither copy counts before its sync.
//   - A leader never truncates. A follower truncates by leader epoch, where its leader says that the logs diverge,
//     and never to its own high watermark.
//
// docs/change/broker.md lists the rules that follow from these, and package sim has a test for each.
//
// # Example
//
// Broker 1 leads in epoch 3, the ISR is {1, 2, 3}, and min.insync.replicas is 2. Batches A and B come with acks=all.
//
//	                                            log ends     high
//	                                            1   2   3    watermark
//	all are in step                             10  10  10   10
//	1 appends A (10-11) and B (12-14)           15  10  10   10
//	2 copies both, and fetches at 15            15  15  10   10
//	3 copies A, and fetches at 12               15  15  12   12   A is acknowledged
//	3 stalls; in time 1 proposes {1, 2}         15  15  12   12   3 could still be elected, so B waits
//	an image brings the ISR {1, 2}              15  15  12   15   B is acknowledged
//	1 appends C (15-16), and dies               17  15  12   15   C is never acknowledged
//	2 leads in epoch 4, and appends D (15-19)   17  20  12   15   D has acks=1
//	1 returns, and fetches at 17 with epoch 3   15  20  12   15   epoch 3 ends at 15 on 2, so 1 truncates C
//
// # Files
//
// A write goes through requests.go and write.go. A fetch is served by session.go and fetch_result.go, and made by
// fetcher.go and follower.go. apply.go turns an image into roles, and leadership.go decides the ISR and the high
// watermark. resign.go and unreadable.go give up leadership when the disk fails. rack.go lets consumers read from followers.
package replica
