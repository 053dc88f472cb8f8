package txn

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
)

// A coordinator adds two tagged fields to WriteTxnMarkers, so that an attempt which it has given up cannot end the
// producer's next transaction. A leader knows the serials that it has written, and refuses a marker that was sent
// to any leadership but its present one.
const (
	serialTag       = 10_000 // of a marker: an int64
	leaderEpochsTag = 10_000 // of a topic: an int32 for each partition
)

// markerRequest asks for a marker in partitions that the image knows.
func markerRequest(image *meta.Image, m log.Marker, partitions []replica.TopicPartition) *kmsg.WriteTxnMarkersRequest {
	marker := kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: m.ProducerID, ProducerEpoch: m.ProducerEpoch, Committed: m.Commit, CoordinatorEpoch: m.CoordinatorEpoch,
		Topics: byTopic(partitions, func(name string, numbers []int32) kmsg.WriteTxnMarkersRequestMarkerTopic {
			var epochs []byte
			for _, number := range numbers {
				epochs = kbin.AppendInt32(epochs, image.Topics[name].Partition(number).LeaderEpoch)
			}
			topic := kmsg.WriteTxnMarkersRequestMarkerTopic{Topic: name, Partitions: numbers}
			topic.UnknownTags.Set(leaderEpochsTag, epochs)
			return topic
		}),
	}
	if m.BumpsEpoch {
		marker.TransactionVersion = bumpingProtocol
	}
	marker.UnknownTags.Set(serialTag, kbin.AppendInt64(nil, m.Serial))
	return &kmsg.WriteTxnMarkersRequest{Version: 2, Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}
}

func markerOf(asked *kmsg.WriteTxnMarkersRequestMarker) log.Marker {
	return log.Marker{
		ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, CoordinatorEpoch: asked.CoordinatorEpoch,
		Commit: asked.Committed, BumpsEpoch: asked.TransactionVersion >= bumpingProtocol,
		Serial: tagged(&asked.UnknownTags, serialTag).Int64(),
	}
}

// leaderEpochsOf returns an epoch for each of a topic's partitions. An operator's request names none.
func leaderEpochsOf(topic *kmsg.WriteTxnMarkersRequestMarkerTopic) []int32 {
	epochs := slices.Repeat([]int32{replica.AnyEpoch}, len(topic.Partitions))
	if field := tagged(&topic.UnknownTags, leaderEpochsTag); len(field.Src) == 4*len(epochs) {
		for i := range epochs {
			epochs[i] = field.Int32()
		}
	}
	return epochs
}

// tagged returns a tagged field. One that is missing reads as zeros.
func tagged(tags *kmsg.Tags, wanted uint32) *kbin.Reader {
	var field kbin.Reader
	tags.Each(func(tag uint32, value []byte) {
		if tag == wanted {
			field.Src = value
		}
	})
	return &field
}
