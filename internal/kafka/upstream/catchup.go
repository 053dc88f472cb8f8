package upstream

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// catchUpWait is how long a client's response waits for the memory, and catchUpLimit how long the cluster is asked.
	catchUpWait  = 2 * time.Second
	catchUpLimit = 10 * time.Second
	// firstMetadataWithoutCreation is the first version that can ask for a topic without creating it.
	firstMetadataWithoutCreation = 4
)

// Mention is what a response other than Metadata says of a topic.
type Mention struct {
	Name       string
	ID         [16]byte // zero: not said
	Partitions int      // it has at least so many; 0: it is only named, and may not exist
	Deleted    bool
}

// reflectedBy reports whether the remembered topic, which may be nil, needs no news.
func (m Mention) reflectedBy(t *Topic) bool {
	same := t != nil && (m.ID == [16]byte{} || m.ID == t.ID)
	if m.Deleted {
		return !same
	}
	return same && len(t.Partitions) >= m.Partitions
}

// CatchUp asks the cluster about the topics that are remembered otherwise than they were mentioned, so that
// a topic that a client has heard of can be written to in an outage. It waits for two seconds at most.
func (c *Cluster) CatchUp(clientID string, mentions []Mention) {
	mentions = c.unreflected(mentions)
	if len(mentions) == 0 {
		return
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		ctx, cancel := context.WithTimeout(WithClientID(c.ctx, clientID), catchUpLimit)
		defer cancel()
		c.askUntilReflected(ctx, mentions)
	}()
	sleep(c.ctx, catchUpWait, done)
}

func (c *Cluster) unreflected(mentions []Mention) []Mention {
	return slices.DeleteFunc(mentions, func(m Mention) bool {
		t, _ := c.Topic(m.Name)
		return m.reflectedBy(t)
	})
}

// askUntilReflected asks more than once, since a controller responds before the brokers have its news.
func (c *Cluster) askUntilReflected(ctx context.Context, mentions []Mention) {
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, outagePause) {
		resp, err := c.Metadata(ctx, c.metadataFor(mentions))
		if err != nil {
			return // the end of an outage brings a survey of all topics
		}
		refused := map[string]bool{}
		for _, t := range resp.Topics {
			if t.Topic != nil && t.ErrorCode != 0 && !kerr.IsRetriable(kerr.ErrorForCode(t.ErrorCode)) {
				refused[*t.Topic] = true
			}
		}
		mentions = slices.DeleteFunc(c.unreflected(mentions), func(m Mention) bool {
			return refused[m.Name] || m.Partitions == 0 && !m.Deleted
		})
		if len(mentions) == 0 || !sleep(ctx, pause, nil) {
			return
		}
	}
}

// metadataFor asks for the mentioned topics, or for all where naming one would create it.
func (c *Cluster) metadataFor(mentions []Mention) *kmsg.MetadataRequest {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = false
	if _, newest := supported(c.Versions(), req.Key()); newest < firstMetadataWithoutCreation {
		return req
	}
	asked := map[string]bool{}
	for _, m := range mentions {
		if !asked[m.Name] {
			asked[m.Name] = true
			req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &m.Name})
		}
	}
	return req
}
