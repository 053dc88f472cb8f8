package dev

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/yamlfile"
)

const (
	// MaxPause is the longest delay or throttle time.
	MaxPause = 10 * time.Minute
	// MaxFaults is the most faults in force at one time.
	MaxFaults = 1000
)

// Fault is something that the brokers do to their clients, of which the sidecar is one. It sets exactly one of Delay,
// Throttle, LoseResponse and Error. Of several of one kind that fit a request, the latest applies.
type Fault struct {
	// Delay makes each response this much later, as a far cluster does. Without Topic and Fetch it holds for every API.
	Delay time.Duration `json:"delay,omitempty"`
	// Throttle acts as a broker over its quota: it responds at once with this throttle time, and then reads nothing from that
	// connection for so long.
	Throttle time.Duration `json:"throttle,omitempty"`
	// LoseResponse carries the request out, and closes the connection in place of the response.
	LoseResponse bool `json:"lose_response,omitempty"`
	// Error is one of Kafka's, by its name or number, such as NOT_ENOUGH_REPLICAS. The topic's records are not written, unless
	// AfterWrite is set. Other topics of the request are not touched.
	Error      string `json:"error,omitempty"`
	AfterWrite bool   `json:"after_write,omitempty"`

	// Fetch aims the fault at Fetch requests, and not at Produce requests.
	Fetch bool `json:"fetch,omitempty"`
	// Topic and Broker, if set, narrow it down. With Fetch, only an Error takes a Topic.
	Topic  string `json:"topic,omitempty"`
	Broker int32  `json:"broker,omitempty"`
	// Count ends the fault after so many requests. With 0 it lasts until [Stack.ClearFaults].
	Count int `json:"count,omitempty"`
}

// Faults is what is wrong with a stack at one moment.
type Faults struct {
	// Injected are those in force, each with what is left of its Count.
	Injected []Fault `json:"injected"`
	Stopped  []int32 `json:"stopped_brokers"`
}

// Inject puts a fault in force for the requests that reach a broker from now on.
func (s *Stack) Inject(f Fault) error {
	c := s.cluster
	if err := f.check(); err != nil {
		return err
	}
	if f.Broker != 0 {
		if _, err := c.node(f.Broker); err != nil {
			return err
		}
	}
	added := &injected{Fault: f}
	if f.Error != "" {
		var err error
		added.refusal, err = kafkaError(f.Error)
		if err != nil {
			return err
		}
		added.Error = added.refusal.Message
	}
	if err := c.faults.add(added); err != nil {
		return err
	}
	c.log.Info("fault: " + added.String())
	return nil
}

// Faults lists what is in force. A test can wait on it for a Count to be used up.
func (s *Stack) Faults() Faults {
	all := Faults{Injected: s.cluster.faults.list(), Stopped: []int32{}}
	for _, n := range s.cluster.nodes {
		if n.run.Load() == nil {
			all.Stopped = append(all.Stopped, n.id)
		}
	}
	return all
}

// ClearFaults removes every fault, ends an outage, and returns once all brokers serve. A pause that has begun runs its course.
func (s *Stack) ClearFaults(ctx context.Context) error {
	s.cluster.faults.clear()
	return s.cluster.endOutage(ctx, s.cluster.outage.Load())
}

func (f Fault) check() error {
	kinds := 0
	for _, set := range []bool{f.Delay != 0, f.Throttle != 0, f.LoseResponse, f.Error != ""} {
		if set {
			kinds++
		}
	}
	switch pause := f.Delay + f.Throttle; {
	case kinds != 1:
		return badRequest("a fault has exactly one of a delay, a throttle time, a lost response and an error")
	case pause != 0 && (pause < time.Millisecond || pause > MaxPause):
		return badRequest("a delay or throttle time is from 1ms to %v, and not %v", MaxPause, pause)
	case f.Count < 0:
		return badRequest("the count is %d; give 0 for no end, or a number of requests", f.Count)
	case f.Topic != "" && !wire.LegalTopicName(f.Topic):
		return badRequest("%.249q is not a topic's name; name one topic, or none for all", f.Topic)
	case f.AfterWrite && (f.Error == "" || f.Fetch):
		return badRequest("only an error for writes can come after the write")
	case f.Fetch && f.Topic != "" && f.Error == "":
		return badRequest("a Fetch request need not name its topics, so only an error can be aimed at one; leave the topic out")
	}
	return nil
}

// kafkaError takes a name in any case, or a number.
func kafkaError(text string) (*kerr.Error, error) {
	const highestCode = 1000
	wanted := strings.ToUpper(strings.ReplaceAll(strings.TrimSpace(text), "-", "_"))
	if wanted == "NOT_LEADER_OR_FOLLOWER" { // kerr has its earlier name
		return kerr.NotLeaderForPartition, nil
	}
	var names []string
	for code := int16(-1); code <= highestCode; code++ {
		known := kerr.TypedErrorForCode(code)
		if known == nil || known.Code != code {
			continue
		}
		if known.Message == wanted || strconv.Itoa(int(code)) == strings.TrimSpace(text) {
			return known, nil
		}
		names = append(names, known.Message)
	}
	return nil, badRequest("%.100q is not one of Kafka's errors, such as NOT_ENOUGH_REPLICAS%s", text, yamlfile.Suggest(wanted, names))
}

// String says in words what the fault does.
func (f Fault) String() string {
	text, requests := "", "Produce requests"
	if f.Fetch {
		requests = "Fetch requests"
	} else if f.everyAPI() {
		requests = "requests"
	}
	switch {
	case f.Delay > 0:
		text = "a delay of " + f.Delay.String()
	case f.Throttle > 0:
		text = "a throttle time of " + f.Throttle.String()
	case f.LoseResponse:
		text = "a lost response"
	case f.AfterWrite:
		text = f.Error + " after the write"
	default:
		text = f.Error
	}
	switch f.Count {
	case 0:
		text += " for all " + requests
	case 1:
		text += " for the next " + strings.TrimSuffix(requests, "s")
	default:
		text += " for the next " + strconv.Itoa(f.Count) + " " + requests
	}
	if f.Topic != "" {
		text += " on topic " + f.Topic
	}
	if f.Broker != 0 {
		text += " at broker " + strconv.Itoa(int(f.Broker))
	}
	return text
}

func (f Fault) everyAPI() bool { return f.Delay > 0 && f.Topic == "" && !f.Fetch }
