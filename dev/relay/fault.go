package relay

import (
	"bytes"
	"encoding/binary"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request is what a Relay knows of a request when it decides its fate.
type Request struct {
	Key      kmsg.Key
	Version  int16
	ClientID string
	Broker   string               // the real address that it is going to
	Produce  *kmsg.ProduceRequest // nil for other APIs; from v13 topics have an ID and no name

	correlationID int32
	frame         []byte
	body          int // where it starts in frame, for Produce
}

// Fault is the fate of one request. The zero value relays the request and its response.
type Fault struct {
	// LoseRequest cuts the connection, and the broker never sees the request.
	LoseRequest bool
	// LoseResponse lets the broker carry the request out, and then cuts the connection.
	LoseResponse bool
	// Hold keeps the request, and those behind it, from the broker until it is closed. It then arrives even if its sender has hung up.
	Hold <-chan struct{}
	// Refuse has errors for topics of a Produce request, by their index in it. The broker never sees those topics.
	Refuse map[int]*kerr.Error
	// Delay makes the response this much later. Requests can still be pipelined.
	Delay time.Duration
	// Throttle is the pause that the response asks for. For Mute after the response, nothing is read from the connection.
	Throttle, Mute time.Duration
	// Edit is shown the response, and reports whether it has changed it.
	Edit func(kmsg.Response) bool
}

func decodeRequest(frame []byte, target string) Request {
	reader := kbin.Reader{Src: frame[4:]}
	request := Request{Key: kmsg.Key(reader.Int16()), Version: reader.Int16(), correlationID: reader.Int32(), Broker: target, frame: frame}
	if id := reader.NullableString(); id != nil {
		request.ClientID = *id
	}
	if request.Key == kmsg.Produce {
		produce := &kmsg.ProduceRequest{Version: request.Version}
		if produce.IsFlexible() {
			kmsg.SkipTags(&reader)
		}
		if produce.ReadFrom(reader.Src) == nil {
			request.Produce, request.body = produce, len(frame)-len(reader.Src)
		}
	}
	return request
}

// Silent reports whether the request gets no response.
func (r Request) Silent() bool { return r.Produce != nil && r.Produce.Acks == 0 }

// Contains reports whether the request's bytes hold text, such as the value of an uncompressed record.
func (r Request) Contains(text string) bool { return bytes.Contains(r.frame, []byte(text)) }

// Batches returns the first batch of each partition of a Produce request.
func (r Request) Batches() []kmsg.RecordBatch {
	var batches []kmsg.RecordBatch
	for _, topic := range r.Produce.Topics {
		for _, partition := range topic.Partitions {
			var batch kmsg.RecordBatch
			if batch.ReadFrom(partition.Records) == nil {
				batches = append(batches, batch)
			}
		}
	}
	return batches
}

func (e *exchange) refusedWhole() bool {
	return len(e.fault.Refuse) > 0 && len(e.fault.Refuse) == len(e.Produce.Topics)
}

// withoutRefused returns the frame that goes to the broker, which is nil if nothing does.
func (e *exchange) withoutRefused() []byte {
	if len(e.fault.Refuse) == 0 {
		return e.frame
	}
	if e.refusedWhole() {
		return nil
	}
	rest := *e.Produce
	rest.Topics = nil
	for i, topic := range e.Produce.Topics {
		if e.fault.Refuse[i] == nil {
			rest.Topics = append(rest.Topics, topic)
		}
	}
	frame := rest.AppendTo(slices.Clone(e.frame[:e.body]))
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// addRefusals reports whether there were any.
func (e *exchange) addRefusals(response kmsg.Response) bool {
	if len(e.fault.Refuse) == 0 {
		return false
	}
	produced := response.(*kmsg.ProduceResponse)
	for i, topic := range e.Produce.Topics {
		refusal := e.fault.Refuse[i]
		if refusal == nil {
			continue
		}
		refused := kmsg.ProduceResponseTopic{Topic: topic.Topic, TopicID: topic.TopicID}
		for _, partition := range topic.Partitions {
			result := kmsg.NewProduceResponseTopicPartition()
			result.Partition, result.ErrorCode, result.BaseOffset = partition.Partition, refusal.Code, -1
			refused.Partitions = append(refused.Partitions, result)
		}
		produced.Topics = append(produced.Topics, refused)
	}
	return true
}
