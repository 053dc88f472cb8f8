package server

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/standby"
)

// listedAfterWrite is how long a broker that only the other cluster has stays in Metadata after a write on its port.
// A client closes its connection to a broker that is no longer listed, and sends again what was in flight there.
const listedAfterWrite = time.Minute

// hasTopicIDs holds the APIs that name topics by ID in the versions that are offered with a standby.
var hasTopicIDs = [len(newest)]bool{
	kmsg.Metadata: true, kmsg.DescribeTopicPartitions: true, kmsg.CreateTopics: true, kmsg.DeleteTopics: true,
	kmsg.ConsumerGroupHeartbeat: true, kmsg.ConsumerGroupDescribe: true,
	kmsg.ShareGroupHeartbeat: true, kmsg.ShareGroupDescribe: true, kmsg.ShareFetch: true, kmsg.ShareAcknowledge: true,
	kmsg.DescribeShareGroupOffsets: true, kmsg.AlterShareGroupOffsets: true, kmsg.DeleteShareGroupOffsets: true,
}

// oneClusterStep shows clients the same cluster ID and topic IDs after a switch, and leader epochs that have risen.
// The steps below it see the active cluster's own.
type oneClusterStep struct {
	standby *standby.Switch
	written sync.Map // by broker ID, the time of a late Produce request on its port
}

func (*oneClusterStep) sees(api kmsg.Key) bool {
	return hasTopicIDs[api] || api == kmsg.DescribeCluster || api == kmsg.Produce
}

func (s *oneClusterStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	if r.api() == kmsg.Produce {
		if now := time.Now(); now.Sub(c.wroteAt) > time.Second {
			c.wroteAt = now
			s.written.Store(c.broker, now)
		}
		return r.next()
	}
	if c.state.Number == 0 && r.api() != kmsg.Metadata { // which may wait for a first cluster, and follow a decision meanwhile
		return r.next()
	}
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	asked := map[[16]byte][16]byte{} // shown IDs by real ones
	eachTopicID(reflect.ValueOf(req).Elem(), func(id *[16]byte) {
		shown := *id
		if name, ok := s.standby.TopicName(shown); ok && c.state.Number > 0 {
			if t, ok := c.cluster.Topic(name); ok {
				*id = t.ID
			}
		}
		asked[*id] = shown
	})
	if len(asked) > 0 {
		r = r.with(req)
	}
	resp, err := r.exchange()
	if resp == nil {
		return nil, err
	}
	if c.state.Number > 0 {
		eachTopicID(reflect.ValueOf(resp).Elem(), func(id *[16]byte) { *id = s.showTopic(r, *id, asked) })
		s.show(c, resp)
	}
	markInternal(resp)
	s.standby.KeepShown()
	return resp, err
}

// markInternal keeps the fleet's topics from consumers that subscribe by a pattern.
func markInternal(resp kmsg.Response) {
	if metadata, ok := resp.(*kmsg.MetadataResponse); ok {
		for i, t := range metadata.Topics {
			metadata.Topics[i].IsInternal = t.IsInternal || t.Topic != nil && standby.IsFleetTopic(*t.Topic)
		}
	}
}

func (s *oneClusterStep) showTopic(r request, id [16]byte, asked map[[16]byte][16]byte) [16]byte {
	c := r.conn
	if t, ok := c.cluster.TopicByID(id); ok {
		return s.standby.ShowTopic(c.state, t)
	}
	if shown, ok := asked[id]; ok {
		return shown
	}
	if r.api() == kmsg.Metadata { // the memory has taken in all of its topics that the cluster has
		return id
	}
	ctx, cancel := context.WithTimeout(r.context(), ownResponseAfter)
	defer cancel()
	if t, err := c.cluster.Resolve(ctx, "", id); err == nil { // a coordinator may name a topic before Metadata has
		return s.standby.ShowTopic(c.state, t)
	}
	return id
}

func (s *oneClusterStep) show(c *conn, resp kmsg.Response) {
	switch resp := resp.(type) {
	case *kmsg.MetadataResponse:
		resp.ClusterID = new(s.standby.ShownClusterID(c.state))
		for _, t := range resp.Topics {
			for i, p := range t.Partitions {
				t.Partitions[i].LeaderEpoch = c.state.ShowEpoch(p.LeaderEpoch)
			}
		}
		s.keepWrittenBrokers(c, resp)
	case *kmsg.DescribeTopicPartitionsResponse:
		for _, t := range resp.Topics {
			for i, p := range t.Partitions {
				t.Partitions[i].LeaderEpoch = c.state.ShowEpoch(p.LeaderEpoch)
			}
		}
	case *kmsg.DescribeClusterResponse:
		resp.ClusterID = s.standby.ShownClusterID(c.state)
	}
}

func (s *oneClusterStep) keepWrittenBrokers(c *conn, resp *kmsg.MetadataResponse) {
	for _, b := range c.producer.Left.Brokers() {
		at, written := s.written.Load(b.ID)
		listed := slices.ContainsFunc(resp.Brokers, func(listed kmsg.MetadataResponseBroker) bool { return listed.NodeID == b.ID })
		if written && !listed && time.Since(at.(time.Time)) < listedAfterWrite {
			resp.Brokers = append(resp.Brokers, describeBroker(b))
		}
	}
}

// eachTopicID finds those that are set, at any depth. kmsg calls the field TopicID in every API.
func eachTopicID(v reflect.Value, visit func(*[16]byte)) {
	switch v.Kind() {
	case reflect.Pointer:
		eachTopicID(v.Elem(), visit)
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Struct {
			for i := range v.Len() {
				eachTopicID(v.Index(i), visit)
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			field := v.Field(i)
			if field.Kind() != reflect.Array {
				eachTopicID(field, visit)
			} else if v.Type().Field(i).Name == "TopicID" && !field.IsZero() {
				visit(field.Addr().Interface().(*[16]byte))
			}
		}
	}
}
