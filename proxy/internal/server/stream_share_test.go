package server

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

func TestAStreamedShareFetchChangesOnlyItsAddresses(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		want := &kmsg.ShareFetchResponse{Version: int16(r.IntN(3)), ErrorMessage: new("why")}
		var ranges, seen []acquiredRange
		for id := range byte(r.IntN(3)) {
			topic := kmsg.ShareFetchResponseTopic{TopicID: [16]byte{15: id}}
			for index := range int32(r.IntN(4)) {
				p := kmsg.ShareFetchResponseTopicPartition{Partition: index, AcknowledgeErrorMessage: new("late"), Records: make([]byte, r.IntN(1<<r.IntN(14)))}
				for first := range int64(r.IntN(3)) {
					p.AcquiredRecords = append(p.AcquiredRecords, kmsg.ShareFetchResponseTopicPartitionAcquiredRecord{FirstOffset: first, LastOffset: 1 << 40})
					ranges = append(ranges, acquiredRange{topic.TopicID, index, first, 1 << 40})
				}
				topic.Partitions = append(topic.Partitions, p)
			}
			want.Topics = append(want.Topics, topic)
		}
		for range r.IntN(2) * r.IntN(20) {
			want.NodeEndpoints = append(want.NodeEndpoints, kmsg.ShareFetchResponseNodeEndpoint{Host: realHost, Port: 1})
		}
		frame := wire.AppendResponse(nil, 1, want)
		var passed bytes.Buffer
		s := stream{src: bytes.NewReader(frame), dst: &passed, buf: make([]byte, 16+r.IntN(100)), unread: len(frame)}
		found := s.walkShareFetch(want.Version, true, func(a acquiredRange) { seen = append(seen, a) })
		s.flush()
		if s.err != nil || found != (want.NodeEndpoints != nil) || passed.Len() != len(frame) || !slices.Equal(seen, ranges) {
			t.Fatal(s.err, found, passed.Len(), len(frame), seen, ranges)
		}
		resp, err := decodeResponse(wire.RequestHeader{Key: want.Key(), Version: want.Version, CorrelationID: 1}, passed.Bytes()[4:])
		if err != nil || bytes.Contains(passed.Bytes(), []byte(realHost)) {
			t.Fatal("an address is left, or:", err)
		}
		got := resp.(*kmsg.ShareFetchResponse)
		got.UnknownTags, want.NodeEndpoints = kmsg.Tags{}, nil
		if !bytes.Equal(got.AppendTo(nil), want.AppendTo(nil)) {
			t.Fatal("the response changed on its way")
		}
	}
}

// FuzzWalkShareFetch checks that a frame keeps its size, and every byte if it has no addresses.
func FuzzWalkShareFetch(f *testing.F) {
	partition := kmsg.ShareFetchResponseTopicPartition{Records: []byte("batch"), AcquiredRecords: make([]kmsg.ShareFetchResponseTopicPartitionAcquiredRecord, 2)}
	seed := &kmsg.ShareFetchResponse{Version: 1, Topics: []kmsg.ShareFetchResponseTopic{{Partitions: []kmsg.ShareFetchResponseTopicPartition{partition}}}}
	f.Add(wire.AppendResponse(nil, 1, seed))
	seed.NodeEndpoints = []kmsg.ShareFetchResponseNodeEndpoint{{Host: realHost}}
	f.Add(wire.AppendResponse(nil, 1, seed))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var passed bytes.Buffer
		ranges := 0
		s := stream{src: bytes.NewReader(frame), dst: &passed, buf: make([]byte, 16), unread: len(frame)}
		found := s.walkShareFetch(seed.Version, true, func(acquiredRange) { ranges++ })
		s.flush()
		if ranges > len(frame)/16 || s.err == nil && (passed.Len() != len(frame) || !found && !bytes.Equal(passed.Bytes(), frame)) {
			t.Fatalf("%x became %x, with %d ranges", frame, passed.Bytes(), ranges)
		}
	})
}
