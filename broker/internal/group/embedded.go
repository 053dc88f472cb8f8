package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Classic consumers carry their subscriptions and assignments as bytes that the coordinator normally only passes on.
// It reads them to know which offsets are in use, and to serve such members in a group of the consumer protocol.

// newestEmbeddedVersion is the last version of those structures that is known here. Later ones only add fields.
const newestEmbeddedVersion = 3

func readSubscription(metadata []byte) (kmsg.ConsumerMemberMetadata, bool) {
	subscription := kmsg.NewConsumerMemberMetadata()
	err := subscription.ReadFrom(metadata)
	return subscription, err == nil && subscription.Version >= 0
}

// sameTopics is true unless both subscriptions can be read and name different topics.
func sameTopics(a, b []byte) bool {
	first, firstOK := readSubscription(a)
	second, secondOK := readSubscription(b)
	return !firstOK || !secondOK || slices.Equal(sortedSet(first.Topics), sortedSet(second.Topics))
}

func sortedSet(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// ownedIn returns the partitions that a subscription says its member still has.
func ownedIn(subscription kmsg.ConsumerMemberMetadata, topics *catalog) partitionSet {
	owned := partitionSet{}
	for _, each := range subscription.OwnedPartitions {
		if t, ok := topics.byName[each.Topic]; ok {
			owned.addAll(t.id, each.Partitions)
		}
	}
	return owned
}

// readAssignment fails for an assignment with user data, which the coordinator could not carry on.
func readAssignment(encoded []byte, topics *catalog) (partitionSet, bool) {
	assigned := partitionSet{}
	if len(encoded) == 0 {
		return assigned, true
	}
	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(encoded); err != nil || len(assignment.UserData) > 0 {
		return nil, false
	}
	for _, each := range assignment.Topics {
		if t, ok := topics.byName[each.Topic]; ok {
			assigned.addAll(t.id, each.Partitions)
		}
	}
	return assigned, true
}

// writeAssignment encodes partitions at the version of the member's own subscription.
func writeAssignment(assigned partitionSet, metadata []byte, topics *catalog) []byte {
	subscription, _ := readSubscription(metadata)
	assignment := kmsg.ConsumerMemberAssignment{Version: min(subscription.Version, newestEmbeddedVersion)}
	for _, each := range assigned.byTopic() {
		if t, ok := topics.byID[each.id]; ok {
			assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.name, Partitions: each.indexes})
		}
	}
	return assignment.AppendTo(nil)
}
