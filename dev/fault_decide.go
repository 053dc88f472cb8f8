package dev

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dev/relay"
)

// maxTopicIDs bounds the names that are remembered. Past it they are learnt anew.
const maxTopicIDs = 100_000

// faults turns the faults in force into the fate of each request.
type faults struct {
	mu       sync.Mutex
	injected []*injected
	// names has each topic ID that a client has been told, since newer requests name a topic by that alone.
	names map[[16]byte]string
}

type injected struct {
	Fault
	refusal *kerr.Error // nil without an Error
}

// topicRef is a topic as a request or response names it.
type topicRef struct {
	name string
	id   [16]byte
}

func (fs *faults) add(f *injected) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if len(fs.injected) >= MaxFaults {
		return badRequest("%d faults are in force, which is the limit; clear them", MaxFaults)
	}
	fs.injected = append(fs.injected, f)
	return nil
}

func (fs *faults) clear() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.injected = nil
}

func (fs *faults) list() []Fault {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	all := []Fault{}
	for _, f := range fs.injected {
		all = append(all, f.Fault)
	}
	return all
}

// apply offers each fault of this broker to use, latest first, and counts those that it takes.
func (fs *faults) apply(broker int32, use func(*injected) bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	for i := len(fs.injected) - 1; i >= 0; i-- {
		f := fs.injected[i]
		if f.Broker != 0 && f.Broker != broker || !use(f) || f.Count == 0 {
			continue
		}
		f.Count--
		if f.Count == 0 {
			fs.injected = slices.Delete(fs.injected, i, i+1)
		}
	}
}

// aimsAt needs fs.mu.
func (fs *faults) aimsAt(f *injected, topic topicRef) bool {
	return f.Topic == "" || f.Topic == topic.name || f.Topic == fs.names[topic.id]
}

// fits needs fs.mu.
func (fs *faults) fits(f *injected, request relay.Request) bool {
	switch {
	case f.everyAPI():
		return true
	case f.Fetch:
		return request.Key == kmsg.Fetch
	}
	return request.Produce != nil && slices.ContainsFunc(request.Produce.Topics, func(t kmsg.ProduceRequestTopic) bool {
		return fs.aimsAt(f, topicRef{t.Topic, t.TopicID})
	})
}

func (fs *faults) decide(broker int32, request relay.Request) (fate relay.Fault) {
	if request.Key == kmsg.Metadata {
		fate.Edit = fs.learnNames
	}
	afterWrite := map[topicRef]*kerr.Error{}
	fs.apply(broker, func(f *injected) bool {
		switch {
		case !fs.fits(f, request), request.Silent() && (f.Delay > 0 || f.LoseResponse || f.AfterWrite): // those need a response
			return false
		case f.Delay > 0 && fate.Delay == 0:
			fate.Delay = f.Delay
		case f.Throttle > 0 && fate.Throttle == 0:
			fate.Throttle, fate.Mute = f.Throttle, f.Throttle
		case f.LoseResponse && !fate.LoseResponse:
			fate.LoseResponse = true
		case f.refusal != nil && !f.Fetch:
			return fs.refuseTopics(f, request.Produce, &fate, afterWrite)
		default:
			return false
		}
		return true
	})
	if len(afterWrite) > 0 {
		fate.Edit = func(response kmsg.Response) bool { return failWritten(response.(*kmsg.ProduceResponse), afterWrite) }
	}
	if request.Key == kmsg.Fetch { // it may have waited at the broker since before the fault
		fate.Edit = func(response kmsg.Response) bool { return fs.failFetched(broker, response.(*kmsg.FetchResponse)) }
	}
	return fate
}

// refuseTopics reports whether f found a topic that had no error yet.
func (fs *faults) refuseTopics(f *injected, request *kmsg.ProduceRequest, fate *relay.Fault, afterWrite map[topicRef]*kerr.Error) (found bool) {
	if fate.Refuse == nil {
		fate.Refuse = map[int]*kerr.Error{}
	}
	for i, t := range request.Topics {
		topic := topicRef{t.Topic, t.TopicID}
		if !fs.aimsAt(f, topic) || fate.Refuse[i] != nil || afterWrite[topic] != nil {
			continue
		}
		found = true
		if f.AfterWrite {
			afterWrite[topic] = f.refusal
		} else {
			fate.Refuse[i] = f.refusal
		}
	}
	return found
}

func failWritten(response *kmsg.ProduceResponse, refusals map[topicRef]*kerr.Error) bool {
	for _, t := range response.Topics {
		refusal := refusals[topicRef{t.Topic, t.TopicID}]
		for i := range t.Partitions {
			if p := &t.Partitions[i]; refusal != nil && p.ErrorCode == 0 {
				p.ErrorCode, p.BaseOffset = refusal.Code, -1
			}
		}
	}
	return true
}

func (fs *faults) failFetched(broker int32, response *kmsg.FetchResponse) (changed bool) {
	fs.apply(broker, func(f *injected) (used bool) {
		for _, t := range response.Topics {
			if !f.Fetch || f.refusal == nil || !fs.aimsAt(f, topicRef{t.Topic, t.TopicID}) {
				continue
			}
			for i := range t.Partitions {
				if p := &t.Partitions[i]; p.ErrorCode == 0 {
					p.ErrorCode, p.RecordBatches, p.AbortedTransactions = f.refusal.Code, []byte{}, nil
					used, changed = true, true
				}
			}
		}
		return used
	})
	return changed
}

func (fs *faults) learnNames(response kmsg.Response) (changed bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.names == nil || len(fs.names) > maxTopicIDs {
		fs.names = map[[16]byte]string{}
	}
	for _, t := range response.(*kmsg.MetadataResponse).Topics {
		if t.Topic != nil && t.TopicID != [16]byte{} {
			fs.names[t.TopicID] = *t.Topic
		}
	}
	return false
}
