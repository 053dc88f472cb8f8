package sim

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
)

// link is a follower's connection to a leader.
type link struct {
	follower *node
	fetcher  *replica.Fetcher
	wire     *connection
}

// connection carries one fetch at a time: at most one of request, waiting and response is set.
type connection struct {
	leader   *node
	served   *replica.Manager // the run of the leader that accepted it
	session  *replica.Session
	request  *kmsg.FetchRequest // on its way
	waiting  time.Time          // until when the leader holds it
	response *kmsg.FetchResponse
}

func (n *node) link(leader int32) *link {
	if n.links[leader] == nil {
		fetchers, _ := n.manager.Fetchers()
		for _, f := range fetchers {
			if f.Leader == leader {
				n.links[leader] = &link{follower: n, fetcher: f}
			}
		}
	}
	return n.links[leader]
}

// hangUp ends the connection and returns it, since a request on it may yet arrive.
func (l *link) hangUp() *connection {
	c := l.wire
	l.wire = nil
	l.fetcher.Reset()
	if c != nil {
		c.session.Close()
	}
	return c
}

// outdated reports whether replica.Run would hang up now.
func (l *link) outdated() bool {
	select {
	case <-l.fetcher.Changed():
		return true
	default:
		return l.wire != nil && !l.wire.open()
	}
}

func (c *connection) open() bool { return c.served == c.leader.manager }
func (c *connection) idle() bool { return c.request == nil && c.waiting.IsZero() && c.response == nil }

// ask sends the follower's next request, and reports whether there is one.
func (l *link) ask() bool {
	leader := l.follower.node(l.fetcher.Leader)
	if l.wire == nil && !leader.serving() {
		return false
	}
	request, _ := l.fetcher.Request()
	if request == nil {
		return false
	}
	if l.wire == nil {
		l.wire = &connection{leader: leader, served: leader.manager, session: leader.manager.NewSession(l.follower.id)}
	}
	l.wire.request = request
	return true
}

// arrive hands the request to the leader.
func (c *connection) arrive() {
	request := c.request
	c.request = nil
	if err := c.session.Begin(request, func(string) bool { return true }); err != nil {
		c.response = &kmsg.FetchResponse{ErrorCode: replica.Code(err)}
		return
	}
	c.waiting = c.leader.now.Add(time.Duration(request.MaxWaitMillis) * time.Millisecond)
	c.collect(false)
}

// poll responds to a waiting request only if the leader has been woken or its time is up, so a lost wake-up shows.
func (c *connection) poll() {
	select {
	case <-c.session.Wake():
		c.collect(false)
	default:
		if !c.leader.now.Before(c.waiting) {
			c.collect(true)
		}
	}
}

func (c *connection) collect(final bool) {
	response, ready := c.session.Collect(final)
	if !ready {
		return
	}
	defer response.Release()
	c.waiting, c.response = time.Time{}, &kmsg.FetchResponse{SessionID: response.SessionID}
	for _, a := range response.Partitions {
		p := kmsg.NewFetchResponseTopicPartition()
		p.Partition, p.ErrorCode = a.Partition, replica.Code(a.Err)
		p.LogStartOffset, p.LastStableOffset, p.HighWatermark = a.Start, a.LastStable, a.HighWatermark
		if a.Preferred != nil {
			p.PreferredReadReplica = *a.Preferred
		}
		if a.Diverging != nil {
			p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = a.Diverging.Epoch, a.Diverging.End
		}
		for _, aborted := range a.Aborted {
			p.AbortedTransactions = append(p.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{
				ProducerID: aborted.ProducerID, FirstOffset: aborted.FirstOffset,
			})
		}
		var err error
		p.RecordBatches, err = a.Records.AppendTo(nil)
		if err != nil && !c.leader.unreadable {
			c.leader.t.Fatal(err)
		} else if err != nil {
			p.ErrorCode = replica.Code(err) // the server would close the connection, and the reader ask again
		}
		c.response.Topics = append(c.response.Topics, kmsg.FetchResponseTopic{
			Topic: a.Topic, TopicID: a.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p},
		})
	}
}

// receive hands the response to the follower.
func (l *link) receive() {
	response := l.wire.response
	l.wire.response = nil
	if l.fetcher.Handle(response) != nil {
		l.hangUp()
	}
}

// The isolation levels of a fetch.
const (
	readUncommitted int8 = iota
	readCommitted
)

func (n *node) consume(partition int32, offset int64, leaderEpoch int32) (kmsg.FetchResponseTopicPartition, []record) {
	return n.fetchAs(readUncommitted, partition, offset, leaderEpoch)
}

// fetchAs makes one sessionless fetch, as a consumer that knows leaderEpoch.
func (n *node) fetchAs(isolation int8, partition int32, offset int64, leaderEpoch int32) (kmsg.FetchResponseTopicPartition, []record) {
	c := n.beginFetch(consumerFetch(isolation, partition, offset, leaderEpoch))
	defer c.session.Close()
	return c.fetched()
}

func consumerFetch(isolation int8, partition int32, offset int64, leaderEpoch int32) *kmsg.FetchRequest {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.CurrentLeaderEpoch, asked.PartitionMaxBytes = partition, offset, leaderEpoch, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxBytes, request.SessionEpoch, request.IsolationLevel = 12, 1<<20, -1, isolation
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	return request
}

func (n *node) beginFetch(request *kmsg.FetchRequest) *connection {
	c := &connection{leader: n, session: n.manager.NewSession(-1), request: request}
	c.arrive()
	return c
}

func (c *connection) fetched() (kmsg.FetchResponseTopicPartition, []record) {
	response := c.response.Topics[0].Partitions[0]
	return response, decodeRecords(c.leader.t, response.RecordBatches)
}
