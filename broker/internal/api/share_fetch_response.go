package api

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// A ShareFetch response is encoded like a Fetch response, so that its records too go from file to socket.

func (c *connection) writeShareFetch(to *call, version int16, result *share.Result) error {
	size := 0
	for _, p := range result.Partitions {
		size += 64 + 20*len(p.Acquired)
		if p.Records.Len() <= maxCopiedRecords {
			size += p.Records.Len()
		}
	}
	buffer := wire.NewBuffer(min(size, maxCopiedTotal) + 256)
	defer buffer.Release()
	e := fetchEncoder{server: c.server, version: version, flexible: true}
	e.out = wire.AppendResponseHeader(buffer.B[:4], to.correlationID, int16(kmsg.ShareFetch), version)
	if err := e.shareResponse(result, to.throttleMillis()); err != nil {
		c.server.log.Warn("cannot read records for a share fetch", "error", err)
		return err
	}
	return c.send(to, &e)
}

func (e *fetchEncoder) shareResponse(result *share.Result, throttleMillis int32) error {
	e.int32(throttleMillis)
	e.refusal(result.Err)
	e.int32(int32(result.LockDuration.Milliseconds()))
	topics := byTopic(result.Partitions)
	e.length(len(topics))
	for _, partitions := range topics {
		e.out = kbin.AppendUuid(e.out, partitions[0].ID.Topic)
		e.length(len(partitions))
		for _, p := range partitions {
			if err := e.sharePartition(p); err != nil {
				return err
			}
		}
		e.noTags()
	}
	e.endpoints()
	e.noTags()
	return nil
}

func (e *fetchEncoder) sharePartition(p *share.PartitionResult) error {
	code := replica.Code(p.Err)
	acknowledgeCode, _ := p.AcknowledgeErr.Wire()
	e.server.metrics.countError(kmsg.ShareFetch, code)
	e.server.metrics.countError(kmsg.ShareAcknowledge, acknowledgeCode)
	e.int32(p.ID.Index)
	e.out = kbin.AppendInt16(e.out, code)
	e.length(-1) // no message
	e.refusal(p.AcknowledgeErr)
	leader, epoch := e.leaders.addForShare(e.server, p.ID, leaderMoved(code) || leaderMoved(acknowledgeCode))
	e.int32(leader)
	e.int32(epoch)
	e.noTags()
	if err := e.records(&p.Records); err != nil {
		return err
	}
	e.length(len(p.Acquired))
	for _, acquired := range p.Acquired {
		e.int64(acquired.First)
		e.int64(acquired.Last)
		e.out = kbin.AppendInt16(e.out, acquired.Deliveries)
		e.noTags()
	}
	e.noTags()
	return nil
}

func (e *fetchEncoder) refusal(err *meta.Error) {
	code, message := err.Wire()
	e.out = kbin.AppendCompactNullableString(kbin.AppendInt16(e.out, code), message)
}
