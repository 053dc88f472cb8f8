package server

// kafkajs asks for all of a client's topics in one Metadata request, and discards the whole response if
// any partition has an error. A topic that is to wait for the cluster would then stop those that ride
// out the outage. So it is told of such a topic without an error: leader -1 has it back off and ask again.

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// kafkajsMetadata is the newest version that kafkajs knows. Other clients go by the errors, and ask at other versions.
const kafkajsMetadata = 6

// sharesResponse reports whether a request is kafkajs's for a topic that rides out outages, perhaps among others.
func (v metadataView) sharesResponse(version int16, req *kmsg.MetadataRequest) bool {
	return version == kafkajsMetadata && slices.ContainsFunc(req.Topics, func(asked kmsg.MetadataRequestTopic) bool {
		t, ok := v.lookUp(asked)
		return ok && v.ridesOut(t.Name)
	})
}

// kafkajsErrorsInARow is fewer than the five retries that kafkajs gives a refresh of its metadata. They take it about 3 s.
const kafkajsErrorsInARow = 3

// endsRefresh counts a response from memory, and reports whether it is to show a kafkajs producer the last leaders of all its topics.
//
// At a dead broker a send lasts for two rounds of retries to connect, about 19 s. Given only errors, it fails after one round of
// retries for Metadata, about 10 s. Given a leader before that round is over, it spends one of the send's own retries on a Produce
// request, begins another refresh, and so lasts about 27 s. Leader -1 would stay in its cache, and fail a send after the outage.
func (c *conn) endsRefresh(version int16) bool {
	if version != kafkajsMetadata || !c.produced.Load() {
		return false
	}
	c.recalled++
	return c.recalled%(kafkajsErrorsInARow+1) == 0
}

// hideErrors leaves partitions that have lost their leader with no error, and reports whether there was any.
// In a response from memory it leaves out the topics that were never seen.
func (v metadataView) hideErrors(resp *kmsg.MetadataResponse, fromMemory bool) (changed bool) {
	if fromMemory {
		resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode != 0 })
	}
	for _, t := range resp.Topics {
		known, ok := v.lookUp(kmsg.MetadataRequestTopic{Topic: t.Topic})
		if !ok {
			continue
		}
		for i := range t.Partitions {
			p := &t.Partitions[i]
			lost := p.ErrorCode == kerr.LeaderNotAvailable.Code || p.ErrorCode == kerr.ListenerNotFound.Code
			// A topic that is still being made keeps its errors, on which its first consumers wait.
			if lost && p.Partition >= 0 && int(p.Partition) < len(known.Partitions) && (fromMemory || known.Partitions[p.Partition].LastLeader >= 0) {
				p.ErrorCode, p.Leader, changed = 0, upstream.NoLeader, true
			}
		}
	}
	return changed
}
