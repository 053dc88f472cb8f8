package server

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/position"
)

const (
	// heldFetchPace delays the response to a fetch that is held whole. A producer may share the connection.
	heldFetchPace = 500 * time.Millisecond
	// maxReadFetch bounds the records that are asked for while responses are read, and so held whole.
	maxReadFetch = 4 << 20

	latestTimestamp, earliestTimestamp = -1, -2
)

// positionStep holds a fetch whose position did not come from the active cluster, and notes the positions that do.
//
// It also translates leader epochs. A partition's current epoch is the one that Metadata shows, which rises with each
// decision. The epochs inside a log (of batches, listed offsets and commits) stay the cluster's own, which are no higher,
// so that records need no rewriting.
type positionStep struct{ consumers *consumers }

func (s positionStep) sees(api kmsg.Key) bool {
	return s.consumers != nil && (api == kmsg.Fetch || api == kmsg.ListOffsets || api == kmsg.OffsetForLeaderEpoch)
}

func (s positionStep) handle(r request) (kmsg.Response, error) {
	if r.conn.state.Number == 0 && r.api() != kmsg.Fetch {
		return r.next()
	}
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	g := groupRequest{r, s.consumers.ledger(r.conn.state)}
	switch req := req.(type) {
	case *kmsg.ListOffsetsRequest:
		return g.listOffsets(req)
	case *kmsg.OffsetForLeaderEpochRequest:
		return g.endsOfEpochs(req)
	}
	return g.fetch(req.(*kmsg.FetchRequest))
}

// currentEpoch makes a request's current leader epoch the cluster's own. It returns an error code if that was shown under another decision.
func (c *conn) currentEpoch(epoch *int32) int16 {
	shown := *epoch
	own, current := c.state.RealEpoch(shown)
	if current {
		*epoch = own
		return 0
	}
	*epoch = -1
	if shown > c.state.ShowEpoch(own) {
		return kerr.UnknownLeaderEpoch.Code
	}
	return kerr.FencedLeaderEpoch.Code
}

// logEpoch returns the cluster's own for the epoch of a position, which a client may have taken from Metadata.
func (c *conn) logEpoch(epoch int32) int32 {
	own, _ := c.state.RealEpoch(epoch)
	return own
}

func (g groupRequest) fetch(req *kmsg.FetchRequest) (kmsg.Response, error) {
	c, now := g.conn, time.Now()
	// An incremental fetch leaves out the positions that have not changed, so a session must begin with a whole one.
	incremental, lostSession := req.Version >= 7 && req.SessionEpoch > 0, &kmsg.FetchResponse{ErrorCode: kerr.FetchSessionIDNotFound.Code}
	if !c.fetches.Under(g.ledger) {
		if incremental && c.state.Number > 0 {
			return lostSession, nil
		}
		c.fetches.Close()
		c.fetches = g.ledger.Open(c.broker)
	}
	var asks []position.Ask
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asks = append(asks, position.Ask{Partition: position.Partition{Topic: t.Topic, Index: p.Partition}, Offset: p.FetchOffset})
		}
	}
	read := c.fetches.Fetch(now, g.consumer(), asks)
	if c.state.Number == 0 {
		return g.next()
	}
	withheld := g.withhold(req, asks)
	switch {
	case len(withheld) == 0 && !read:
		return g.with(req).next()
	case len(withheld) > 0 && incremental:
		return lostSession, nil
	case len(withheld) > 0:
		req.SessionEpoch = -1 // the client would take the held partitions to be in the session
	}
	resp := kmsg.NewPtrFetchResponse()
	if len(withheld) > 0 && len(req.Topics) == 0 {
		addPartitions(resp, withheld)
		return resp, c.pause(min(time.Duration(req.MaxWaitMillis)*time.Millisecond, heldFetchPace))
	}
	req.MaxBytes = min(req.MaxBytes, maxReadFetch)
	req.MinBytes = min(req.MinBytes, maxReadFetch)
	response, err := g.with(req).exchange()
	if err != nil {
		return nil, err
	}
	resp = response.(*kmsg.FetchResponse)
	g.noteServed(resp)
	if resp.ErrorCode == 0 {
		addPartitions(resp, withheld)
	}
	return resp, nil
}

// withhold takes out of a fetch what the broker is not to serve, and returns the responses for that, by topic.
// A held partition has no records and no error, on which every client just asks again.
func (g groupRequest) withhold(req *kmsg.FetchRequest, asks []position.Ask) map[string][]kmsg.FetchResponseTopicPartition {
	withheld := map[string][]kmsg.FetchResponseTopicPartition{}
	for i := range req.Topics {
		t := &req.Topics[i]
		passing := t.Partitions[:0]
		for _, p := range t.Partitions {
			held, code := asks[0].Held, g.conn.currentEpoch(&p.CurrentLeaderEpoch)
			asks = asks[1:]
			if !held && code == 0 {
				passing = append(passing, p)
				continue
			}
			empty := kmsg.NewFetchResponseTopicPartition()
			empty.Partition, empty.ErrorCode, empty.HighWatermark, empty.RecordBatches = p.Partition, code, -1, []byte{}
			withheld[t.Topic] = append(withheld[t.Topic], empty)
		}
		t.Partitions = passing
	}
	req.Topics = slices.DeleteFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return len(t.Partitions) == 0 })
	return withheld
}

