// Package group is the group coordinator: membership under the classic and the consumer (KIP-848) protocols,
// committed offsets, and share groups (KIP-932), all kept in the __consumer_offsets topic.
//
// A shard is the state of one partition of that topic. It is a coord.Machine: requests and ticks go in, records and
// responses come out, and it has no lock, socket or clock. Coordinator runs the shards, and is what the API layer calls.
package group
