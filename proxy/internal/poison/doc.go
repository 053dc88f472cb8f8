// Package poison finds the records that consumers cannot get past, and keeps them as dead letters.
//
// A service can name such a record itself (report.go). For an unchanged one the Watcher follows the requests that the
// sidecar relays. It cannot see a handler fail, but it sees a group start again and again at one offset without a
// commit. A start is an OffsetFetch and then a Fetch from the committed offset. Each start that is served records is
// one delivery of the first of them, unless its member turns out not to have failed (members.go).
//
// The decisions are in group.go and members.go, which do no I/O. fetch.go, observe.go and observe_members.go turn
// requests into their events, and notes.go stores the outcome.
//
// A share group's deliveries are counted by its broker, so none of the following applies to it: see share_deliveries.go.
//
// # States
//
// Each partition of a watched group is in one state, which its tally tells:
//
//	state      tally                  a fetch is served    what ends it
//	healthy    empty                  everything           a start: counting
//	counting   Deliveries > 0         everything           a commit past Offset: healthy
//	                                                       a start after max_deliveries: consumer_stuck, and searching
//	searching  Alone                  one record, then     a commit that reaches Until: healthy
//	                                  nothing until its    a start after max_deliveries of one record: set aside, or sick
//	                                  commit               no commit and no start for commitPatience: healthy
//	set aside  SetAside has offsets   all but those        a commit past them: healthy
//	sick       Alone, and Alert is    as in searching      a commit past Offset
//	           alertSick                                   an operator's reset past the record (skip.go): set aside
//
// Under on_poison: alert or mode: observe, a partition gets no further than counting. One that has a record set aside
// goes on counting its later starts.
//
// # Invariants
//
//   - A record is left out of a fetch only once the store has it as a dead letter.
//   - The search sets a record aside only if it was served alone at least twice, the last time with nothing else
//     served to the group. So one partition's crash is not blamed on another's record.
//   - It sets at most one record aside in a group's round, and only a success begins the next round. So a consumer that
//     fails on everything costs one record. Sidecars that share a store agree on that with one claim in it.
//   - A delivery is written to the store before its records leave, since the sidecar may go down with the consumer.
//     If the store does not respond, the records leave all the same.
//   - Only a client that the cluster lets read as a group changes its counts (rights.go).
//   - The Watcher changes no commit, and no offset of a record.
//
// # Example
//
// A partition has the offsets 0 to 19, and the record at 7 crashes its consumer. max_deliveries is 2.
//
//	start  from  is served  tally afterwards
//	1      0     0 to 19    empty: it commits 7 before it crashes
//	2      7     7 to 19    Offset 7, Deliveries 1, Until 20
//	3      7     7 to 19    Deliveries 2
//	4      7     7          Alone, Deliveries 1; consumer_stuck is raised
//	5      7     7          Deliveries 2
//	6      7     8 to 19    SetAside [7]; 7 is a dead letter, and the round is spent
//
// The commit of 9 then empties the tally and begins the next round. Had 8 crashed the consumer as often, the group
// would be sick, and 8 would stay.
package poison