func addPartitions(resp *kmsg.FetchResponse, byTopic map[string][]kmsg.FetchResponseTopicPartition) {
	for i, t := range resp.Topics {
		resp.Topics[i].Partitions = append(t.Partitions, byTopic[t.Topic]...)
		delete(byTopic, t.Topic)
	}
	for topic, partitions := range byTopic {
		resp.Topics = append(resp.Topics, kmsg.FetchResponseTopic{Topic: topic, Partitions: partitions})
	}
}

func (g groupRequest) noteServed(resp *kmsg.FetchResponse) {
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			at := position.Partition{Topic: t.Topic, Index: p.Partition}
			if p.ErrorCode == kerr.OffsetOutOfRange.Code {
				g.conn.fetches.OutOfRange(time.Now(), g.consumer(), at)
			} else if len(p.RecordBatches) > 0 {
				next, epochs := extentOf(p.RecordBatches)
				g.conn.fetches.Served(g.consumer(), at, next, epochs...)
			}
		}
	}
}

// extentOf returns the offset that follows fetched records of any format, and their leader epochs. A last batch that is
// cut short counts, since some clients read what there is of it.
func extentOf(records []byte) (next int64, epochs []int32) {
	const lengthAt, epochAt, magicAt, lastOffsetDeltaAt, needed = 8, 12, 16, 23, 27
	for len(records) > magicAt {
		last := int64(binary.BigEndian.Uint64(records))
		if records[magicAt] >= 2 && len(records) >= needed {
			last += int64(binary.BigEndian.Uint32(records[lastOffsetDeltaAt:]))
			if epoch := int32(binary.BigEndian.Uint32(records[epochAt:])); len(epochs) == 0 || epochs[len(epochs)-1] != epoch {
				epochs = append(epochs, epoch)
			}
		}
		next = max(next, last+1)
		size := lengthAt + 4 + int64(binary.BigEndian.Uint32(records[lengthAt:]))
		records = records[min(size, int64(len(records))):]
	}
	return next, epochs
}

func (g groupRequest) listOffsets(req *kmsg.ListOffsetsRequest) (kmsg.Response, error) {
	codes, latest := map[position.Partition]int16{}, map[position.Partition]bool{}
	for _, t := range req.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			at := position.Partition{Topic: t.Topic, Index: p.Partition}
			if p.Timestamp == latestTimestamp && g.ledger.WantsEarliest(time.Now(), g.consumer(), at) {
				p.Timestamp = earliestTimestamp
			}
			codes[at], latest[at] = g.conn.currentEpoch(&p.CurrentLeaderEpoch), p.Timestamp == latestTimestamp
		}
	}
	resp, err := g.with(req).exchange()
	if err != nil {
		return nil, err
	}
	for _, t := range resp.(*kmsg.ListOffsetsResponse).Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			at, offset := position.Partition{Topic: t.Topic, Index: p.Partition}, p.Offset
			if len(p.OldStyleOffsets) > 0 {
				offset = p.OldStyleOffsets[0]
			}
			if p.ErrorCode == 0 && codes[at] != 0 {
				p.ErrorCode, p.Offset, p.LeaderEpoch = codes[at], -1, -1
			}
			if p.ErrorCode == 0 && offset >= 0 {
				g.ledger.Listed(time.Now(), g.consumer(), at, offset, latest[at])
			}
		}
	}
	return resp, nil
}

func (g groupRequest) endsOfEpochs(req *kmsg.OffsetForLeaderEpochRequest) (kmsg.Response, error) {
	codes, epochs := map[position.Partition]int16{}, map[position.Partition]int32{}
	for _, t := range req.Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			at := position.Partition{Topic: t.Topic, Index: p.Partition}
			p.LeaderEpoch = g.conn.logEpoch(p.LeaderEpoch)
			codes[at], epochs[at] = g.conn.currentEpoch(&p.CurrentLeaderEpoch), max(p.LeaderEpoch, 0)
		}
	}
	resp, err := g.with(req).exchange()
	if err != nil {
		return nil, err
	}
	for _, t := range resp.(*kmsg.OffsetForLeaderEpochResponse).Topics {
		for i := range t.Partitions {
			p := &t.Partitions[i]
			at := position.Partition{Topic: t.Topic, Index: p.Partition}
			if p.ErrorCode == 0 && codes[at] != 0 {
				p.ErrorCode, p.EndOffset, p.LeaderEpoch = codes[at], -1, -1
			}
			if p.ErrorCode != 0 {
				continue
			}
			if told := g.ledger.EndOfEpoch(time.Now(), g.consumer(), at, p.EndOffset); told != p.EndOffset {
				p.EndOffset, p.LeaderEpoch = told, epochs[at]
			}
		}
	}
	return resp, nil
}
